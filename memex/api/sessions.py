"""Adding to a session, and planning its view."""

import secrets
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cachetools import LRUCache

from memex.api import requests
from memex.api.backend import Backend
from memex.api.requests import CHAT
from memex.config.model_specs import resolve_spec
from memex.config.schema import Policy
from memex.dialects import wire
from memex.dialects.base import Dialect, Outbound, Request
from memex.engine import egress
from memex.engine.planner import pool_of
from memex.engine.rendering import Rendered
from memex.engine.turn import Call, Caller
from memex.errors import BadInput, NotFound
from memex.store.log.events import Event
from memex.store.tree.matching import Match

ANY_MODEL = "memex"
_RECENT_SESSIONS = 16


class Sessions:
    """One tenant's sessions. Thread-safe."""

    def __init__(self, backend: Backend, tenant: str) -> None:
        self._backend, self._tenant = backend, tenant
        self.policy = backend.config.tenants[tenant].policy
        self._lock = threading.Lock()
        """Held from reading a stored history until it is saved again, so that a concurrent `add` is not lost."""
        self._recent = LRUCache[tuple[str, str | None], tuple[Call, Event | None]](_RECENT_SESSIONS)
        """Each recent session's last request and head event, so that an `add` need not reload the history."""

    def add(self, session: str, user: str | None, workspace: str | None, messages: Sequence[bytes]) -> None:
        engine, more = self._backend.engine(), requests.request_of(CHAT, messages, {}, user or "")
        with self._lock:
            call, head = self._recent.get((session, user), (None, None))
            if not (call and head and workspace in (None, call.workspace) and engine.archive.is_newest(head)):
                fields = {"model": wire.dumps(ANY_MODEL)}
                try:
                    call = self._stored(session, user, workspace, fields, self.policy)
                except NotFound:
                    empty = replace(more, model=ANY_MODEL, messages=[])
                    call = self._call(CHAT, empty, Caller(session), workspace, self.policy)
            call = replace(call, time=time.time(), request=requests.extended(call.request, more))
            if not call.request.messages:
                raise BadInput("A session needs a message beside its system prompt.", param="messages")
            match = engine.planner.match(call)
            match.save().result()
            self._remember(session, user, call, match)
        engine.memory.index.observe(pool_of(call, match), paged=False)

    def view_of_stored(
        self, session: str, user: str | None, workspace: str | None, fields: Mapping[str, bytes], policy: Policy
    ) -> Rendered:
        """The view of what has been added to a session."""
        with self._lock:
            call = self._stored(session, user, workspace, fields, policy)
            rendered = self._backend.engine().view(call)
            self._remember(session, user, replace(call, policy=self.policy), rendered.turn.match)
        return rendered

    def view(self, session: str, workspace: str | None, dialect: Dialect, request: Request, policy: Policy) -> Rendered:
        """Archive a whole history, as the proxy does, and plan its view."""
        if not request.messages:
            raise BadInput("A session needs a message beside its system prompt.", param="messages")
        return self._backend.engine().view(self._call(dialect, request, Caller(session), workspace, policy))

    def outbound(self, rendered: Rendered) -> Outbound:
        """Turn a view into a request. As in the proxy, text that its end user has had deleted is screened out."""
        call, outbound = rendered.call, rendered.outbound()
        if screen := self._backend.engine().archive.deletions.screen(self._tenant, call.request.user):
            return replace(
                outbound, body=egress.screened(screen, call.dialect.route, outbound.body, call.caller.session)
            )
        return outbound

    def drop_cache(self) -> None:
        """Forget the cached sessions. Call it after a deletion, since the cache holds messages' text."""
        with self._lock:
            self._recent.clear()

    def _remember(self, session: str, user: str | None, call: Call, match: Match) -> None:
        self._recent[session, user] = (
            replace(call, request=replace(call.request, body=b"", fields={})),
            match.branch.head,
        )

    def _stored(
        self, session: str, user: str | None, workspace: str | None, fields: Mapping[str, bytes], policy: Policy
    ) -> Call:
        """The request that a client would send for the session as it stands. Raises `NotFound`."""
        old = self._backend.engine().archive.transcript(self._tenant, session, user)
        info = old.session
        if info.dialect != CHAT.name:
            raise BadInput(
                f"Session {session!r} is in the {info.dialect} format, and messages are added in Chat Completions "
                f"only. Give `window` its whole history instead, with api={info.dialect!r}."
            )
        request = requests.request_of(CHAT, [*old.system, *old.messages, *old.reply], fields, info.user)
        return self._call(CHAT, request, Caller(info.name or info.id, info.agent), workspace or info.workspace, policy)

    def _call(self, dialect: Dialect, request: Request, caller: Caller, workspace: str | None, policy: Policy) -> Call:
        config = self._backend.config
        spec = resolve_spec(request.model, config.models)
        return Call(
            id=secrets.token_hex(12),
            time=time.time(),
            config=config,
            tenant=self._tenant,
            policy=policy,
            dialect=dialect,
            request=request,
            caller=caller,
            workspace=workspace or policy.workspace,
            spec=spec.with_long_cache() if request.asks_long_cache else spec,
        )
