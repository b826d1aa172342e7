"""Reading a history as an agent's steps, whether its calls are native or plain text."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from memex.policies import code
from memex.policies.code import Change
from memex.policies.messages import Call
from memex.policies.pages import Page
from memex.policies.text.chunker import is_output

_FRAME = re.compile(r"\s*(<[\w:-]{1,40}|\[|[^\W\d][\w ]{0,24}:(?=\s)|#{1,3} \w{1,20})")
_FAILS = re.compile(r"error|fail|exception|traceback|denied|reject|not found|no such|code\W{0,3}[1-9]", re.IGNORECASE)
_SHOWS = re.compile(r"(?:^|[;&('\"\n] ?)(?:cat|sed|head|tail|nl|grep|rg|awk|type|Get-Content) ")
_STATUS_CHARS = 160
_PASTE_TOKENS = 600
_TYPED_CHARS = 8000


@dataclass(frozen=True, slots=True, eq=False)
class Action:
    """A call with its result."""

    call: Call
    result: str
    files: tuple[str, ...]
    """The files that the call names."""
    subject: str
    """The one file that it shows or changes, if there is one."""
    changes: tuple[Change, ...] = ()
    failed: bool = False
    given: tuple[str, ...] = ()
    """The texts among its arguments."""


@dataclass(frozen=True)
class Step:
    """One move of the agent, or one message of the user."""

    position: int
    end: int
    by_user: bool
    words: str
    actions: tuple[Action, ...]
    """For the user, the files that the message pastes."""
    names: frozenset[str]
    """The files and symbols in its words and calls."""

    @cached_property
    def typed(self) -> tuple[str, ...]:
        """The lines of its calls, each once and without its indentation."""
        given = (text[:_TYPED_CHARS] for action in self.actions for text in action.given)
        return tuple({line.strip() for text in given for line in text.split("\n")})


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


def names_in(page: Page) -> frozenset[str]:
    return page.memo(_step).names


def steps(pages: Sequence[Page], outputs: set[int]) -> list[Step]:
    """`outputs` is what `text_results` gives."""
    found = []
    for at, page in enumerate(pages):
        if at + 1 < len(pages) and pages[at + 1].position == page.end and page.end in outputs:
            found.append(pages[at + 1].memo(_answered, page))
        elif page.role != "system" and page.position not in outputs:
            found.append(page.memo(_step))
    return found


def outcome(action: Action) -> str:
    """How a call ended, by the line that says most."""
    result = action.result.strip()
    if action.changes:
        return "done"
    if (count := result.count("\n") + 1) <= 3:
        return result or "no output"
    if action.subject and not action.failed and code.is_path(action.given[0]):
        return f"{count} lines"
    ending = [line for line in result[-2000:].split("\n") if line.strip() and not line.startswith(("</", "```"))]
    telling = [line for line in ending if _FAILS.search(line)] if action.failed else []
    return f"{'failed, ' * action.failed}{count} lines … {next(reversed(telling or ending), '')}"


def _shape(page: Page) -> tuple[str, bool]:
    frame = _FRAME.match(page.messages[0].text)
    return frame[1] if frame else "", is_output(page.messages[0].text)


def _written_call(page: Page) -> tuple[str, Call] | None:
    return code.text_call(page.text)


def _answered(result: Page, reply: Page) -> Step:
    words, call = reply.memo(_written_call) or ("", Call("", "", ""))
    return _agent_step(reply.position, result.end, words, [(call, result.text)])


def _step(page: Page) -> Step:
    messages = page.messages
    if page.role == "user":
        text = messages[0].text
        parts = code.sections(text) if page.tokens > _PASTE_TOKENS else []
        pasted = tuple(Action(Call("", "pasted", ""), text[start:end], (path,), path) for path, start, end in parts)
        return Step(
            page.position, page.end, True, text, pasted, frozenset(code.names(f"{text[:2000]}\n{text[-2000:]}"))
        )
    results = {result.call_id: result.text for message in messages for result in message.results}
    words = "\n".join(message.text for message in messages if message.role == "assistant" and message.text)
    calls = [(call, results.get(call.id, "")) for message in messages for call in message.calls]
    return _agent_step(page.position, page.end, words, calls)


def _agent_step(position: int, end: int, words: str, calls: Sequence[tuple[Call, str]]) -> Step:
    given = [text for call, _ in calls for _, text in code.arguments(call.arguments)]
    names = frozenset(code.names("\n".join((words, *given))))
    return Step(position, end, False, words.strip(), tuple(_action(*pair) for pair in calls), names)


def _action(call: Call, result: str) -> Action:
    given, changes = [text for _, text in code.arguments(call.arguments)], code.changes(call)
    files = [change.path for change in changes] or [text for text in given if code.is_path(text)]
    about = bool(files) or any(_SHOWS.search(text[: _STATUS_CHARS * 2]) for text in given[:1])
    files = list(dict.fromkeys(files or (path for text in given for path in code.paths(text))))
    # A file that was read may well open with the word "error", and an error seldom runs to many lines.
    status = result[:_STATUS_CHARS].partition("\n")[0] if result.count("\n") > 8 else result[:_STATUS_CHARS]
    failed = bool(_FAILS.search(_without(status, files)))
    subject = files[0] if about and len(files) == 1 else ""
    return Action(call, result, tuple(files), subject, () if failed else changes, failed, tuple(given))


def _without(text: str, files: Sequence[str]) -> str:
    return " ".join(word for word in text.split() if not any(word.strip(".,:'\"") in path for path in files[:8]))
