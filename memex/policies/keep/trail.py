"""The trail: what the agent said and did in the steps that left a view, as lines in order of time."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby

from memex.config.keep import KeepPolicy
from memex.policies import code, tuning
from memex.policies.keep import wording
from memex.policies.transcript import conventions
from memex.policies.transcript.changes import Change
from memex.policies.transcript.files import Folder
from memex.policies.transcript.outcomes import Outcome
from memex.policies.transcript.steps import Action, Step
from memex.policies.transcript.turns import Transcript

_CALL_CHARS = (tuning.COMMAND_LINE_CHARS, tuning.HABIT_CHARS)


class Kind(IntEnum):
    """The kinds of line in a trail. Each kind has its own share of the room."""

    ANSWERED = 0
    """The end of a reply that one of the user's newest messages answers."""
    PROSE = 1
    """The agent's own words in the current task."""
    REPORT = 2
    ANSWER = 3
    """The end of the agent's final answer to an earlier task."""
    HABIT = 4
    """The newest command of its kind, in full."""
    ACTION = 5
    """An action, a run of reads, or the agent's words in a task before the current one."""


@dataclass(frozen=True, slots=True)
class Line:
    """One entry of a trail, about the step at `position`."""

    position: int
    kind: Kind
    text: str
    shorter: str = ""
    """What to say where `text` does not fit."""


def lines(transcript: Transcript, gone: Sequence[Step], replaced: Collection[str], policy: KeepPolicy) -> list[Line]:
    """Write the trail's lines, in order of position.

    `gone` are the agent's steps that left. `replaced` are lines that edits have replaced, and are never quoted.
    """
    pages, answered = transcript.history.pages, transcript.answered
    ages = {pages[answered[index]].position: age for age, index in enumerate(sorted(answered, reverse=True))}
    start, habits = transcript.recent_position, _habits(transcript.recent_steps)
    # A subagent's findings are soon acted on, and then describe code that has changed. Old ones keep only their end.
    earlier = (pages[index].position for index in transcript.typed)
    reports_from = max((position for position in earlier if position < transcript.task_position), default=0)
    found, looks = list[Line](), list[tuple[int, Action]]()
    for step in gone:
        said = _said(step, ages.get(step.position), transcript, start) if step.words else None
        if looks and (said or not all(map(_is_look, step.actions))):
            found, looks = [*found, _looked(looks)], []
        found += [said] if said else []
        for action in (action for action in step.actions if step.position >= start or _reports(action, policy)):
            if _is_look(action):
                looks.append((step.position, action))
            elif _reports(action, policy):
                found.append(_report(step.position, action, is_old=step.position < reports_from))
            else:
                found += _acted(step.position, action, transcript.folder, replaced, whole=action in habits)
    return sorted([*found, *([_looked(looks)] if looks else ())], key=lambda line: line.position)


def changed(steps: Sequence[Step], folder: Folder) -> str:
    """The files that these steps are known to have edited."""
    made = (action for step in steps for action in step.actions if folder.outcome(action) is Outcome.SUCCEEDED)
    return wording.listed([change.path for action in made for change in action.changes if change.path])


def _said(step: Step, age: int | None, transcript: Transcript, start: int) -> Line | None:
    """The line for what the agent said in a step, if it deserves one.

    `age` counts the user's messages since the one that answered this reply, if one did.
    """
    whole, newest = f"#{step.position} You wrote: {step.words}", age is not None and age < tuning.ANSWERED_TURNS
    end = wording.ending(step.words, tuning.ANSWERED_ENDING_CHARS if newest else tuning.ENDING_CHARS)
    ended = whole if end == step.words else f"#{step.position} Your reply ended: {end}"
    if newest:
        return Line(step.position, Kind.ANSWERED, whole if step.position >= transcript.task_position else ended, ended)
    if not transcript.has_actions:
        return None
    if step.position >= transcript.task_position:
        return Line(step.position, Kind.PROSE, whole, ended)
    if age is not None:
        start_of = wording.opening(step.words.partition("\n")[0], tuning.OPENING_LINE_CHARS)
        both = f"#{step.position} Your reply began: {start_of}\nIt ended: {end}"
        return Line(step.position, Kind.ANSWER, both if len(both) < len(whole) else whole, ended)
    return Line(step.position, Kind.ACTION, ended) if step.position >= start and step.actions else None


def _reports(action: Action, policy: KeepPolicy) -> bool:
    return action.uses("report", policy.report_tools) and action.outcome in (Outcome.SUCCEEDED, Outcome.UNKNOWN)


def _habits(steps: Sequence[Step]) -> set[Action]:
    """The newest successful run of each kind of command, such as a commit. The agent's next one is much like it."""
    ran = (action for step in steps for action in step.actions if action.command and action.effects.acts)
    usual = (action for action in ran if not (action.effects.names or action.effects.anything))
    newest = {action.effects.programs: action for action in usual if action.outcome is not Outcome.REFUSED}.values()
    good = (action for action in newest if action.outcome in (Outcome.SUCCEEDED, Outcome.UNKNOWN))
    return {action for action in good if not conventions.said("trouble", action.output[-tuning.NAMED_CHARS :])}


