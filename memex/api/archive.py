"""The public `memex.Archive` class."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

from memex.api import requests
from memex.api.backend import Backend, Standalone, configuration
from memex.api.requests import checked_name, checked_text
from memex.api.sessions import ANY_MODEL, Sessions
from memex.api.values import Deleted, Page, Pin, Session, Window
from memex.config.model_specs import LEAST_WINDOW_TOKENS, resolve_spec
from memex.config.schema import DEFAULT_TENANT, Policy
from memex.dialects import wire
from memex.dialects.blanks import blank
from memex.engine.engine import Engine
from memex.errors import BadInput, NotFound
from memex.policies import pages, people
from memex.policies.recall.tools import Hit
from memex.policies.text.triples import Fact
from memex.search import Pool
from memex.store import pinning, pins
from memex.store.archive import Located, SessionInfo
from memex.store.maintenance import deleting, forgetting
from memex.store.maintenance.forgetting import Forgotten
from memex.store.purges import purge_orders

if TYPE_CHECKING:
    from memex.api.awaitable import AsyncArchive

_UNKNOWN_MODELS_WINDOW_TOKENS = 64_000
"""The library never sees a provider's refusal, so it cannot learn the window of a model that it does not know."""
_TOOL_BUDGET_TOKENS = 4000
_POSITION = re.compile(r"#?([0-9]{1,9})")
_MEMORY_TOOL = re.compile(r"(?:memex_)?memory_(search|open)(?:_[0-9]+)?")


