"""Describes actions in a few words. Every cut is marked, and an outcome is named only on evidence."""

from collections.abc import Collection, Sequence

from memex.policies import tuning
from memex.policies.transcript import conventions, outcomes
from memex.policies.transcript.here_documents import without_documents
from memex.policies.transcript.outcomes import Outcome
from memex.policies.transcript.steps import Action

_VERDICTS = {Outcome.FAILED: "failed", Outcome.REFUSED: "refused by the user", Outcome.RUNNING: "went on running"}


def short(path: str) -> str:
    """Shorten a long path to its last three parts."""
    parts = path.split("/")
    return path if len(parts) <= 4 else "…/" + "/".join(parts[-3:])


def listed(paths: Sequence[str]) -> str:
    """List paths in one line, and only count those past the first few."""
    names = list(dict.fromkeys(map(short, paths)))
    more = len(names) - tuning.LISTED_FILES
    return ", ".join(names[: tuning.LISTED_FILES]) + (f" and {more} more" if more > 0 else "")


def opening(text: str, limit_chars: int) -> str:
    text = text.strip()
    return text if len(text) <= limit_chars else f"{text[:limit_chars].rstrip()} […]"


def ending(text: str, limit_chars: int) -> str:
    """The end of a text, from the start of a line or of a word."""
    if len(text := text.strip()) <= limit_chars:
        return text
    end = text[-limit_chars:]
    start = next((at for mark in ("\n", ". ", " ") if 0 <= (at := end.find(mark)) < limit_chars // 3), -1)
    return f"[…] {end[start + 1 :].lstrip()}"


def call(action: Action, limit_chars: int = tuning.COMMAND_LINE_CHARS) -> str:
    """Describe a tool call. A command that writes files is shown without their text, which may have changed since."""
    if command := action.command:
        writes = action.effects.anything or ">" in command.partition("\n")[0].replace(">&", "")
        bare = without_documents(command) if writes else command
        return f"{action.call.name}: {opening(bare, limit_chars)}{' […]' * (bare != command)}"
    given = ", ".join(f"{key}={value}" if key else str(value) for key, value in action.given.items())
    return f"{action.call.name}({opening(given, limit_chars)})"


def result(action: Action, replaced: Collection[str], most_lines: int = tuning.TROUBLE_LINES) -> str:
    """Describe how a call ended: all of a short output, or else its error lines, or else its end."""
    status = f"exit {action.exit_code}" if action.exit_code is not None else _VERDICTS.get(action.outcome, "")
    text = outcomes.plain(action.output[-tuning.FILE_CHARS :]).strip()
    if action.outcome is Outcome.REFUSED or not text:
        return status or "no output"
    lines = text.split("\n")
    current = [line for line in lines if line.strip() and line.strip() not in replaced]
    if len(text) <= tuning.OUTPUT_CHARS and len(current) == sum(map(bool, map(str.strip, lines))):
        return f"{status}: {text}" if status else text
    checks = action.outcome is Outcome.FAILED or (action.command and action.effects.acts)
    trouble = [line for line in current if conventions.said("trouble", line[: tuning.STATUS_CHARS])] if checks else []
    if action.effects.tests and not trouble:
        trouble = [line for line in current if conventions.said("verdict", line)][-tuning.TROUBLE_LINES :]
    if trouble:
        chosen = _with_context(current, trouble, most_lines)
        told = f"{len(lines)} lines, among them:\n" + "\n".join(opening(line, tuning.OUTPUT_CHARS) for line in chosen)
    elif not action.command:
        told = opening("\n".join(current), tuning.OUTPUT_CHARS)
    else:
        count = f"{len(lines)} lines, " if len(lines) > 1 else ""
        told = f"{count}ending: {ending(chr(10).join(current[-tuning.TROUBLE_LINES :]), tuning.OUTPUT_CHARS)}"
    return f"{status}, {told}" if status else told


def _with_context(lines: Sequence[str], trouble: Sequence[str], most: int) -> list[str]:
    """Choose at most `most` error lines. If there is room, add the line after each, which often gives the cause."""
    chosen = list(dict.fromkeys(trouble))
    if len(chosen) > most:
        return [*chosen[: most - 1], chosen[-1]]
    if 2 * len(chosen) <= most:
        chosen = [line for before, line in zip(["", *lines], lines, strict=False) if line in chosen or before in chosen]
    return list(dict.fromkeys(chosen))[:most]
