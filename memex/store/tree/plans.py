"""Views and replies in the tree. A plan stores only what it adds to an earlier one of its epoch."""

import logging
import secrets
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from typing import TypeVar

import msgspec

from memex.errors import ArchiveDamaged
from memex.policies.messages import Entry, Message, reply_key
from memex.policies.views import Reason, Setup, Splice, View
from memex.store.archive import Archive
from memex.store.log.events import Event, Kind, derive_key, sizes, split_parts
from memex.store.tree.matching import Match
from memex.store.tree.tree import Tree

logger = logging.getLogger(__name__)
K = TypeVar("K")
V = TypeVar("V")

SERVED = "served"
"""The lane of the policy in force. A shadow policy plans in a lane of its own."""
_SPARE_VIEWS = 8
_REPLY_MESSAGES = 512


@dataclass(frozen=True, slots=True)
class Plan:
    """A view, and the event that holds it."""

    event: Event
    view: View

    @property
    def withdrawn(self) -> Reason | None:
        """Why no view may extend it, if none may."""
        if "withdrawn" not in self.event.meta:
            return None
        return Reason.FORGOTTEN if "forgotten" in self.event.meta else Reason.ARCHIVE_FAILED


@dataclass(frozen=True, slots=True)
class Previous:
    """Where a conversation stood after its last request."""

    plan: Plan | None = None
    splice: Splice | None = None
    """The memory-tool rounds behind the reply, if the history goes on with that very reply."""
    quotes: tuple[str, ...] = ()
    """The pages that those rounds quote."""


@dataclass(frozen=True, slots=True)
class Committed:
    """The plan that counts for a request: its own, or that of a request for the same step which came first."""

    plan: Plan
    saved: Future[None]
    durable: bool
    """Whether the view may be sent before `saved` is done."""


def previous(match: Match, lane: str, setup: Setup) -> Previous:
    """The last plan on the history's path, and what the upstream said to it behind the client's back."""
    with match.tree.lock:
        plan = _latest(match, lane, setup)
        return _with_rounds(match, plan) if plan and match.tree.rounds else Previous(plan)


def commit(match: Match, lane: str, view: View, before: Plan | None, now: float, quotes: Sequence[str]) -> Committed:
    """Start to save a view that was planned on `before`. `quotes` names the pages whose text it copies."""
    tree, setup = match.tree, view.epoch.setup
    with tree.lock:
        # Of two requests for the same step, the one that got here first decides for both.
        plan = _latest(match, lane, setup)
        raced = plan and plan.event is not (before and before.event)
        if not (plan and raced and (plan.view.length, plan.view.epoch.setup) == (view.length, setup)):
            plan = _record(match, lane, view, before, now, quotes)
        return Committed(plan, tree.commit(), _durable(tree, plan.event))


def withdraw(match: Match, plan: Plan) -> Plan | None:
    """Give up a plan that could not be saved in time, so that no view extends it. Returns the last saved one."""
    with match.tree.lock:
        plan.event.meta = {**plan.event.meta, "withdrawn": True}
        return _latest(match, SERVED, plan.view.epoch.setup, saved_only=True)


def void_if_forgotten(match: Match, plan: Plan, since: float) -> float | None:
    """Call after `commit`. A deletion since that time voids a plan that quotes deleted text, or is not saved yet.

    Returns the time to give for another plan, or None if none is needed: this one stands, or its session is gone.
    """
    tree = match.tree
    if tree.home is None:  # A private copy saves nothing in any case.
        return None
    late = tree.home.copies.withdraw_late(tree.tenant, plan.event.quotes, since)
    if not (late or (tree.forgotten and not plan.event.seq)):
        return None
    with match.current() as current:
        return None if current is None else late or since


def _latest(match: Match, lane: str, setup: Setup, *, saved_only: bool = False) -> Plan | None:
    """The plan of the last request on this path; of several for one message, the one for this setup."""
    tree, wanted = match.tree, _setup_key(setup)
    for entry in reversed(match.history.entries):
        events = tree.plans_at.get((entry.id, lane))
        events = [event for event in events if _durable(tree, event)] if events and saved_only else events
        if events:
            event = next((event for event in reversed(events) if event.meta["setup"] == wanted), events[-1])
            try:
                return Plan(event, _view(tree, event))
            except ArchiveDamaged as error:
                # Plans can be made again. The cost is one break of the prefix.
                logger.error("a stored view is damaged", extra={"cause": str(error)})
                return None
    return None


def stored(
    archive: Archive, tenant: str, tree_id: str, node: str, keys: Mapping[str, str]
) -> tuple[list[Entry], dict[str, View]]:
    """The history up to a node, and by lane the view of each plan in `keys` that is neither emptied nor damaged."""
    with archive.trees.open(tenant, tree_id) as tree:
        if node not in tree.nodes:
            return [], {}
        views = {}
        for lane, key in keys.items():
            if (event := tree.plans.get(key)) and ("forgotten" not in event.meta or "redacted" in event.meta):
                with suppress(ArchiveDamaged):
                    views[lane] = _view(tree, event)
        return tree.read(tree.nodes[node].path()), views


