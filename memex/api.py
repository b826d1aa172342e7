"""Memex as a library: the proxy's archive, search and pager, with no server."""

import os
import secrets
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from cachetools import LRUCache

from memex.config.loader import build_config, load_config
from memex.config.profiles import LEAST_WINDOW_TOKENS, resolve_profile
from memex.config.schema import DEFAULT_TENANT, Policy
from memex.dialects import DIALECTS, wire
from memex.engine.engine import Engine
from memex.engine.planner import pool_of
from memex.engine.turn import Call, Caller
from memex.errors import ArchiveError, BadInput, ConfigError, NotFound
from memex.policies.recall.tools import Hit
from memex.policies.text.triples import Fact
from memex.store.archive import Archive as Store
from memex.store.log.events import Event

_CHAT = DIALECTS["chat"]
_ANY_MODEL = "memex"
_RECENT_SESSIONS = 16


@dataclass(frozen=True, slots=True)
class Page:
    """One message, or a tool call with its results, verbatim."""

    id: str
    position: int
    role: str
    time: float
    """When it was archived, in seconds since 1970."""
    tokens: int
    text: str


@dataclass(frozen=True, slots=True)
class Window:
    """What to send to a model in place of a session's whole history."""

    messages: list[dict[str, Any]]
    tokens: int
    history_tokens: int
    recalled: Mapping[str, float]
    """The confidence in each page that recall has quoted in it."""
    over: str | None
    """Why it is larger than asked for, if it is."""


def _text(value: object, name: str) -> str:
    if not isinstance(value, str) or not value:
        raise BadInput(f"'{name}' must be a text, and not an empty one.", param=name)
    return value


def _encoded(messages: Sequence[Mapping[str, Any]]) -> list[bytes]:
    try:
        return [wire.dumps(dict(message)) for message in messages]
    except (TypeError, ValueError) as error:
        raise BadInput(f"Each message must be a dict that JSON can hold: {error}", param="messages") from None


