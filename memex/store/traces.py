"""Traces: what was done with each request, and what that cost. They hold numbers and ids, and no text.

These structs are a stored format: add fields with defaults, and rename none.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import msgspec

from memex.errors import NotFound
from memex.store.archive import Archive
from memex.store.log.event_log import EventLog
from memex.store.log.events import Event, Kind

SCAN_ROWS = 2000
OwnAction = Literal["keep_alive", "warm_up"]
"""Why Memex sends a request itself: to keep a view in the provider's cache, or to put the next one there early."""
_TRACES = f"kind = '{Kind.TRACE}'"


class Lane(msgspec.Struct, frozen=True, omit_defaults=True):
    """One policy's view of a request. The stored plan says which pages it holds."""

    plan: str
    tokens: int
    window_tokens: int
    selector: str
    config_version: str
    prefix: str
    epoch: int
    cost: float
    """Modelled, without hidden rounds."""
    paged: bool = False
    break_reason: str | None = None
    over: str | None = None
    recall_tokens: int = 0
    scores: dict[str, float] = {}
    """The pages that this request recalled."""
    omitted_scores: dict[str, float] = {}
    """The best candidates that it did not."""
    touch_tokens: int = 0
    """What this request's step paged in."""
    blind_steps: int | None = None
    """1 if the model's real step used text that this view lacks. None unless the model saw the whole history."""
    blind_edits: int | None = None
    """The same for the lines that the step's edits replace. None if it made no edit."""
    by_price: bool = False
    """Whether the policy had no window of its own, so that `window_tokens` is what the model takes."""
    eviction_cost: int | None = None
    """If this request evicts: what that adds to its cost, in fresh input tokens. Negative if it saves at once."""
    payback_requests: int | None = None
    """After how many more requests that eviction should have paid for itself. None if it never does."""


class Overlap(msgspec.Struct, frozen=True):
    """Counts of the pages that the two views hold or quote."""

    both: int
    only_served: int
    only_shadow: int


class Reported(msgspec.Struct, frozen=True, omit_defaults=True):
    """The upstream's own figures, over all rounds. `prompt_tokens` includes those read from or written to its cache."""

    prompt_tokens: int
    cached_tokens: int | None = None
    cache_write_tokens: int = 0
    output_tokens: int = 0


class Prices(msgspec.Struct, frozen=True, omit_defaults=True):
    """What turns o200k tokens into a cost."""

    token_ratio: float = 1.0
    cache_read: float = 0.1
    cache_write: float = 1.0
    cache_min_tokens: int = 0
    cache_block_tokens: int = 1
    usd_per_mtok: float | None = None
    output: float = 5.0
    """The price of an output token, in fresh input tokens."""
    long_context_tokens: int | None = None
    long_context_input: float = 1.0
    long_context_output: float = 1.0
    """The factors on the prices of a request whose prompt is longer than `long_context_tokens`."""
    long_cache_write: float | None = None
    """The price of the tokens that the upstream reports as written for the long life."""