def _is_look(action: Action) -> bool:
    """Whether it only read or searched files. What other tools return may be all that the agent has to go on."""
    searches = action.command or (action.uses("look") and any(key in action.given for key in ("pattern", "path")))
    return not (action.changes or action.effects.acts) and bool(action.reads or searches)


def _looked(looks: Sequence[tuple[int, Action]]) -> Line:
    """One line for a run of reads and searches."""
    first, last = looks[0][0], looks[-1][0]
    read = wording.listed([reading.path for _, action in looks for reading in action.readings])
    others = [wording.call(action, tuning.LOOK_CHARS) for _, action in looks if not action.readings]
    looked = "; ".join(others) if len(others) <= tuning.NAMED_LOOKS else f"{len(others)} searches or listings"
    parts = [f"read {read}"] * bool(read) + [f"ran {looked}"] * bool(others)
    return Line(first, Kind.ACTION, f"#{first}{f'-#{last}' * (last > first)} You {' and '.join(parts)}.")


def _report(position: int, action: Action, *, is_old: bool) -> Line:
    title = str(conventions.argument(action.given, "title") or ", ".join(action.texts))
    head, report = (
        f"#{position} {action.call.name}({wording.opening(title, tuning.OUTPUT_CHARS)}) reported",
        _unframed(action.result),
    )
    end = wording.ending(report, tuning.ENDING_CHARS if is_old else 2 * tuning.ANSWERED_ENDING_CHARS)
    whole = f"{head}:\n{report}"
    ended = whole if end == report else f"{head}, at its end:\n{end}"
    return Line(position, Kind.ANSWER, ended) if is_old else Line(position, Kind.REPORT, whole, ended)


def _acted(position: int, action: Action, folder: Folder, replaced: Collection[str], *, whole: bool) -> Iterator[Line]:
    if action.changes:
        yield Line(position, Kind.ACTION, f"#{position} {_edit(action, folder.outcome(action), replaced)}")
    elif not any(action.uses(kind) for kind in ("plan", "new_task", "task_update", "job_stop")):
        ended = wording.result(action, replaced)
        brief, full = (f"#{position} {wording.call(action, size)} → {ended}" for size in _CALL_CHARS)
        yield Line(position, Kind.HABIT, full, brief) if whole else Line(position, Kind.ACTION, brief)


def _edit(action: Action, outcome: Outcome, replaced: Collection[str]) -> str:
    groups = [(path, list(changes)) for path, changes in groupby(action.changes, lambda change: change.path)]
    if outcome is Outcome.SUCCEEDED:
        return "; ".join(_made(wording.short(path), changes) for path, changes in groups[: tuning.LISTED_FILES])
    what = f"{action.call.name} of {wording.listed([path for path, _ in groups])}"
    if outcome is Outcome.REFUSED:
        return f"{what} was refused by the user, and not made."
    said = wording.opening(action.output.strip().partition("\n")[0], tuning.OUTPUT_CHARS)
    verdict = "failed" if outcome is Outcome.FAILED else "may or may not have been made"
    return f"{what} {verdict}. The tool said: {said}" if said and said not in replaced else f"{what} {verdict}."


def _made(path: str, changes: Sequence[Change]) -> str:
    """What an edit did, by the definitions in it. Its lines are not quoted: later edits may have replaced them."""
    if changes[-1].removes:
        return f"Removed or moved {path}"
    old, new = ("\n".join(texts) for texts in zip(*((one.old or "", one.new) for one in changes), strict=True))
    before, after = (
        dict.fromkeys(found["name"] for found in conventions.all_said("defines", text)) for text in (old, new)
    )
    names = {
        "adding": [name for name in after if name not in before],
        "removing": [n for n in before if n not in after],
    }
    names["near"] = [name for name in before if name in after]
    if not (before or after):
        lines = (line for line in new.split("\n") if not conventions.said("comment", line.lstrip()))
        names = {"bringing in": sorted(code.identifiers("\n".join(lines)) - code.identifiers(old))}
    told = "".join(
        f", {verb} {wording.listed(found[:4])}{' …' * (len(found) > 4)}" for verb, found in names.items() if found
    )
    if changes[0].old is None:
        return f"Wrote {path}, {len(new.splitlines())} lines{told.replace('adding', 'defining')}"
    olds = Counter(line for change in changes for line in (change.old or "").splitlines())
    news = Counter(line for change in changes for line in change.new.splitlines())
    size = "every match" if changes[0].everywhere else f"+{(news - olds).total()} -{(olds - news).total()} lines"
    return f"Edited {path} ({size}){told}"


def _unframed(report: str) -> str:
    """A subagent's report without the frame and the indentation that some clients put around it."""
    lines = report.strip().split("\n")
    inside = [at for at, line in enumerate(lines) if line.startswith("  ")]
    if not inside or 2 * inside[0] > tuning.FRAME_LINES or len(lines) - inside[-1] > 2 * tuning.FRAME_LINES:
        return report.strip()
    body = lines[inside[0] : inside[-1] + 1]
    framed = lines[inside[0] - 1].endswith(":") and inside[-1] + 1 < len(lines)
    return (
        "\n".join(line[2:] for line in body)
        if framed and all(line[:1] in ("", " ") for line in body)
        else report.strip()
    )