class Archive:
    """One tenant's conversations, in a data folder that a server can take over once this is closed. Thread-safe.

    Wherever a method takes `user`, it sees that end user's data only. Errors derive from `memex.MemexError`.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        tenant: str = DEFAULT_TENANT,
    ) -> None:
        """Open the archive. `config` is a configuration file, or values in its shape."""
        self._attach(Standalone(configuration(data_dir, config, tenant)), tenant)

    @classmethod
    def on(cls, backend: Backend, tenant: str) -> Self:
        """Make an `Archive` on an engine that something else owns. The middleware uses this to share its own."""
        archive = cls.__new__(cls)
        archive._attach(backend, tenant)
        return archive

    def _attach(self, backend: Backend, tenant: str) -> None:
        self._backend, self._tenant, self._sessions = backend, tenant, Sessions(backend, tenant)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the archive. Any indexing that is unfinished resumes when it is next opened."""
        self._backend.close()

    @property
    def aio(self) -> "AsyncArchive":
        """The same methods for async code: `await archive.aio.search("key")` leaves the event loop free."""
        from memex.api.awaitable import AsyncArchive

        return AsyncArchive(self)

    # Histories in, views out

    def add(
        self, session: str, messages: Iterable[Any], *, workspace: str | None = None, user: str | None = None
    ) -> None:
        """Append Chat Completions messages to a session, which is made if it is new. They are on disk on return.

        System messages at the head of `messages` replace the session's system prompt.
        """
        raws = requests.encoded_messages(messages)
        self._sessions.add(checked_name(session, "session"), _stored(user), _workspace(workspace), raws)

    def window(
        self,
        session: str,
        messages: Iterable[Any] | None = None,
        *,
        model: str = ANY_MODEL,
        window_tokens: int | None = None,
        user: str | None = None,
        workspace: str | None = None,
        tools: Iterable[Any] | None = None,
        memory_tools: bool = False,
        api: Literal["chat", "responses", "messages"] = "chat",
        fields: Mapping[str, Any] | None = None,
    ) -> Window:
        """Build the request that the proxy would forward, recall included. It extends the last one while it can.

        `messages` is the whole history, and is archived. Without it, the history is what `add` has stored. `tools` and
        the request's other `fields` count towards the window. Set `memory_tools` only if you will call `run_tool`.
        """
        session, user, workspace = checked_name(session, "session"), _stored(user), _workspace(workspace)
        dialect, policy = requests.dialect_named(api), self._policy(model, window_tokens, memory_tools)
        given = {**(fields or {}), "model": model, **({"tools": listed} if (listed := [*(tools or ())]) else {})}
        others = {name: requests.encoded(value, name) for name, value in given.items()}
        if messages is not None:
            request = requests.request_of(dialect, requests.encoded_messages(messages), others, user or "")
            rendered = self._sessions.view(session, workspace, dialect, request, policy)
        elif dialect is requests.CHAT:
            rendered = self._sessions.view_of_stored(session, user, workspace, others, policy)
        else:
            raise BadInput(f"With api={api!r}, give the whole history as `messages`.", param="messages")
        outbound, view = self._sessions.outbound(rendered), rendered.turn.plan.view
        body = wire.loads(outbound.body)
        return Window(
            messages=body[dialect.history_field],
            tokens=rendered.tokens,
            history_tokens=rendered.turn.history_tokens,
            recalled=dict(view.recalled),
            over=rendered.over,
            request=body,
            headers=dict(outbound.headers),
            memory_tools=view.epoch.tool_names,
        )

    def run_tool(self, session: str, name: str, arguments: str | Mapping[str, Any], *, user: str | None = None) -> str:
        """Answer the model's call to one of `Window.memory_tools`. Bad `arguments` are explained in the answer."""
        if not (found := _MEMORY_TOOL.fullmatch(checked_text(name, "name"))):
            raise BadInput(f"{name!r} is no memory tool. They are memory_search and memory_open.", param="name")
        engine, info = self._engine, self._named(session, user)[0]
        own = engine.archive.pages(self._tenant, info.id)
        pool = Pool(self._tenant, info.user, info.workspace, info.agent, info.tree, info.id, info.name, own)
        given = arguments if isinstance(arguments, str) else requests.encoded(arguments, "arguments").decode()
        tool: Literal["search", "open"] = "search" if found[1] == "search" else "open"
        return engine.memory.run_tool(pool, tool, given, _TOOL_BUDGET_TOKENS, frozenset()).text

    # Reading

    def search(
        self,
        query: str,
        *,
        session: str | None = None,
        workspace: str | None = None,
        limit: int = 10,
        user: str | None = None,
    ) -> list[Hit]:
        """Search pages, best first. With neither `session` nor `workspace`, all of the tenant's pages are searched."""
        checked_text(query, "query")
        if limit < 1:
            raise BadInput("limit must be 1 or more.", param="limit")
        scope = {"session": self._id(session, user), "workspace": workspace, "user": _stored(user)}
        return self._engine.memory.search(self._tenant, query, limit=limit, **scope)

    def page(self, page_id: str | int, *, session: str | None = None, user: str | None = None) -> Page:
        """All of a page, by its id or by a number such as the `#3` that a window cites.

        A number counts within a session, so it needs `session` unless there is only one.
        """
        page = self._locate(page_id, session, user).page
        return Page(page.id, page.position, page.role, page.time, page.tokens, page.text)

    def messages(self, session: str, *, user: str | None = None) -> list[dict[str, Any]]:
        """A session's history as it was last given, from the system prompt to the reply that followed it."""
        old = self._engine.archive.transcript(self._tenant, checked_text(session, "session"), _stored(user))
        return [wire.loads(raw) for raw in (*old.system, *old.messages, *old.reply)]

    def sessions(self, *, user: str | None = None, workspace: str | None = None) -> list[Session]:
        """List the sessions, newest first."""
        return [
            Session(s.id, s.name, _shown(s.user), s.workspace, s.messages, s.tokens, s.updated, s.model)
            for s in self._engine.archive.sessions(self._tenant, _stored(user))
            if workspace in (None, s.workspace)
        ]

    def facts(
        self,
        subject: str,
        predicate: str | None = None,
        *,
        session: str | None = None,
        workspace: str | None = None,
        user: str | None = None,
    ) -> list[Fact]:
        """List what was stated about exactly this subject, oldest first. It needs the setting `index.triples`."""
        scope = {"session": self._id(session, user), "workspace": workspace, "user": _stored(user)}
        found = self._engine.memory.facts(self._tenant, subject, **scope)
        return [fact for fact in found if predicate is None or fact.predicate == predicate.casefold()]

    # Pins

    def pin(
        self,
        text: str | None = None,
        *,
        page_id: str | None = None,
        session: str | None = None,
        user: str | None = None,
        workspace: str | None = None,
    ) -> Pin:
        """Keep a text, or a page, in every view of a session, an end user or a workspace. Repeating it adds nothing."""
        text = None if text is None else checked_text(text, "text")
        page_id = None if page_id is None else checked_text(page_id, "page_id")
        session = None if session is None else checked_text(session, "session")
        scope = {"session": session, "user": _stored(user), "workspace": _workspace(workspace)}
        return _pin(pinning.pin(self._engine.archive, self._tenant, text=text, page_id=page_id, **scope))

    def pins(self, *, session: str | None = None, user: str | None = None, workspace: str | None = None) -> list[Pin]:
        """List pins, oldest first. With `session`, list all that apply to it, including its user's and workspace's."""
        store = self._engine.archive
        if session is None:
            found = [pin for pin in store.pins.of(self._tenant) if _stored(user) in (None, pin.user)]
        else:
            found = store.pins_in(self._named(session, user)[0])
        return [_pin(pin) for pin in found if workspace in (None, pin.workspace)]

    def unpin(self, pin_id: str, *, user: str | None = None) -> None:
        owner = _stored(user)
        if not self._engine.archive.pins.remove(
            self._tenant, lambda pin: pin.id == pin_id and owner in (None, pin.user)
        ):
            raise NotFound(f"There is no pin {pin_id!r}.")

    # Deleting

    def delete_page(self, page_id: str | int, *, session: str | None = None, user: str | None = None) -> Deleted:
        """Delete a page and every copy of it. Its session goes on, and the model is never sent that text again."""

        def work(engine: Engine) -> Forgotten:
            found = self._locate(page_id, session, user)
            return deleting.delete_page(engine.archive, found, blank, engine.memory.index.index_again)

        return self._delete(work)

    def forget(self, session: str, *, user: str | None = None) -> Deleted:
        """Delete a session with its pins. A name deletes every version of the session, and an id only that one."""

        def work(engine: Engine) -> Forgotten:
            return forgetting.forget(
                engine.archive, self._tenant, self._named(session, user), engine.memory.index.forget
            )

        return self._delete(work)

    def erase(self, user: str) -> Deleted:
        """Delete all of an end user's data. For an unknown user, the result is empty."""
        store = self._engine.archive
        name = store.user(self._tenant, people.spell([checked_name(user, "user")]))

        def work(engine: Engine) -> Forgotten:
            try:
                return forgetting.erase(store, self._tenant, name, engine.memory.index.forget)
            except NotFound:
                return Forgotten((), (), ())

        return replace(self._delete(work), namesakes=tuple(people.namesakes(name, store.users(self._tenant))))

    @property
    def _engine(self) -> Engine:
        return self._backend.engine()

    def _policy(self, model: str, window_tokens: int | None, memory_tools: bool) -> Policy:
        if window_tokens is not None and (not isinstance(window_tokens, int) or window_tokens < LEAST_WINDOW_TOKENS):
            raise BadInput(f"window_tokens must be {LEAST_WINDOW_TOKENS} or more.", param="window_tokens")
        spec = resolve_spec(checked_name(model, "model"), self._backend.config.models)
        policy = self._sessions.policy.for_model(spec)
        fallback = None if spec.context_tokens else _UNKNOWN_MODELS_WINDOW_TOKENS
        window_tokens = window_tokens or policy.window_tokens or fallback
        changes = {"tools": memory_tools, "mode": "active", "window_tokens": window_tokens}
        return Policy.model_validate(policy.model_dump() | changes)

    def _named(self, session: str, user: str | None) -> list[SessionInfo]:
        return self._engine.archive.named(self._tenant, checked_text(session, "session"), _stored(user))

    def _id(self, session: str | None, user: str | None) -> str | None:
        return None if session is None else self._named(session, user)[0].id

    def _locate(self, name: str | int, session: str | None, user: str | None) -> Located:
        store, page_id = self._engine.archive, checked_text(str(name) if type(name) is int else name, "page_id").strip()
        if number := _POSITION.fullmatch(page_id):
            held = self._pages_to_count_in(session, user)
            page_id = next((page.id for page in held if page.position <= int(number[1]) < page.end), "")
        elif session is not None and all(page.id != page_id for page in self._pages_to_count_in(session, user)):
            page_id = ""
        if (found := store.locate(self._tenant, page_id, _stored(user))) is None:
            raise NotFound(f"There is no page {name!r}" + ("." if session is None else f" in the session {session!r}."))
        return found

    def _pages_to_count_in(self, session: str | None, user: str | None) -> list[pages.Page]:
        store = self._engine.archive
        found = store.sessions(self._tenant, _stored(user)) if session is None else self._named(session, user)[:1]
        if len({(info.user, info.name or info.id) for info in found}) > 1:
            raise BadInput("A page's number counts within its session. Say which, with `session`.", param="session")
        return store.pages(self._tenant, found[0].id) if found else []

    def _delete(self, work: Callable[[Engine], Forgotten]) -> Deleted:
        backend, engine = self._backend, self._engine
        backend.before_deleting()
        gone = work(engine)
        self._sessions.drop_cache()
        if orders := purge_orders(backend.config, self._tenant, [*gone.sessions, *gone.quoting_sessions]):
            engine.archive.log.append(orders).result()
        backend.after_deleting(self._tenant)
        return Deleted(gone.sessions, gone.page_ids, gone.pins, gone.shared_messages)


def _stored(user: str | None) -> str | None:
    """An end user's name as the archive spells it. The empty name is that of the sessions which have none."""
    return user if user is None or user == "" else people.spell([checked_name(user, "user")])


def _shown(stored: str) -> str:
    """The reverse of `_stored`. A person whose requests gave several names keeps them all."""
    name = people.names(stored)[0]
    return name if people.spell([name]) == stored else stored


def _workspace(name: str | None) -> str | None:
    return checked_name(name, "workspace") if name else None


def _pin(pin: pins.Pin) -> Pin:
    user = pin.user and _shown(pin.user)
    return Pin(pin.id, pin.text, pin.page_id, user, pin.workspace, pin.name or pin.session, pin.time)