class Ledger(msgspec.Struct, frozen=True, omit_defaults=True):
    """Input costs, in fresh input tokens, from which `traces/lines.py` works out the whole bill.

    Sizes are o200k unless they say otherwise.
    """

    history_tokens: int
    view_tokens: int
    """What went upstream in the first round."""
    cost: float
    basis: Literal["measured", "modelled", "unbilled"]
    """Whether `cost` rests on the upstream's count of cached tokens."""
    direct_cost: float
    """`cost` itself where the request went as it came; else `warm_direct_cost`."""
    warm_direct_cost: float
    """Modelled: the whole history, with all but its new messages cached unless the cache has expired."""
    modelled_prompt_tokens: int
    modelled_cached_tokens: int
    """In the model's tokens, to set beside `reported`."""
    prices: Prices
    reported: Reported | None = None
    hidden_rounds: int = 0
    hidden_output_tokens: int = 0
    """The part of the reported output that `cost` includes."""
    fixed_tokens: int = 0
    """The system prompt and the client's tools."""
    task_tokens: int = 0
    newest_tokens: int = 0
    """The first page and the last, which every view keeps."""
    user_turn: bool = False
    """Whether the last message is the user's, and not a tool's result."""
    new_tokens: int = 0
    """The part of the history that the provider had not seen."""
    direct_fits: bool = True
    """False where the model would have refused the whole history."""
    capacity_tokens: int | None = None
    """The largest prompt that the model takes, in its own tokens, where that is known."""
    cache_expired: bool = False
    """Whether the session was idle for so long that the cache was lost, as it would have been going direct."""
    reach_tokens: int | None = None
    """How far back in the history the oldest text lies that the step used. None unless the model saw all of it."""
    counted_output_tokens: int = 0
    """The reply's size in the model's tokens, as Memex counted it, where the upstream reported none."""
    client_window_tokens: int | None = None
    """The window by which the client would compact going direct, in the model's tokens: its setting, or the model's."""
    direct_uncached: bool = False
    """Whether usage has shown that the upstream caches none of the messages in this client's own requests."""
    preamble_cached: bool = False
    """Whether a direct request would have found the system prompt and tools cached, whatever became of the rest."""
    growth_ratio: float | None = None
    """The model's tokens for each o200k token that this session has added, where usage has shown that.

    Unlike `prices.token_ratio` it leaves out what the upstream adds to or omits from every prompt, so it does not
    change with the size of the view.
    """


class Trace(msgspec.Struct, frozen=True, omit_defaults=True):
    model: str
    dialect: str
    mode: str
    action: str
    status: int
    tokenizer: str
    ledger: Ledger
    plan_ms: float
    first_byte_ms: float
    total_ms: float
    served: Lane | None = None
    """The policy in force. In mode `shadow`, what it would have served."""
    shadow: Lane | None = None
    overlap: Overlap | None = None
    degraded: tuple[str, ...] = ()
    unplanned: str | None = None
    """Why a view that was to be planned off the request path is missing."""
    error: str | None = None
    found: tuple[str, ...] = ()
    opened: tuple[str, ...] = ()
    read: Literal["new", "again", "evicted"] | None = None
    """What the newest results hold: new text, text that the model still had in view, or text that had left."""
    after_eviction: bool = False
    """Whether the step that asked for them was made on a view that had lost something."""
    trial: bool = False
    """Whether `active_share` chose its mode."""
    traceparent: str | None = None
    caller_request_id: str | None = None
    run: str | None = None
    """The id of the `memex run` whose client sent it."""

    @property
    def is_own(self) -> bool:
        """Whether Memex sent this request of its own accord, so that no client did."""
        return self.action in get_args(OwnAction)


@dataclass(frozen=True, slots=True)
class Record:
    """A trace, and where its request stands in the archive. `tree`, `session` and `node` are empty if nowhere."""

    id: str
    tenant: str
    time: float
    tree: str
    session: str
    node: str
    trace: Trace
    seq: int = 0


@dataclass(frozen=True, slots=True)
class Selection:
    """Which traces or labels to read."""

    tenants: Sequence[str]
    since: float | None = None
    until: float | None = None
    sessions: Sequence[str] | None = None
    model: str | None = None
    run: str | None = None

    def condition(self) -> tuple[str, list[object]]:
        """SQL and its values, for all but `model` and `run`, which are no columns."""
        tests, params = [], list[object]()
        for column, names in (("tenant", self.tenants), ("session", self.sessions)):
            if names is not None:
                tests.append(f"{column} IN ({', '.join('?' * len(names)) or 'NULL'})")
                params += names
        for test, time in (("time >= ?", self.since), ("time < ?", self.until)):
            if time is not None:
                tests.append(test)
                params.append(time)
        return " AND ".join(tests), params


_DECODER = msgspec.json.Decoder(Trace)


def save(archive: Archive, record: Record) -> None:
    """Hand a trace to the writer, unless its session has been forgotten."""
    place, body = (record.tree, record.session, record.node), msgspec.json.encode(record.trace)
    event = Event(Kind.TRACE, record.id, record.tenant, *place, time=record.time, body=body)
    if record.tree:
        archive.attach(event)
    else:
        archive.log.append_soon([event])


