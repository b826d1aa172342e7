"""A history as an agent's steps, whether its calls are native or written as plain text."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from memex.policies import code, tuning
from memex.policies.messages import Result, ToolCall
from memex.policies.pages import Page
from memex.policies.text.chunker import is_output
from memex.policies.transcript import changes, conventions, outcomes, readings, shell
from memex.policies.transcript.changes import Change
from memex.policies.transcript.outcomes import Outcome
from memex.policies.transcript.readings import Reading
from memex.policies.transcript.shell import Effects

_FRAME = re.compile(r"\s*(<[\w:-]{1,40}|\[|[^\W\d][\w ]{0,24}:(?=\s)|#{1,3} \w{1,20})")
_BOOKKEEPING = ("instructions", "plan", "proposal", "plan_mode", "answer", "new_task", "task_update", "job_output")


@dataclass(frozen=True, slots=True, eq=False)
class Action:
    """A call with its result."""

    call: ToolCall
    given: Mapping[str, Any]
    """Its arguments by name."""
    result: str
    outcome: Outcome
    output: str
    """The result without its client's frame."""
    exit_code: int | None = None
    command: str = ""
    """For a call to a shell, what it ran."""
    path: str = ""
    """The one file that it reads or changes, if there is one."""
    changes: tuple[Change, ...] = ()
    """What it asked to write, whether or not that succeeded."""
    reads: bool = False
    """Whether it asked for the text of files."""
    readings: tuple[Reading, ...] = ()
    effects: Effects = field(default_factory=Effects)
    """What it may have done besides `changes`."""

    @property
    def texts(self) -> list[str]:
        """The texts among its arguments."""
        return [text for _, text in code.arguments(self.call.arguments)]

    @property
    def is_withheld(self) -> bool:
        """Whether it asked for a file, and the client answered only that the file is as it was."""
        return self.reads and not self.readings and bool(conventions.said("unchanged", self.result))

    def uses(self, kind: str, more: tuple[str, ...] = ()) -> bool:
        """Whether its tool is of this kind in `conventions.yaml`."""
        return conventions.is_tool(self.call.name, kind, more)


@dataclass(frozen=True, eq=False)
class Step:
    """One move of the agent, or one message of the user or the client."""

    position: int
    end: int
    by_agent: bool
    words: str
    """What the agent wrote besides its calls, or the text of the message."""
    actions: tuple[Action, ...] = ()
    beside: str = ""
    """Text that came with the results, from the user or the client."""
    by_user: bool = False
    """Whether it came in the user's role. A later system message is neither the agent's nor the user's."""
    memos: dict[object, Any] = field(default_factory=dict)
    """For what later stages work out from it, and would otherwise work out again at each request."""

    @cached_property
    def names(self) -> frozenset[str]:
        """The files and symbols in its words and calls."""
        texts = (self.words, self.beside, *(text for action in self.actions for text in action.texts))
        return frozenset(code.names("\n".join(text[: tuning.NAMED_CHARS] for text in texts)))

    @cached_property
    def result_names(self) -> frozenset[str]:
        return frozenset(code.names("\n".join(action.output[: tuning.NAMED_CHARS] for action in self.actions)))


def text_results(pages: Sequence[Page]) -> set[int]:
    """The positions of user messages that are a program's answer to a call in plain text.

    Such a message follows a reply that ends in a call. It opens with a frame that recurs, or reads as output, and so do
    most of the user messages around it.
    """
    asked = [(before, page) for before, page in pairwise(pages) if page.role == "user" and before.role == "assistant"]
    shapes = {page.position: page.memo(_shape) for before, page in asked if before.memo(_written_call)}
    frames = Counter(frame for frame, _ in shapes.values() if frame)
    found = {position for position, (frame, output) in shapes.items() if output or frames[frame] > 1}
    return found if len(found) > 1 and 2 * len(found) >= len(asked) else set()


def may_act(pages: Sequence[Page]) -> bool:
    """Whether any of these pages has a call, in either form. A plain chat is spared the reading of its steps."""
    return any(page.role == "tool" or (page.role == "assistant" and page.memo(_written_call)) for page in pages)


def steps(pages: Sequence[Page], outputs: set[int]) -> list[Step]:
    """`outputs` is what `text_results` gives."""
    found = []
    for at, page in enumerate(pages):
        if at + 1 < len(pages) and pages[at + 1].position == page.end and page.end in outputs:
            found.append(pages[at + 1].memo(_answered, page))
        elif page.position not in outputs:
            found.append(page.memo(_step))
    return found