def _durable(tree: Tree, event: Event) -> bool:
    """Whether all that the plan's view leaves out or adds is saved. Plain new messages need not be."""
    base = event if event.meta["adds"] else tree.plans.get(event.meta["base"])
    return (base is None or bool(base.seq)) and "withdrawn" not in event.meta


def _record(match: Match, lane: str, view: View, previous: Plan | None, now: float, quotes: Sequence[str] = ()) -> Plan:
    """Add a view to the tree, unless it is the previous one."""
    if previous and view is previous.view:
        return previous
    tree, node = match.tree, match.history.entries[-1].id
    delta, base = view, ""
    if previous and view.epoch is previous.view.epoch:
        old = previous.view
        edits, splices = _added(view.edits, old.edits), _added(view.splices, old.splices)
        delta = replace(view, edits=edits, splices=splices, recalled=_added(view.recalled, old.recalled))
        base = previous.event.key if previous.event.meta["adds"] else previous.event.meta["base"]
        adds = bool(edits or splices)
    else:
        adds = not view.untouched
    # The same key wherever the same step is planned, so that of two racing plans the first one saved counts.
    key = derive_key("plan", node, lane, len(tree.plans_at.get((node, lane), ())))
    event = Event(
        Kind.PLAN,
        key,
        tree.tenant,
        parent=node,
        position=view.length,
        role=lane,
        tokens=view.tokens,
        time=now,
        meta={"base": base, "adds": adds, "setup": _setup_key(view.epoch.setup)},
        quotes=(*delta.recalled, *quotes),
        body=msgspec.json.encode(delta),
    )
    _cache(tree, tree.add(event), view)
    return Plan(event, view)


def record_reply(
    match: Match,
    plan: Plan | None,
    echo: Sequence[Message],
    now: float,
    rounds: Splice | None = None,
    quotes: Sequence[str] = (),
) -> None:
    """Add a finished reply, and the hidden rounds that led to it, and save them soon."""
    tree, node = match.tree, match.history.entries[-1].id
    meta = {"plan": plan.event.key if plan else "", "reply": reply_key(echo), "digest": echo[0].content_hash.hex()}

    def event(kind: Kind, raws: Sequence[bytes], tokens: int, quoted: Sequence[str]) -> Event:
        key = ((match.scope.reply_prefix(echo) or "") + secrets.token_hex(16))[:32]
        made = Event(kind, key, tree.tenant, parent=node, time=now, body=b"".join(raws))
        made.session, made.meta = match.branch.id, {**meta, "sizes": sizes(raws)}
        made.tokens, made.quotes = tokens, tuple(quoted)
        return made

    def events() -> list[Event]:
        reply = event(Kind.REPLY, [message.raw for message in echo], 0, ())
        return [reply, event(Kind.ROUNDS, rounds.raws, rounds.tokens, quotes)] if rounds else [reply]

    match.add_answer(events, echo)
    if rounds and tree.home:
        tree.home.copies.withdraw_late(tree.tenant, quotes, match.began)


def _with_rounds(match: Match, plan: Plan) -> Previous:
    after = match.history.entries[plan.view.length : plan.view.length + _REPLY_MESSAGES]
    echo = list(takewhile(lambda message: message.role == "assistant", (entry.message for entry in after)))
    event = match.tree.rounds.get((plan.event.key, reply_key(echo))) if echo else None
    if event is None:
        return Previous(plan)
    raws = split_parts(event, match.tree.log.bodies([event])[0])
    return Previous(plan, Splice(len(echo), tuple(raws), event.tokens), event.quotes)


@lru_cache(maxsize=1024)
def _setup_key(setup: Setup) -> str:
    return derive_key(setup.model, setup.system, setup.tools, setup.mode, *filter(None, [setup.pins]))[:16]


def _added(new: Mapping[K, V], old: Mapping[K, V]) -> dict[K, V]:
    return {} if new is old else {key: value for key, value in new.items() if old.get(key) != value}


def _chain(tree: Tree, event: Event) -> list[Event]:
    """The plans that this one builds on, oldest first, and then itself."""
    chain = [event]
    while base := chain[-1].meta["base"]:
        if base not in tree.plans:
            raise ArchiveDamaged(f"The plan record {chain[-1].seq} builds on one that is missing.")
        chain.append(tree.plans[base])
    return chain[::-1]


def _view(tree: Tree, event: Event) -> View:
    if event.key in tree.views:
        return _cache(tree, event, tree.views[event.key])
    deltas = [msgspec.json.decode(body, type=View) for body in tree.log.bodies(_chain(tree, event))]
    view = replace(
        deltas[-1],
        edits={key: value for delta in deltas for key, value in delta.edits.items()},
        splices={key: value for delta in deltas for key, value in delta.splices.items()},
        recalled={key: value for delta in deltas for key, value in delta.recalled.items()},
    )
    return _cache(tree, event, view)


def _cache(tree: Tree, event: Event, view: View) -> View:
    tree.views[event.key] = view
    tree.views.move_to_end(event.key)
    if len(tree.views) > _SPARE_VIEWS + 2 * len(tree.branches):
        tree.views.popitem(last=False)
    return view