class Archive:
    """One tenant's conversations, in a data folder that a server can take over once this is closed. Thread-safe."""

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        tenant: str = DEFAULT_TENANT,
    ) -> None:
        """`config` is a configuration file, or values in its shape."""
        folder = None if data_dir is None else Path(data_dir)
        if isinstance(config, Mapping):
            values = {"data_dir": folder or load_config().data_dir, **config}
            self._config = build_config(values | ({"data_dir": folder} if folder else {}))
        else:
            self._config = load_config(None if config is None else Path(config), data_dir=folder)
        if tenant not in self._config.tenants:
            raise ConfigError(f"There is no tenant {tenant!r}; there are {', '.join(self._config.tenants)}.")
        self._tenant, self._adding, self._closed = tenant, threading.Lock(), False
        self._added = LRUCache[tuple[str, str | None], tuple[Call, Event | None]](_RECENT_SESSIONS)
        """The last `add` to each recent session and its head, so that the next need not read its history."""
        self._engine = Engine(self._config)
        self._memory = self._engine.memory
        self._memory.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Indexing that is left goes on when the archive is next opened."""
        if not self._closed:
            self._closed = True
            self._engine.close()

    def _open(self) -> Store:
        if self._closed:
            raise ArchiveError("The archive is closed.")
        return self._engine.archive

    def _call(
        self, session: str, user: str | None, more: list[bytes], model: str, policy: Policy, workspace: str | None
    ) -> Call:
        """The request that a client would send for the session's history and then `more`."""
        fields: dict[str, bytes] = {"model": wire.dumps(model)}
        raws, caller = list[bytes](), Caller(_text(session, "session"), "", False)
        workspace = workspace and _text(workspace, "workspace")
        try:
            old = self._open().transcript(self._tenant, session, user)
        except NotFound:
            if not more:
                raise
        else:
            info = old.session
            if info.dialect != _CHAT.name:
                raise BadInput(f"Session {session!r} is in the {info.dialect} format; this API takes Chat Completions.")
            raws, caller = [*old.system, *old.messages, *old.reply], Caller(info.name or info.id, info.agent, False)
            user, workspace = info.user, workspace or info.workspace
        fields |= {"user": wire.dumps(user or ""), "messages": wire.join_array([*raws, *more])}
        return Call(
            id=secrets.token_hex(12),
            time=time.time(),
            config=self._config,
            tenant=self._tenant,
            policy=policy,
            dialect=_CHAT,
            request=_CHAT.parse(wire.join_object(fields)),
            caller=caller,
            workspace=workspace or policy.workspace,
            profile=resolve_profile(model, self._config.models),
        )

    def add(
        self,
        session: str,
        messages: Sequence[Mapping[str, Any]],
        *,
        workspace: str | None = None,
        user: str | None = None,
    ) -> None:
        """Append Chat Completions messages to a session, which is made if it is new. They are on disk on return."""
        if isinstance(messages, str | Mapping):
            raise BadInput("'messages' must be a list of messages.", param="messages")
        if not messages:
            raise BadInput("Give at least one message.", param="messages")
        more, key = _encoded(messages), (_text(session, "session"), user)
        with self._adding:
            last, head = self._added.get(key, (None, None))
            if last and head and workspace in (None, last.workspace) and self._open().is_newest(head):
                request = replace(last.request, messages=[*last.request.messages, *more])
                call = replace(last, time=time.time(), request=request)
            else:
                call = self._call(session, user, more, _ANY_MODEL, self._config.tenants[self._tenant].policy, workspace)
            if not call.request.messages:
                raise BadInput("A session needs a message beside its system prompt.", param="messages")
            match = self._engine.planner.match(call)
            match.save().result()
            self._added[key] = replace(call, request=replace(call.request, body=b"", fields={})), match.branch.head
        self._memory.observe(pool_of(call, match), paged=False)

    def window(
        self, session: str, *, model: str = _ANY_MODEL, window_tokens: int | None = None, user: str | None = None
    ) -> Window:
        """The session as the proxy would forward it, recall included. A window extends the last while it can."""
        if window_tokens is not None and window_tokens < LEAST_WINDOW_TOKENS:
            raise BadInput(f"window_tokens must be {LEAST_WINDOW_TOKENS} or more.", param="window_tokens")
        policy = self._config.tenants[self._tenant].policy
        # Nobody is there to run the memory tools.
        changes = {"tools": False, "mode": "active", "window_tokens": window_tokens or policy.window_tokens}
        with self._adding:
            call = self._call(session, user, [], model, Policy.model_validate(policy.model_dump() | changes), None)
            rendered = self._engine.view(call)
        turn = rendered.turn
        messages = wire.loads(rendered.outbound().body)["messages"]
        return Window(messages, rendered.tokens, turn.history_tokens, dict(turn.plan.view.recalled), rendered.over)

    def _branch(self, session: str | None, user: str | None) -> str | None:
        store = self._open()
        return None if session is None else store.named(self._tenant, _text(session, "session"), user)[0].id

    def search(
        self,
        query: str,
        *,
        session: str | None = None,
        workspace: str | None = None,
        limit: int = 10,
        user: str | None = None,
    ) -> list[Hit]:
        """The best pages first. With neither `session` nor `workspace`, all of the tenant's are searched."""
        _text(query, "query")
        if limit < 1:
            raise BadInput("limit must be 1 or more.", param="limit")
        branch = self._branch(session, user)
        return self._memory.search(self._tenant, query, session=branch, workspace=workspace, user=user, limit=limit)

    def page(self, page_id: str) -> Page:
        """All of a page that a search or a window named."""
        page = self._open().page(self._tenant, _text(page_id, "page_id"))
        if page is None:
            raise NotFound(f"There is no page {page_id!r}.")
        return Page(page.id, page.position, page.role, page.time, page.tokens, page.text)

    def facts(
        self,
        subject: str,
        predicate: str | None = None,
        *,
        session: str | None = None,
        workspace: str | None = None,
        user: str | None = None,
    ) -> list[Fact]:
        """What was stated of exactly this subject, oldest first. Needs `index.triples`."""
        found = self._memory.facts(
            self._tenant, subject, session=self._branch(session, user), workspace=workspace, user=user
        )
        return [fact for fact in found if predicate is None or fact.predicate == predicate.casefold()]