def recent_pages(pages: Sequence[Page]) -> Sequence[Page]:
    """The pages that are worth reading. Their start seldom moves, so that what was worked out from them stays valid."""
    return pages[max(0, len(pages) // tuning.READ_PAGES - 1) * tuning.READ_PAGES :]


def _shape(page: Page) -> tuple[str, bool]:
    frame = _FRAME.match(page.messages[0].text)
    return frame[1] if frame else "", is_output(page.messages[0].text)


def _written_call(page: Page) -> tuple[str, ToolCall] | None:
    return code.text_call(page.text)


def _answered(result: Page, reply: Page) -> Step:
    words, call = reply.memo(_written_call) or ("", ToolCall("", "", ""))
    return Step(reply.position, result.end, True, words.strip(), (_action(call, Result("", result.text)),))


def _step(page: Page) -> Step:
    messages = page.messages
    if page.deleted:
        # What it did is no longer known.
        return Step(page.position, page.end, False, "", (_action(ToolCall("", "", ""), None),) * (page.role == "tool"))
    if page.role in ("user", "system"):
        return Step(page.position, page.end, False, messages[0].text, by_user=page.role == "user")
    results = {result.call_id: result for message in messages for result in message.results}
    words = "\n".join(message.text for message in messages if message.role == "assistant" and message.text)
    beside = "\n".join(message.text for message in messages if message.role != "assistant" and message.text)
    actions = tuple(_action(call, results.get(call.id)) for message in messages for call in message.calls)
    return Step(page.position, page.end, True, words.strip(), actions, beside)


def _action(call: ToolCall, result: Result | None) -> Action:
    given = changes.fields(call)
    command = _command(call, given)
    edits = changes.changes(call) if not command or command.lstrip().startswith("apply_patch") else ()
    end = outcomes.ending(result, runs=bool(command) or conventions.is_tool(call.name, "job_output"), edits=bool(edits))
    action = Action(call, given, result.text if result else "", end.outcome, end.output, end.exit_code, changes=edits)
    if edits:
        return replace(action, path=edits[0].path if len({change.path for change in edits}) == 1 else "")
    return _ran(action, command) if command else _called(action)


def _command(call: ToolCall, given: Mapping[str, Any]) -> str:
    if not conventions.is_tool(call.name, "shell"):
        return ""
    command = conventions.argument(given, "command")
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        return str(command[2]) if len(command) == 3 and command[1] in ("-c", "-lc") else shlex.join(command)
    return command.strip() if isinstance(command, str) else ""


def _ran(action: Action, command: str) -> Action:
    folder = conventions.argument(action.given, "folder")
    effects = shell.effects(command, folder if isinstance(folder, str) else "", action.output[: tuning.NAMED_CHARS])
    action = replace(action, command=command, effects=effects, output=conventions.without("boilerplate", action.output))
    if effects.writes:
        path, text = effects.writes
        return replace(action, path=path, changes=(Change(path, None, text),), effects=Effects(acts=True))
    if not effects.prints:
        return action
    shown = readings.of_command(effects.prints, action.output) if _may_show(action) else ()
    path = effects.prints[0].path if len({one.path for one in effects.prints}) == 1 else ""
    return replace(action, path=path, reads=True, readings=tuple(shown))


def _called(action: Action) -> Action:
    """A call to a tool other than a shell, which asks to write nothing that can be made out."""
    if action.uses("look") and not action.uses("read"):
        return action
    if action.uses("harmless") or any(map(action.uses, _BOOKKEEPING)):
        return replace(action, effects=Effects(acts=True))
    if action.uses("report"):
        return replace(action, effects=Effects(acts=True, anything=not _only_reports(action)))
    if not (path := changes.path_in(action.call, dict(action.given))):
        return replace(action, effects=shell.ANYTHING)
    known = action.uses("read") and action.given.get("command", "view") == "view"
    alone = len(action.texts) == 1
    shown = readings.of_tool(path, action.given, action.result, known_tool=known) if _may_show(action) else ()
    if known or (shown and alone):
        return replace(action, path=path, reads=True, readings=tuple(shown))
    named = tuple({path, *(text for text in action.texts if code.is_path(text))})
    return replace(action, path=path, effects=Effects(acts=True, names=named, anything=path.strip("./") == ""))


def _only_reports(action: Action) -> bool:
    """Whether a subagent cannot write, was told not to, or was sent under a title such as "Review the diff"."""
    kind, title = (str(conventions.argument(action.given, key) or "") for key in ("helper", "title"))
    if conventions.is_tool(kind, "looking_helper") or conventions.said("change_nothing", "\n".join(action.texts)):
        return True
    return bool(conventions.said("looking_title", title)) and not conventions.said("changing_title", title)


def _may_show(action: Action) -> bool:
    return action.outcome in (Outcome.SUCCEEDED, Outcome.UNKNOWN) and len(action.result) <= tuning.FILE_CHARS