def as_it_stood(log: EventLog, record: Record) -> list[Event]:
    """The heads, system prompts, notes and spellings that a request's session had by then, oldest first."""
    kinds = f"kind IN ('{Kind.PREAMBLE}', '{Kind.SPELLING}', '{Kind.NOTES}', '{Kind.HEAD}')"
    where = f"tree = ? AND tenant = ? AND session = ? AND time <= ? AND {kinds}"
    return log.select(where, [record.tree, record.tenant, record.session, record.time])


def answer(archive: Archive, record: Record) -> tuple[list[bytes], list[bytes]]:
    """The messages of a request's hidden rounds, and those of its reply."""
    where = f"tree = ? AND kind IN ('{Kind.REPLY}', '{Kind.ROUNDS}') AND parent = ? AND session = ? AND time >= ?"
    # Rounds are stored right behind their reply.
    events = archive.log.select(where, [record.tree, record.node, record.session, record.time], limit=2)
    first = {event.kind: event for event in reversed(events) if record.trace.status == 200}
    return archive.parts(first.get(Kind.ROUNDS)), archive.parts(first.get(Kind.REPLY))


def find(log: EventLog, tenant: str, request_id: str) -> Record:
    """The trace of one request. Raises `NotFound`."""
    for record in _read(log, "tenant = ? AND key = ?", [tenant, request_id]) if request_id.isprintable() else ():
        return record
    raise NotFound(f"There is no trace of request {request_id!r}.")


def scan(log: EventLog, wanted: Selection, *, newest_first: bool = False, past: int | None = None) -> Iterator[Record]:
    """Traces in the order in which their requests ended, a batch at a time. `past` is the last `seq` already seen."""
    records = _read(log, *wanted.condition(), newest_first=newest_first, past=past)
    return (one for one in records if wanted.model in (None, one.trace.model) and wanted.run in (None, one.trace.run))


def period(log: EventLog, wanted: Selection) -> tuple[float, float] | None:
    """The times of the first and the last of these traces, of whichever model."""
    log.flush()
    where, params = wanted.condition()
    ((first, last),) = log.database.query(
        f"SELECT min(time), max(time) FROM events WHERE {_TRACES} AND {where}", params
    )
    return None if first is None else (first, last)


def prune(log: EventLog, tenant: str, before: float) -> None:
    """Delete a tenant's traces of requests that came before this time."""
    while old := log.select(f"{_TRACES} AND tenant = ? AND time < ?", [tenant, before], limit=SCAN_ROWS):
        log.delete(old)


def oldest(log: EventLog) -> dict[str, float]:
    """The time of each tenant's first trace."""
    return dict(log.survey(f"SELECT tenant, min(time) FROM events WHERE {_TRACES} GROUP BY tenant"))


def _read(
    log: EventLog, where: str, params: Sequence[object], *, newest_first: bool = False, past: int | None = None
) -> Iterator[Record]:
    log.flush()
    beyond, order, seq = ("<", "DESC", past or 1 << 62) if newest_first else (">", "ASC", past or 0)
    sql = (
        f"SELECT seq, meta, key, tenant, time, tree, session, parent, frame, blobs, body FROM events WHERE {_TRACES} "
        f"AND {where} AND seq {beyond} ? ORDER BY seq {order} LIMIT {SCAN_ROWS}"
    )
    while rows := log.database.query(sql, [*params, seq]):
        bodies = log.reader.assemble([(row[0], *row[-3:]) for row in rows])
        for seq, meta, key, tenant, time, tree, session, node, *_ in rows:
            try:  # Format 1 kept a trace in `meta`, which the cold tier does not compress.
                trace = _DECODER.decode(bodies[seq] or meta)
            except msgspec.DecodeError:  # It is damaged, which `verify` reports.
                continue
            yield Record(key, tenant, time, tree, session, node, trace, seq)
        if len(rows) < SCAN_ROWS:
            return
