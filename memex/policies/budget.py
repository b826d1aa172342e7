"""How large a view, and each thing that is added to it, may be.

Sizes are in o200k tokens, which is how Memex counts. Only `window_tokens` and `capacity_tokens` are in the model's own
tokens.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from memex.config.model_specs import ModelSpec
from memex.config.schema import Policy
from memex.policies import tokens, tuning
from memex.policies.messages import Entry
from memex.policies.views import Edit

if TYPE_CHECKING:
    from memex.policies.keep.score import Scorer

# Chat templates add a little that no count of the messages shows.
_MARGIN = 0.985
_ROUNDS_SHARE = 0.08
_ROUNDS_TOKENS = (400, 6000)
_OVERVIEW_PARTS = 6
_MEMORY_TOOLS = 2
_FILTERS_WINDOW_TOKENS = 8000
_RESULT_TOKENS = (48, 4000)
RESULT_FRAME_TOKENS = 40
NEXT_ROUND_TOKENS = 250
"""With less room than this, the model's next round has to be its answer."""
_MAX_CALLS = 8


def window_of(policy: Policy, capacity: int | None, *, side_call: bool = False) -> int:
    """The window for a request: the policy's, capped by the model's `capacity`, or that capacity if none is set.

    A side call, such as a request for a chat's title, quotes the whole chat in one message. It is sent as it is for as
    long as the model can take it.
    """
    window = policy.window_tokens or capacity or tuning.UNKNOWN_CAPACITY_TOKENS
    return capacity if side_call and capacity else min(window, capacity or window)


def offers_tools(policy: Policy, spec: ModelSpec, client_tools: int) -> bool:
    """Whether the memory tools may be added to a request that has `client_tools` tools of its own."""
    return policy.tools and spec.tools and client_tools + _MEMORY_TOOLS <= spec.max_tools


def tools_edition(window_tokens: int) -> int:
    """Which edition of the memory tools a new epoch offers. Edition 2 adds filters, and needs a larger window."""
    return 2 if window_tokens >= _FILTERS_WINDOW_TOKENS else 1


def result_budgets(room_tokens: int, calls: int, *, last_round: bool) -> list[int]:
    """The token budget for the result of each memory-tool call in one round. A call with 0 gets no result.

    Something is left for one more round, since a search is usually followed by an open.
    """
    (least, most), room = _RESULT_TOKENS, room_tokens - RESULT_FRAME_TOKENS * calls
    share = min(most, (room if last_round else room * 3 // 5) // min(calls, _MAX_CALLS))
    return [share if share >= least and at < _MAX_CALLS else 0 for at in range(calls)]


@dataclass(frozen=True, slots=True)
class Budget:
    """The room that one request has, and what may be added to it."""

    policy: Policy
    spec: ModelSpec
    window_tokens: int
    """The policy's window, capped by what the model takes."""
    ratio: float
    """The model's tokens per o200k token."""
    preamble_tokens: int
    """The system prompt and the client's tools."""
    tool_names: tuple[str, ...] = ()
    """Names for the memory tools; empty where this request cannot take them."""
    tool_tokens: int = 0
    scorer: "Scorer | None" = None
    """A scorer for the text of files, to use in place of the shipped keep score."""
    max_bytes: int | None = None
    """The largest body that the upstream takes."""
    by_price: bool = False
    """Whether to evict whenever that pays, and not only when the window is full."""
    capacity_tokens: int | None = None
    """The largest prompt that the model takes, in its own tokens, where that is known."""
    spare_tokens: int | None = None
    """How many tokens from before a client's own compaction may be brought back without raising the bill.

    None means that the bill sets no limit.
    """

    @property
    def limit(self) -> int:
        """The window in o200k tokens. No rendered request may be larger."""
        return int(self.window_tokens * _MARGIN / self.ratio)

    @property
    def nominal_window(self) -> int:
        """The window size from which the budgets of recall and touches are derived.

        It is capped, because shares of a large model's whole window would be far too generous.
        """
        return min(self.window_tokens, self.policy.window_tokens or tuning.NOMINAL_WINDOW_TOKENS)

    @property
    def nominal_limit(self) -> int:
        """`nominal_window` in o200k tokens."""
        return int(self.nominal_window * _MARGIN / self.ratio)

    @property
    def thread_tokens(self) -> int:
        """The room for what every view must hold: the task, the instructions and the plan.

        If the preamble is large, this room reaches past a configured window, up to what the model takes.
        """
        most = int((self.capacity_tokens or self.window_tokens) * _MARGIN / self.ratio) - self.preamble_tokens
        return max(self.limit - self.preamble_tokens, min(most, int(self.limit * tuning.THREAD_SHARE)))

    def high_water(self, with_tools: bool) -> int:
        """The size at which a view is evicted. With memory tools, part of the window stays free for their results."""
        least, most = _ROUNDS_TOKENS
        reserve = min(max(int((self.limit - self.preamble_tokens) * _ROUNDS_SHARE), least), most, self.limit // 4)
        return self.limit - reserve if with_tools else self.limit

    @property
    def recall_tokens(self) -> int:
        """The most that recall may add to one message."""
        recall, most = self.policy.recall, self.limit * 3 // 5
        return 0 if recall.selector in ("none", "rule") else min(recall.budget_for(self.nominal_window), most)

    @property
    def overview_tokens(self) -> int:
        """The most that recall may add for a question about the whole conversation.

        It is larger than `recall_tokens`, unless the user has set the recall budget.
        """
        usual = self.recall_tokens
        if self.policy.recall.budget_tokens is not None:
            return usual
        return max(usual, min(self.nominal_limit // _OVERVIEW_PARTS, 3 * usual))

    @property
    def longer_tail_tokens(self) -> int:
        """What the selector `rule` adds to the tail, in place of recall."""
        return self.policy.recall.budget_for() if self.policy.recall.selector == "rule" else 0

    @property
    def touch_tokens(self) -> int:
        """The most that one step may page in."""
        return min(self.policy.keep.touch_tokens, int(self.thread_tokens * tuning.TOUCH_SHARE))

    def size(self, entry: Entry, edit: Edit | None = None) -> int:
        """The tokens that a message takes in a view, after `edit`.

        If the upstream limits a body's bytes, a message that uses a larger share of the bytes than of the tokens, such
        as an image, is counted by that share.
        """
        if edit and (edit.takes_out or edit.strip_thinking):
            return tokens.measure(edit.apply(entry.message), self.spec)
        size = tokens.size(entry, self.spec)
        if self.max_bytes:
            size = max(size, len(entry.message.raw) * self.limit // self.max_bytes)
        return size + tokens.count(edit.append) + 2 if edit and edit.append else size
