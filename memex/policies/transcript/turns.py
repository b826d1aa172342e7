"""The user's side of a history: which messages they wrote, which of those is the task, and what each one answers."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from memex.policies import tuning
from memex.policies.pages import Page
from memex.policies.text.cues import is_acknowledgement, spoken
from memex.policies.transcript import files
from memex.policies.transcript.files import Folder
from memex.policies.transcript.steps import Step, recent_pages, steps, text_results
from memex.policies.views import History

_DIGITS = re.compile(r"\d+")
_TIMES = re.compile(r"(?<!\d)\d++(?:[-:/.T]\d+)+")


@dataclass(frozen=True)
class Transcript:
    """A history, read. All numbers but `outputs` are indexes into its pages."""

    history: History
    read: Sequence[int]
    """The pages that were read: the recent ones, and older ones in which somebody speaks or that have stayed."""
    steps: Sequence[Step]
    outputs: set[int]
    """The positions of user messages that a program wrote."""
    typed: Sequence[int]
    """The user's own messages. Of those that merely repeat, such as heartbeats, only the newest is listed."""
    task: Sequence[int]
    """The message that set the current task, and those since."""
    answered: Mapping[int, int]
    """For a message of the user, the reply that it answers."""

    @cached_property
    def recent_steps(self) -> Sequence[Step]:
        """The steps since which none is missing."""
        start = recent_pages(self.history.pages)[0].position
        return [step for step in self.steps if step.position >= start]

    @cached_property
    def folder(self) -> Folder:
        return files.after(self.recent_steps)

    @cached_property
    def has_actions(self) -> bool:
        return any(step.actions for step in self.steps)

    @property
    def task_position(self) -> int:
        return self.history.pages[self.task[0]].position if self.task else 0

    @cached_property
    def recent_position(self) -> int:
        """Where the user's last few turns begin, or the current task if that is earlier."""
        turns = [index for index in self.typed if index in self.answered][-tuning.RECENT_TURNS :]
        start = self.history.pages[turns[0]].position if len(turns) == tuning.RECENT_TURNS else 0
        return min(start, self.task_position)

    @cached_property
    def task_text(self) -> str:
        """The current task and the last things that the user has said since."""
        return "\n".join(self.history.pages[index].text for index in (*self.task[:1], *self.task[1:][-3:]))


def read(history: History, retained: Sequence[int], answer_tools: tuple[str, ...] = ()) -> Transcript:
    """`retained` is what the last epoch kept. It is read however old it is, so that age alone evicts nothing."""
    pages = history.pages
    start = len(pages) - len(recent_pages(pages))
    speaking = [index for index in range(start) if pages[index].memo(_speaks)]
    older = {*speaking[: tuning.OPENING_PAGES], *speaking[-tuning.READ_PAGES :], *map(history.page_at, retained)}
    indexes = [*sorted(index for index in older if index < start), *range(start, len(pages))]
    outputs = text_results(pages[max(0, min(speaking[-tuning.READ_PAGES :], default=start) - 1) :])
    found = steps([pages[index] for index in indexes], outputs)
    # Some clients send the user's next request as the result of the call with which the agent finished.
    outputs -= {step.end - 1 for step in found if any(action.uses("answer", answer_tools) for action in step.actions)}
    indexes = [i for i in indexes if not (_asks_for_summary(history, i) or history.is_absent(pages[i].position))]
    typed = [index for index in indexes if pages[index].role == "user" and pages[index].position not in outputs]
    idle = _idle_turns(history, typed, found)
    newest_idle = {_DIGITS.sub("0", pages[index].text): index for index in sorted(idle)}
    task = _current_task(pages, [index for index in typed if index not in idle] or typed)
    listed = [index for index in typed if index not in idle or index in (*newest_idle.values(), typed[0])]
    return Transcript(history, indexes, found, outputs, listed, task, _answered(pages, typed, idle))


def is_slight(page: Page) -> bool:
    """Whether a message means little without the reply that it answers."""
    text = spoken(page.text).strip()
    return len(text.encode(errors="replace")) <= tuning.SLIGHT_BYTES or is_acknowledgement(text)


def is_notice(text: str) -> bool:
    """Whether a text stands in tags from end to end, as those do that a client adds in the user's name."""
    return text[:1] == "<" and text.rstrip()[-1:] == ">"


def is_mid_run(pages: Sequence[Page], index: int) -> bool:
    """Whether a message came with a step's results or right behind them."""
    return any(page.role == "tool" for page in pages[max(0, index - 1) : index + 1])


def reply_before(pages: Sequence[Page], index: int) -> int | None:
    """The reply that stands before a message, with nothing but a client's notices between them."""
    for before in range(index - 1, max(-1, index - tuning.TRAILING_PAGES), -1):
        page = pages[before]
        if page.role == "assistant" and not any(message.calls for message in page.messages):
            return before if any(message.text.strip() for message in page.messages) else None
        if page.role != "system" and not (page.role == "user" and is_notice(page.text)):
            break
    return None


def _speaks(page: Page) -> bool:
    return any(message.from_user or message.role == "system" for message in page.messages)


def _asks_for_summary(history: History, index: int) -> bool:
    """A client's own request for a summary is the last thing before its compaction, and has no reply in the history."""
    pages = history.pages
    return index > 0 and pages[index].end == history.floor and pages[index + 1].role in ("user", "system")


def _current_task(pages: Sequence[Page], typed: Sequence[int]) -> Sequence[int]:
    """The newest message that opens a turn and says something, and those after it."""
    for at in range(len(typed) - 1, max(-1, len(typed) - tuning.OPENING_PAGES), -1):
        page = pages[typed[at]]
        if not is_mid_run(pages, typed[at]) and not page.memo(is_slight) and not is_notice(page.text):
            return typed[at:]
    return typed[-1:]


def _idle_turns(history: History, typed: Sequence[int], found: Sequence[Step]) -> set[int]:
    """Turns that change nothing and merely repeat, in their words time after time or in both words and reply."""
    pages = history.pages
    changing = {history.page_at(step.position) for step in found if any(action.changes for action in step.actions)}
    ends = dict(zip(typed, [*typed[1:], len(pages)], strict=False))
    quiet = [i for i in typed if pages[i].tokens <= tuning.STUB_TOKENS and changing.isdisjoint(range(i, ends[i]))]
    texts = {index: pages[index].text for index in quiet}
    # Numbers may tell one order from the next, so they are ignored only in turns with no call at all.
    masks = {index: _DIGITS if ends[index] <= index + 2 else _TIMES for index in quiet}
    pairs = {index: (masks[index].sub("0", text), pages[ends[index] - 1].text) for index, text in texts.items()}
    counts = Counter(pairs.values())
    idle = {index for index, pair in pairs.items() if counts[pair] >= tuning.REPEATS}
    for text, group in groupby(typed, lambda index: _TIMES.sub("0", texts.get(index, ""))):
        if len(run := list(group)) >= tuning.REPEATS and text and not pages[run[0]].memo(is_slight):
            idle.update(run)
    return idle


def _answered(pages: Sequence[Page], typed: Sequence[int], idle: set[int]) -> dict[int, int]:
    """A message that follows idle turns answers the reply before those."""
    found, waiting = dict[int, int](), None
    for index in typed:
        reply = reply_before(pages, index)
        if index in idle:
            waiting = reply if waiting is None else waiting
        elif not is_notice(pages[index].text):
            if (reply := reply if waiting is None else waiting) is not None:
                found[index] = reply
            waiting = None
    return found
