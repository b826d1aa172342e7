"""What each view of a replay costs and lacks. It reads the bytes that would go upstream, and trusts no plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from memex.dialects import wire
from memex.dialects.base import Request
from memex.evals.harness import rules
from memex.evals.harness.cost import Meter
from memex.evals.replay.recording import Asked, Recording
from memex.evals.replay.truth import Truth
from memex.policies import code, harm
from memex.traces import bill

_ENDS_CHARS = 60
_NAMED_MISSING = 5


@dataclass(frozen=True, slots=True)
class Grade:
    """What one replayed request cost and lacked. Sizes are o200k, and costs are in the model's fresh input tokens."""

    messages: int
    history_tokens: int
    view_tokens: int
    cached_tokens: int
    cost: float
    """The cost of its input and output."""
    direct_cost: float
    """Its cost without Memex."""
    cache_expired: bool
    evicts: bool
    """Whether it changes the prefix of the request before it."""
    action: str = "passthrough"
    budget: str = "ok"
    problems: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """Some of what the next step used and the view had lost. A step with any is blind."""
    reread_cost: float = 0.0
    """What it would have cost to read that again."""
    blind_edit: bool = False
    truth: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The measures of `truth.py`, each as a part and a whole. Empty where the view is the history."""


class Inspector:
    """Finds what the successive views of one lane lack."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    @cached_property
    def _truth(self) -> Truth:
        return Truth(self._recording.messages)

    def inspected(self, step: Grade, asked: Asked, text: str) -> Grade:
        """The grade, with what the model would have lacked had it seen only `text`."""
        recording, step = self._recording, replace(step, truth=self._truth.check(asked.end, text))
        if asked.needs is None:
            return step
        found = harm.harm(asked.needs, text, lambda: recording.history_text(asked.end))
        reread = bill.reread_cost(recording.prices, step.view_tokens) if found.missing else 0.0
        return replace(step, missing=found.missing[:_NAMED_MISSING], reread_cost=reread, blind_edit=found.blind_edit)


class Grader:
    """Grades the successive views of one conversation under one policy."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._meter = recording, Meter(recording.dialect.name, recording.spec)
        self._loads, self._inspector = cache(wire.loads), Inspector(recording)

    def grade(self, asked: Asked, view: Request, *, paged: bool, budget: str = "ok") -> Grade:
        """Grade one request. `view` is what went upstream, and `paged` says whether that differs from the client's."""
        recording, prices, charge = self._recording, self._recording.prices, self._meter.take(view)
        cached = 0 if asked.expired else charge.cached_tokens
        cost = bill.input_cost(prices, charge.tokens, cached)
        cost += bill.output_cost(prices, charge.tokens, asked.output_tokens)
        direct = recording.cost(asked, recording.forced_window())
        step = Grade(asked.end, asked.tokens, charge.tokens, cached, cost, direct, asked.expired, not charge.extends)
        if not paged:
            return step
        raws = [*view.system, *view.messages]
        text = "\n".join(map(recording.text, raws))
        step = replace(step, action="paged", budget=budget, problems=self._problems(asked.end, raws, text))
        return self._inspector.inspected(step, asked, text)

    def _problems(self, end: int, raws: Sequence[bytes], text: str) -> tuple[str, ...]:
        """The providers' rules that the view breaks and the history does not, and what it must hold and lacks."""
        recording, history = self._recording, self._recording.messages[:end]
        if found := rules.unpaired(list(map(recording.read, raws))):
            found -= rules.unpaired(history)
        if recording.dialect.name == "chat" and (broken := rules.violations(list(map(self._loads, raws)))):
            found |= broken - rules.violations(recording.conversation.messages[:end])
        task = next((message for message in history if message.role == "user"), history[-1])
        for what, message in (("task", task), ("newest step", history[-1])):
            # A text that is too long to fit counts as in view if both of its ends are.
            whole = code.readable(message)
            if (
                whole[:_ENDS_CHARS].partition("\n")[0] not in text
                or whole[-_ENDS_CHARS:].rpartition("\n")[2] not in text
            ):
                found.add(f"{what} not in view")
        return tuple(sorted(found))
