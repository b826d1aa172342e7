"""The input that the pager gives to recall, and the output that it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Situation:
    """A snapshot of one request, as far as recall needs it."""

    query: str
    """The newest user text."""
    recent: tuple[tuple[str, str], ...] = ()
    """Role and text of the few messages before it, or inside an agent run of the last few; oldest first."""
    task: str = ""
    in_view: frozenset[str] = frozenset()
    """Ids of the pages that the view holds whole."""
    shown: tuple[str, ...] = ()
    """Archived text that the view already quotes: the catalog and this epoch's earlier recall."""
    replaced: frozenset[str] = frozenset()
    """Lines that the agent's edits have taken out of files. Quoting one would show text that is no longer there."""
    budget_tokens: int = 0
    """The most that the rendered block may take, labels and delimiters included."""
    overview_tokens: int = 0
    """The larger budget that applies to a question about the whole conversation."""
    spent_tokens: int = 0
    """What recall has already added in this epoch."""
    window_tokens: int = 0
    epoch_start: bool = False
    """Whether this request starts an epoch, so that its prompt is uncached anyway."""
    steps_since: int = 0
    """How many messages follow the newest user message. It is above zero inside an agent's run."""
    now: float = 0.0
    search_tool: str = ""
    """The name under which the model is offered `memory_search`, if it is."""


@dataclass(frozen=True, slots=True)
class Recall:
    """A block of archived text to append to the newest user message."""

    text: str = ""
    tokens: int = 0
    scores: Mapping[str, float] = field(default_factory=dict)
    """Confidence from 0 to 1 for each page quoted."""
    omitted: Mapping[str, float] = field(default_factory=dict)
    """The confidence of the best candidates that were not quoted."""
    degraded: str | None = None
    """What is broken, if the index or the encoder is."""
