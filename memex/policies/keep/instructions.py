"""The instructions that an agent has loaded, such as skills and conventions files, as they stand after its edits."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from memex.config.keep import KeepPolicy
from memex.policies import tuning
from memex.policies.transcript import conventions
from memex.policies.transcript.changes import Change
from memex.policies.transcript.files import Folder
from memex.policies.transcript.outcomes import NOT_DONE, Outcome
from memex.policies.transcript.readings import unnumbered
from memex.policies.transcript.steps import Action, Step

_NAME = re.compile(r"[\w:-]{3,64}")


@dataclass(frozen=True, slots=True)
class Loaded:
    """A document that the agent follows, with the step that loaded it."""

    step: Step
    action: Action
    text: str
    """The document as it stands now."""
    edited_at: tuple[int, ...] = ()

    @property
    def is_beside(self) -> bool:
        """Whether the document came as text beside the result, as Claude Code's skills do."""
        return not self.action.path and len(self.step.beside) > len(self.action.result)

    @property
    def shown(self) -> str:
        """The text that a view shows for the document, with a note if it has been edited since."""
        if not self.edited_at:
            return self.text
        steps = ", ".join(f"#{position}" for position in self.edited_at)
        return f"[This text has the edits that you made to it later, at {steps}.]\n{self.text}"


def loaded(steps: Sequence[Step], policy: KeepPolicy) -> list[Loaded]:
    """Find the newest load of each set of instructions.

    A load that is much shorter than an earlier one is skipped, since it may say only that nothing has changed.
    """
    found: dict[object, Loaded] = {}
    for step in reversed(steps):
        for action in (action for action in step.actions if _instructs(action, step.beside, policy)):
            one, key = of(step, action), action.path or (action.call.name, *action.texts[:1])
            if key not in found or (len(one.text) > 2 * len(found[key].text) and not _is_whole(found[key].action)):
                found[key] = one
    return list(found.values())


def of(step: Step, action: Action) -> Loaded:
    """The document that an action returned, in its result or beside it."""
    one = Loaded(step, action, action.result)
    return replace(one, text=step.beside) if one.is_beside else one


def updated(
    documents: Sequence[Loaded], steps: Sequence[Step], folder: Folder, policy: KeepPolicy
) -> tuple[list[Loaded], list[Step]]:
    """The documents with their later edits made, and the steps that changed instructions in some other way.

    Those steps must then stay as they are, since only they show the new rule.
    """
    documents, others = list(documents), []
    for step, action, change in _edits(steps):
        targets = [at for at, one in enumerate(documents) if _is_target(one, step, change, folder, policy)]
        made = [
            (at, _edited(documents[at], step, change)) for at in targets if folder.outcome(action) is Outcome.SUCCEEDED
        ]
        for at, one in made:
            documents[at] = one or documents[at]
        matters = targets or (change.old is not None and is_instruction_file(change.path, policy))
        others += [step] if matters and not any(one for _, one in made) else []
    return documents, list(dict.fromkeys(others))


def is_instruction_file(path: str, policy: KeepPolicy) -> bool:
    return conventions.is_file(path, "instructions", policy.instruction_files)


def _is_whole(action: Action) -> bool:
    return any(reading.whole for reading in action.readings)


def _instructs(action: Action, beside: str, policy: KeepPolicy) -> bool:
    """Whether an action loads instructions.

    The name of the tool or of the file may say so, or the call gives one name and gets a document with that title.
    """
    if action.changes or action.outcome in NOT_DONE or not (action.result or beside):
        return False
    if action.uses("instructions", policy.instruction_tools):
        return True
    if action.path:
        return (action.reads or len(action.texts) == 1) and is_instruction_file(action.path, policy)
    name, text = next(iter(action.texts), ""), action.result
    title = text[: tuning.STATUS_CHARS].lower().replace("-", " ")
    titled = text.startswith(("# ", "---\n")) and name.lower().replace("-", " ") in title
    return titled and len(action.texts) == 1 and bool(_NAME.fullmatch(name))


def _edits(steps: Sequence[Step]) -> Iterator[tuple[Step, Action, Change]]:
    """Every change to a file that may have been made. A change that a shell command made has no text."""
    for step in steps:
        for action in (action for action in step.actions if action.outcome not in NOT_DONE):
            named = (Change(name, "", "") for name in action.effects.names if not action.path or action.command)
            yield from ((step, action, change) for change in (*action.changes, *named))


def _is_target(one: Loaded, step: Step, change: Change, folder: Folder, policy: KeepPolicy) -> bool:
    if step.position <= one.step.position:
        return False
    if path := one.action.path:
        mine, theirs = folder.full(path), folder.full(change.path)
        return f"/{mine}".endswith(f"/{theirs.lstrip('/')}") or theirs.endswith(f"/{mine}")
    # A skill is loaded by its name, which is that of its folder.
    name = next(iter(one.action.texts), "").rpartition(":")[2]
    return is_instruction_file(change.path, policy) and name in change.path.split("/")


def _edited(one: Loaded, step: Step, change: Change) -> Loaded | None:
    """The document with `change` applied, or None if the text that it replaces is not there."""
    text = one.text if one.edited_at else unnumbered(one.text)
    if change.old is not None and not (change.old and change.old in text):
        return None
    text = change.new if change.old is None else text.replace(change.old, change.new, -1 if change.everywhere else 1)
    return replace(one, text=text, edited_at=tuple(dict.fromkeys((*one.edited_at, step.position))))
