"""Turns a view into the bytes that go upstream, and counts the tokens of the result."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from memex.config.model_specs import ModelSpec
from memex.dialects.base import Changes, Outbound, Usage
from memex.engine import memory_tools
from memex.engine.model_limits import LEAST_CUT_TOKENS, ModelLimits
from memex.engine.turn import Call, Turn
from memex.policies import tokens
from memex.policies.materializer import Note, layout
from memex.policies.messages import Entry, Media
from memex.policies.views import History, Splice, View

logger = logging.getLogger(__name__)

_FULL = 0.75


@dataclass(frozen=True)
class Rendered:
    """A view's messages, encoded in the dialect of the client's request."""

    call: Call
    turn: Turn
    messages: list[bytes]
    tokens: int

    def outbound(self, rounds: Sequence[bytes] = (), *, last_round: bool = False, tools: bool = True) -> Outbound:
        """Build the upstream request, with the memory-tool rounds so far appended to the view.

        With `last_round` the model is told to answer. If it has ignored that, `tools=False` leaves it no choice.
        """
        call, view = self.call, self.turn.plan.view
        if view.untouched and not rounds:
            return Outbound(call.request.as_it_came)
        if call.spec.cache_breakpoints:
            # Setting `tool_choice` invalidates Claude's cached messages, and changing the tools invalidates its
            # thinking too. So the last tool result asks it to answer, `tool_choice` is set only if it ignores that, and
            # the tools always stay.
            last_round, tools = not tools, True
        limits = call.model_limits
        loose = view.epoch.loose_thinking or (limits.checks_thinking and not call.spec.binds_thinking)
        changes = replace(
            self._outline,
            tools=memory_tools.definitions(view.epoch.tool_names if tools else (), view.epoch.tools_edition),
            last_round=last_round and tools,
            loose_thinking=loose and (limits.checks_thinking or not limits.refuses_binding),
            strip_thinking=limits.refuses_binding,
            first_request=self._outline.first_request and not rounds,
            cache_markers=not limits.refuses_markers,
        )
        return call.dialect.render(call.request, [*self.messages, *rounds], changes)

    def learn(self, known: ModelLimits, usage: Usage) -> ModelLimits:
        """Return the model's limits, updated from the usage that the upstream reported for this view."""
        if window := self.cut_to(usage):
            about = {"model": self.call.request.model[:200], "sent": self.tokens, "reported": usage.prompt_tokens}
            logger.warning("the upstream seems to cut prompts, so views now stay within %d tokens", window, extra=about)
            return known.with_cut(window)
        return known.with_usage(usage, self.tokens, self._documents(), self.call.spec)

    def _documents(self) -> list[Media]:
        """The attached documents that are in view."""
        match, view = self.turn.match, self.turn.plan.view
        held = match.placement.media
        if not view.untouched and any(item.key for item in held):
            items = (item for item in layout(match.history, view) if isinstance(item, Entry | tuple))
            shown = (item.message if isinstance(item, Entry) else item[1].apply(item[0].message) for item in items)
            held = [item for message in shown for item in message.media]
        return [item for item in held if item.key]

    def cut_to(self, usage: Usage) -> int | None:
        """Detect from usage that the server has silently truncated this prompt, as Ollama does, and return its window.

        Servers count tools, images and old reasoning differently, so the report is compared with our count of plain
        text alone. A server that reports only uncached tokens also gives a low number. That case is recognised because
        the number is then close to the size of the new messages. One that has counted less than we do even for short
        prompts is expected to do so for long ones.
        """
        reported, previous = usage.prompt_tokens, self.turn.context.previous
        window = 1 << max(reported - 1, 0).bit_length()
        share = _FULL * min(self.call.model_limits.short_ratio or 1, 1)
        if usage.cached_tokens or window < LEAST_CUT_TOKENS or not _FULL * window <= reported < share * self.tokens:
            return None
        if previous and not self.turn.starts_epoch and reported < 2 * (self.tokens - previous.tokens):
            return None
        return window if window < share * self._plain_tokens else None

    @cached_property
    def _outline(self) -> Changes:
        return outline(self.turn.match.history, self.turn.plan.view, self.call.spec)

    @cached_property
    def _plain_tokens(self) -> int:
        return sum(tokens.count(self.call.dialect.read(raw).searchable) for raw in self.messages)

    @property
    def over(self) -> str | None:
        """Why the request exceeds the window, or None if it fits."""
        budget, view = self.turn.context.budget, self.turn.plan.view
        return view.shortfall or ("rendered request" if self.tokens > budget.window_tokens / budget.ratio else None)


def render(call: Call, turn: Turn) -> Rendered:
    """Encode a view's messages in the request's dialect. Unchanged messages keep the client's exact bytes."""
    view, budget, dialect, branch = turn.plan.view, turn.context.budget, call.dialect, turn.match.branch
    if view.untouched:
        return Rendered(call, turn, list(call.request.messages), turn.history_tokens)
    total = budget.preamble_tokens + memory_tools.size(view.epoch.tool_names, view.epoch.tools_edition)
    messages: list[bytes] = []
    known, used = branch.rendered, dict[object, tuple[bytes, int]]()
    for item in layout(turn.match.history, view):
        if isinstance(item, Entry):
            messages.append(item.message.raw)
            total += tokens.size(item, call.spec)
        elif isinstance(item, Splice):
            messages += item.raws
            total += item.tokens
        else:
            key = (item, call.spec.wants_reasoning) if isinstance(item, Note) else (item[0].message.raw, item[1])
            if (made := known.get(key)) is None:
                if isinstance(item, Note):
                    raw = dialect.note(item.role, item.text, call.spec)
                else:
                    raw = dialect.edit(item[0].message.raw, item[1])
                made = raw, tokens.measure(dialect.read(raw), call.spec)
            used[key] = made
            messages.append(made[0])
            total += made[1]
    branch.rendered = used
    return Rendered(call, turn, messages, total)


def outline(history: History, view: View, spec: ModelSpec) -> Changes:
    """Describe a view's shape for the dialect: where messages are missing, and where its cacheable prefixes end."""
    epoch, gaps, ends = view.epoch, set[int](), [0]
    prefix_messages, expected, after_note = 0, 0, False
    for item in layout(history, view):
        entry = item[0] if isinstance(item, tuple) else item
        if after_note or isinstance(entry, Note):
            gaps.add(ends[-1])
        if isinstance(entry, Entry):
            # A message missing from the tail was left out by the client itself, so it is not one of our gaps.
            if entry.position > expected and epoch.cut and expected <= epoch.cut:
                gaps.add(ends[-1])
            expected = entry.position + 1
        elif isinstance(entry, Splice):
            expected += entry.count
        ends.append(ends[-1] + (len(entry.raws) if isinstance(entry, Splice) else 1))
        after_note = isinstance(entry, Note)
        prefix_messages = ends[-1] if expected <= epoch.cut else prefix_messages
    stable, reused = (ends[min(items, len(ends) - 1)] for items in (epoch.stable, epoch.reused))
    return Changes(
        spec,
        loose_thinking=epoch.loose_thinking,
        prefix_messages=prefix_messages,
        stable_messages=stable,
        reused_messages=reused,
        first_request=view.length == epoch.began,
        gaps=frozenset(gaps),
    )
