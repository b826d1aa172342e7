"""What a recall says of each page that it quotes, so that the model can tell where a few lines came from."""

from collections.abc import Sequence

from memex.policies.quoting import defuse
from memex.policies.recall.matches import Source
from memex.policies.transcript.steps import Action, steps

_NAMED_CALLS = 2
_SUBJECT_CHARS = 48
_PATH_PARTS = 2


def label(source: Source, runs: Sequence[str]) -> str:
    """The page's position, or its id if it is another session's, and its role. `runs` are what is quoted of it.

    Where lines of a step stand without their call, the call is named. Text of a file is marked as old, since the file
    may have changed.
    """
    page = source.page
    name = f"{page.id if source.origin else f'#{page.position}'} {page.role}"
    if page.role != "tool" or source.origin:
        return f"{name}:"
    actions = [action for step in steps([page], set()) for action in step.actions]
    quoted = [action for action in actions if any(_comes_from(run, action) for run in runs)]
    unseen = list(dict.fromkeys(_call(one) for one in quoted if not any(_opening(one) in run for run in runs)))
    notes = [*unseen[:_NAMED_CALLS], *["…"] * (len(unseen) > _NAMED_CALLS)]
    notes += ["as it was then"] * any(action.reads or action.changes for action in quoted)
    return f"{name} ({defuse('; '.join(notes))}):" if notes else f"{name}:"


def _comes_from(run: str, action: Action) -> bool:
    """Whether the run has text of this call or its result. A run may reach from one call's result into the next."""
    line = max(run.split("\n"), key=len).strip()
    return bool(line) and (line in action.result or line in f"{action.call.name}({action.call.arguments})")


def _opening(action: Action) -> str:
    """How the call begins in its page's text, far enough to show what it was about."""
    return f"{action.call.name}({action.call.arguments}"[: 4 * _SUBJECT_CHARS]


def _call(action: Action) -> str:
    """A tool's name with the end of the path that it was given, or else the start of its command or first argument."""
    if action.path and not action.command:
        subject = "/".join(action.path.replace("\\", "/").split("/")[-_PATH_PARTS:])[-2 * _SUBJECT_CHARS :]
    else:
        subject = " ".join((action.command or next(iter(action.texts), ""))[: 4 * _SUBJECT_CHARS].split())
        subject = subject if len(subject) <= _SUBJECT_CHARS else subject[:_SUBJECT_CHARS] + "…"
    return " ".join(f"{action.call.name[:_SUBJECT_CHARS]} {subject}".split())
