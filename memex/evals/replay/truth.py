"""Whether a view is true, and holds what a model needs to carry on. It reads the view's text, and trusts no plan.

Each measure is a part and a whole, so that those of many requests can be added up:

- `words`: the user's messages that are in view by their first 120 characters, wherever they arrived. The reason for a
  refusal and the answer to a question stand at the end of a result, and are known by its last 120.
- `answered`: of the replies that the user's last five messages answer, those whose last 120 characters are in view.
- `prose`: the characters of the agent's own words in the current task, in texts that are in view whole.
- `replaced`: of the blocks of files that have just joined the view, those that quote a line which an edit has replaced.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from memex.config.keep import KeepPolicy
from memex.policies.keep.candidates import words_in
from memex.policies.messages import Entry, Message
from memex.policies.pages import paginate
from memex.policies.quoting import defuse
from memex.policies.transcript import turns
from memex.policies.transcript.outcomes import Outcome
from memex.policies.transcript.spans import distinct
from memex.policies.transcript.steps import Step, steps, text_results
from memex.policies.views import History

_KNOWN_CHARS = 120
_ANSWERED = 5
_FILES = re.compile(r"<memex-files>\n(.*?)\n</memex-files>", re.DOTALL)
_HEADING = re.compile(r"^== (.+?) \(.*\)$", re.MULTILINE)


class Truth:
    """Checks the successive views of one conversation."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._entries = [Entry("", at, 0, 0, message) for at, message in enumerate(messages)]
        self._pages = paginate(self._entries)
        outputs = text_results(self._pages)
        self._steps = steps(self._pages, outputs)
        self._words = [(at, m.text.strip()[:_KNOWN_CHARS]) for at, m in enumerate(messages) if m.from_user]
        self._words = [(at, text) for at, text in self._words if at not in outputs and _is_said(messages[at].text)]
        self._words += _words_in_results(self._steps)
        self._turn: tuple[int, int, list[str]] = -1, 0, []
        """For the newest user message: its position, where the current task begins, and the answered replies' ends."""
        self._blocks = set[int]()

    def check(self, end: int, view: str) -> dict[str, tuple[int, int]]:
        """Measure one view, given its text. It is the view of the first `end` messages."""
        start, answered = self._task(end)
        words = [text for at, text in self._words if at < end]
        prose = [step.words for step in self._steps if step.by_agent and start <= step.position < end and step.words]
        blocks = [block for block in _FILES.findall(view) if hash(block) not in self._blocks]
        self._blocks.update(map(hash, blocks))
        return {
            "words": (sum(_holds(view, text) for text in words), len(words)),
            "answered": (sum(_holds(view, text) for text in answered), len(answered)),
            "prose": (sum(len(text) for text in prose if _holds(view, text)), sum(map(len, prose))),
            "replaced": (sum(bool(self.replaced_in(block, end)) for block in blocks), len(blocks)),
        }

    def replaced_in(self, block: str, end: int) -> list[str]:
        """The lines of a block of files that the first `end` messages show to have been replaced."""
        gone, parts = _replaced([step for step in self._steps if step.end <= end]), _HEADING.split(block)
        found = []
        for heading, text in zip(parts[1::2], parts[2::2], strict=True):
            lines = set().union(
                *(lines for path, lines in gone.items() if f"/{heading}".endswith(f"/{path.lstrip('/')}"))
            )
            found += sorted(lines & distinct(text))
        return found

    def _task(self, end: int) -> tuple[int, list[str]]:
        newest = max((at for at, _ in self._words if at < end), default=0)
        if newest != self._turn[0]:
            pages = [page for page in self._pages if page.position < end]
            read = turns.read(History(self._entries[: pages[-1].end], pages), ())
            replies = (pages[read.answered[index]] for index in read.typed[-_ANSWERED:] if index in read.answered)
            self._turn = newest, read.task_position, [reply.text.strip()[-_KNOWN_CHARS:] for reply in replies]
        return self._turn[1:]


def _is_said(text: str) -> bool:
    return bool(text.strip()) and not turns.is_notice(text.strip())


def _holds(view: str, text: str) -> bool:
    return text in view or defuse(text) in view


def _words_in_results(run: Sequence[Step]) -> Iterator[tuple[int, str]]:
    for step in run:
        said = (words_in(action, KeepPolicy()).strip() for action in step.actions)
        yield from ((step.end - 1, text[-_KNOWN_CHARS:]) for text in said if _is_said(text))


def _replaced(run: Sequence[Step]) -> dict[str, set[str]]:
    """By file, the lines that edits have taken out as often as the history has ever shown or written them."""
    counts = defaultdict[str, dict[str, int]](dict)
    for action in (action for step in run for action in step.actions):
        for reading in action.readings:
            known, seen = counts[reading.path], _lines(reading.text)
            # Another part of the file may hold the same line, so a partial reading adds to what was seen.
            known |= {
                line: seen.count(line) + (0 if reading.whole else max(0, known.get(line, 0))) for line in set(seen)
            }
        for change in action.changes if action.outcome is Outcome.SUCCEEDED else ():
            known = counts[change.path]
            for text, sign in ((change.old or "", -1), (change.new, 1)):
                for line in _lines(text):
                    known[line] = max(0, known.get(line, 0) + sign) if sign > 0 or not change.everywhere else 0
    return {path: {line for line, count in known.items() if not count} for path, known in counts.items()}


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n")]
