"""From a view to the bytes that go upstream, counted as rendered."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from memex.dialects.base import Changes, Outbound, Usage
from memex.engine import memory_tools
from memex.engine.turn import Call, Turn
from memex.policies import tokens
from memex.policies.materializer import Note, layout
from memex.policies.messages import Entry
from memex.policies.views import Splice

_LEAST_CUT_TOKENS = 2048
_FULL = 0.75


@dataclass(frozen=True)
class Rendered:
    """A view's messages in the call's dialect."""

    call: Call
    turn: Turn
    messages: list[bytes]
    tokens: int
    prefix_messages: int
    sent_messages: int

    def outbound(self, rounds: Sequence[bytes] = (), *, last_round: bool = False, tools: bool = True) -> Outbound:
        """The request, with any hidden rounds so far behind the view. Without `tools`, ours are no longer offered."""
        call, view = self.call, self.turn.plan.view
        if view.untouched and not rounds:
            return Outbound(call.request.as_it_came)
        changes = Changes(
            call.profile,
            memory_tools.definitions(view.epoch.tool_names if tools else (), view.epoch.tools_edition),
            last_round and tools,
            view.epoch.loose_thinking and not call.model_limits.refuses_binding,
            self.prefix_messages,
            self.sent_messages,
        )
        return call.dialect.render(call.request, [*self.messages, *rounds], changes)

    def cut_to(self, usage: Usage) -> int | None:
        """The window to which the server has cut this request in silence, as Ollama does. Only its usage shows that.

        Servers count tools, images and old reasoning in their own ways, so the report is held against plain text alone.
        One that counts only what its cache lacked reports few tokens too, but then about as many as were new.
        """
        reported, previous = usage.prompt_tokens, self.turn.context.previous
        window = 1 << max(reported - 1, 0).bit_length()
        if usage.cached_tokens or window < _LEAST_CUT_TOKENS or not _FULL * window <= reported < _FULL * self.tokens:
            return None
        if previous and not self.turn.starts_epoch and reported < 2 * (self.tokens - previous.tokens):
            return None
        return window if window < _FULL * self._plain_tokens else None

    @cached_property
    def _plain_tokens(self) -> int:
        return sum(tokens.count(self.call.dialect.read(raw).searchable) for raw in self.messages)

    @property
    def over(self) -> str | None:
        """Why the request passes the window, if it does."""
        budget, view = self.turn.context.budget, self.turn.plan.view
        return view.shortfall or ("rendered request" if self.tokens > budget.window_tokens / budget.ratio else None)


def render(call: Call, turn: Turn) -> Rendered:
    """Messages that the view leaves alone keep the client's bytes."""
    view, budget, dialect, branch = turn.plan.view, turn.context.budget, call.dialect, turn.match.branch
    if view.untouched:
        return Rendered(call, turn, list(call.request.messages), turn.history_tokens, 0, 0)
    sent = 0 if turn.starts_epoch or turn.context.previous is None else turn.context.previous.length
    total = budget.preamble_tokens + memory_tools.size(view.epoch.tool_names, view.epoch.tools_edition)
    messages: list[bytes] = []
    known, used = branch.rendered, dict[object, tuple[bytes, int]]()
    prefix_messages = sent_messages = 0
    for item in layout(turn.match.history, view):
        entry = item[0] if isinstance(item, tuple) else item
        if isinstance(item, Entry):
            messages.append(item.message.raw)
            total += tokens.size(item, call.profile)
        elif isinstance(item, Splice):
            messages += item.raws
            total += item.tokens
        else:
            key = (item, call.profile.wants_reasoning) if isinstance(item, Note) else (item[0].message.raw, item[1])
            if (made := known.get(key)) is None:
                if isinstance(item, Note):
                    raw = dialect.note(item.role, item.text, call.profile)
                else:
                    raw = dialect.edit(item[0].message.raw, item[1])
                made = raw, tokens.measure(dialect.read(raw), call.profile)
            used[key] = made
            messages.append(made[0])
            total += made[1]
        if isinstance(entry, Entry):
            prefix_messages = len(messages) if entry.position < view.epoch.cut else prefix_messages
            sent_messages = len(messages) if entry.position < sent else sent_messages
    branch.rendered = used
    return Rendered(call, turn, messages, total, prefix_messages, sent_messages)
