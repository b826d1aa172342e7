"""The archive as its readers see it: sessions, their messages and their pages."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from memex.config.schema import Config
from memex.errors import ArchiveConflict, ArchiveDamaged, ArchiveError, BadInput, ConfigError, NotFound
from memex.policies import people
from memex.policies.deletion.screen import Blank
from memex.policies.messages import Entry, Message
from memex.policies.pages import PAGE_ID, Page, page_id, paginate
from memex.policies.tokens import count_message
from memex.store.deletions import Deletions
from memex.store.log.database import Database
from memex.store.log.event_log import EventLog
from memex.store.log.events import Event, Kind, message_key, split_parts
from memex.store.pins import Pin, Pins
from memex.store.tree import rewriting
from memex.store.tree.arrival import Arrival, read_message
from memex.store.tree.cache import Trees
from memex.store.tree.matching import SESSION_PREFIX, Match, match, node_id
from memex.store.tree.rewriting import Parted
from memex.store.tree.tree import Branch, Decode, Node, Tree, as_sent, entry_of

# PostgreSQL would read every row for a DISTINCT. This query jumps from one tenant to the next in its index.
_TENANTS_BY_INDEX = """WITH RECURSIVE found (tenant) AS (SELECT min(tenant) FROM events UNION ALL
    SELECT (SELECT min(tenant) FROM events WHERE tenant > found.tenant) FROM found WHERE tenant IS NOT NULL)
    SELECT tenant FROM found WHERE tenant IS NOT NULL"""
_SPAN_MESSAGES = 256
_LISTED_USERS = 5


@dataclass(frozen=True, slots=True)
class SessionInfo:
    """One branch of a conversation."""

    id: str
    name: str
    """The name from the client's session header. After edits, several branches have the same name."""
    tree: str
    tenant: str
    user: str
    workspace: str | None
    """None for a side call such as a title request, and while the upstream has never accepted the session's key."""
    agent: str
    head: str
    messages: int
    tokens: int
    updated: float
    model: str
    dialect: str
    side_call: bool

    @classmethod
    def of(cls, head: Event) -> "SessionInfo":
        meta = head.meta
        return cls(
            id=head.session,
            name=meta["name"],
            tree=head.tree,
            tenant=head.tenant,
            user=meta["user"],
            workspace=None if meta["side"] or meta.get("accepted") == 0 else meta["workspace"],
            agent=meta["agent"],
            head=head.parent,
            messages=head.position,
            tokens=head.tokens,
            updated=head.time,
            model=meta["model"],
            dialect=meta["dialect"],
            side_call=meta["side"],
        )


@dataclass(frozen=True, slots=True)
class Located:
    """A page, together with where it was found."""

    page: Page
    session: SessionInfo
    """The newest session that holds the page."""
    asked: str
    """The id of the message before the page."""


@dataclass(frozen=True, slots=True)
class Transcript:
    """A session's newest request, as JSON in the client's own bytes."""

    session: SessionInfo
    system: list[bytes]
    messages: list[bytes]
    tools: bytes
    reply: list[bytes]
    """The answer to that request, if it was finished."""


class Archive:
    """All stored conversations. Thread-safe. Every method that takes a tenant sees that tenant's data only."""

    def __init__(
        self, config: Config, decode: Decode, database: Database | None = None, blank: Blank | None = None
    ) -> None:
        """`decode` and `blank` know the APIs' JSON. Only an archive that admits clients' histories needs `blank`."""
        self.decode = decode
        self.log = EventLog(database or open_database(config), config.storage.timeout_s)
        self.trees = Trees(self.log, decode, config.storage.cache_mib << 20)
        self._keyless = config.keyless
        self.pins = Pins(self.log, self.trees, self.person)
        self.deletions = Deletions(self.log, self.person, decode, blank)

    def person(self, user: str) -> str:
        """The person that a stored user name stands for, so that their older names share their workspaces."""
        return people.person(user, keyless=self._keyless)

    def close(self) -> None:
        self.log.close()

    @contextmanager
    def admit(self, arrival: Arrival, *, keep: bool = True) -> Iterator[Match]:
        """Match a history to its place in its tree, and hold that tree's lock for the block.

        Nothing is saved before the tree's `commit`. With `keep=False` the tree is a private copy that never saves.
        """
        scope, first = arrival.scope, read_message(self.decode, arrival, 0)
        if scope.name.startswith(SESSION_PREFIX):
            # A client may echo the session id from our response header. That id picks a branch of the chat's existing
            # tree. Treating it as a session name would move the chat to a new tree.
            unnamed = replace(scope, name="")
            with self.trees.open(scope.tenant, unnamed.tree_id(first)) as tree:
                if scope.name in tree.branches:
                    arrival = replace(arrival, scope=unnamed, session=scope.name)
        if screen := self.deletions.screen(scope.tenant, scope.user):
            arrival = replace(arrival, screened=screen.history(scope.dialect, arrival.messages, arrival.scope.name))
        own = arrival.scope.tree_id(first)
        try:
            with self._tree(scope.tenant, own, keep) as tree:
                yield match(tree, arrival, may_be_rewritten=True)
                return
        except Parted as parted:
            arrival, found = replace(arrival, read=parted.messages), None
            # If the archive cannot be searched, treat it as a new conversation and not as a rewrite.
            with suppress(ArchiveError):
                found = None if self.log.stalled else rewriting.find(self.trees, self.log, arrival, parted.index)
        with self._tree(scope.tenant, found.tree if found else own, keep) as tree:
            yield match(tree, arrival, found if found and found.asked in tree.nodes else None)

    @contextmanager
    def _tree(self, tenant: str, tree_id: str, keep: bool) -> Iterator[Tree]:
        if keep:
            with self.trees.open(tenant, tree_id) as tree:
                yield tree
        else:
            copy = Tree(self.log, self.decode, tenant, tree_id)
            copy.load()
            copy.forgotten = True
            yield copy

    def lost_race(self, commit: Future[None]) -> bool:
        """In a shared archive, wait for a commit, and say whether another replica saved the same request first."""
        if not self.log.database.has_replicas:
            return False
        while not self.log.stalled:
            with suppress(TimeoutError):
                return isinstance(commit.exception(self.log.timeout_s / 4), ArchiveConflict)
        return False

    def commit_reply(self, *, has_rounds: bool) -> Future[None] | None:
        """The commit to wait for before ending a reply, or None if the next request does not depend on it."""
        # The next view replays hidden rounds, and only the archive has them. Another replica may plan that view.
        return self.log.append(()) if has_rounds or self.log.database.has_replicas else None

    def is_newest(self, head: Event) -> bool:
        """Whether this head event is still the conversation's latest, counting what other processes have added."""
        with self.trees.open(head.tenant, head.tree) as tree:
            branch = next(reversed(tree.branches.values()), None)
            if not (branch and branch.head and (branch.id, branch.head.parent) == (head.session, head.parent)):
                return False
            return not (branch.reply and branch.reply.parent == head.parent)

    def tenants(self) -> list[str]:
        """Every tenant that has anything archived."""
        self.log.flush()
        sql = (
            _TENANTS_BY_INDEX
            if self.log.database.has_replicas
            else "SELECT DISTINCT tenant FROM events ORDER BY tenant"
        )
        return [name for (name,) in self.log.database.query(sql)]

    def sessions(self, tenant: str, user: str | None = None) -> list[SessionInfo]:
        """A tenant's sessions, newest first. The `user` "" picks those that name no end user."""
        return self._heads(tenant, "true") if user is None else self._having(tenant, "user", user)

    def users(self, tenant: str) -> list[str]:
        """The stored name of everybody who has a session or a pin, the one with the newest request first."""
        pinned = (pin.user for pin in self.pins.of(tenant) if pin.user is not None)
        return list(dict.fromkeys([*(info.user for info in self.sessions(tenant)), *pinned]))

    def user(self, tenant: str, name: str) -> str:
        """The stored name that `name` stands for: itself, or else that of the only person who goes by it.

        Raises `BadInput` where several people do.
        """
        if not name or self.sessions(tenant, name):
            return name
        known = self.users(tenant)
        alike = [] if name in known else people.namesakes(name, known)
        if len(alike) > 1:
            raise BadInput(f"Several people go by {name!r}: {_some(alike)}. Give one of those names.", param="user")
        return alike[0] if alike else name

    def _having(self, tenant: str, field: str, value: str) -> list[SessionInfo]:
        # Narrow the query by a substring only for plain ASCII, which every JSON encoder writes the same way.
        spelled = f'"{field}":{json.dumps(value)}' if value.isascii() and value.isprintable() else ""
        return [info for info in self._heads(tenant, "strpos(meta, ?) > 0", spelled) if getattr(info, field) == value]

    def moved(self, tenant: str, since: float) -> list[SessionInfo]:
        """The sessions that have had a request since that time, newest first."""
        return self._heads(tenant, "time >= ?", since)

    def _heads(self, tenant: str, where: str, *params: object) -> list[SessionInfo]:
        self.log.flush()
        sql = f"SELECT max(seq) FROM events WHERE kind = '{Kind.HEAD}' AND tenant = ? AND {where} GROUP BY session"
        heads = self.log.reader.select(
            f"kind = '{Kind.HEAD}' AND tenant = ? AND seq IN ({sql})", [tenant, tenant, *params]
        )
        return [SessionInfo.of(head) for head in reversed(heads)]

    def named(self, tenant: str, session: str, user: str | None = None) -> list[SessionInfo]:
        """The branch with this id, or else all with this name, the main conversation's newest first.

        Raises `NotFound`, or `BadInput` where the name fits several end users and no `user` says which.
        """
        is_id = session.startswith(SESSION_PREFIX) and session.isascii()
        found = self._heads(tenant, "session = ?", session) if is_id else []
        found = found or (self._having(tenant, "name", session) if session else [])
        if not (found := [info for info in found if user in (None, info.user)]):
            raise NotFound(f"There is no session {session!r}" + ("." if user is None else f" of the user {user!r}."))
        if len(users := sorted({info.user for info in found})) > 1:
            raise BadInput(
                f"Several end users have a session {session!r}: {_some(users)}. Say which user.", param="user"
            )
        return sorted(found, key=lambda info: (info.side_call, bool(info.agent)))

    def opening(self, info: SessionInfo) -> tuple[int, str] | None:
        """The position and id of an unnamed session's first distinctive reply, by which its edits are recognised."""
        with self.trees.open(info.tenant, info.tree) as tree:
            reply = None if info.name else tree.first_own_reply(info.head)
        return (reply.position, reply.id) if reply else None

    def pins_in(self, info: SessionInfo) -> list[Pin]:
        """The pins that this session's views hold, whatever their scope."""
        with self.trees.open(info.tenant, info.tree) as tree:
            place = info.workspace, info.name, info.id, tree.node(info.head).path()
        return [pin for pin in self.pins.of(info.tenant) if self.pins.is_for(pin, info.user) and pin.holds_in(*place)]

    def attach(self, event: Event, quoted: str = "") -> bool:
        """Queue a session's trace or label. Returns False if the session, or the message with id `quoted`, is gone."""
        # Hold the tree's lock, so that the event cannot be written just after a deletion has looked for it.
        with self.trees.open(event.tenant, event.tree) as tree:
            deleted = quoted in tree.nodes and "deleted" in tree.nodes[quoted].record.meta
            if stands := event.session in tree.branches and not deleted:
                self.log.append_soon([event])
        return stands

    def transcript(self, tenant: str, session: str, user: str | None = None) -> Transcript:
        """The newest history exactly as it was sent, system prompt included."""
        with self._branch(tenant, session, user) as (tree, branch, head):
            path = _path(tree, head)

            def read(positions: list[int]) -> list[bytes]:
                nodes = [path[at] for at in positions]
                spelled = [branch.spellings[node.id] for node in nodes if node.id in branch.spellings]
                raws = dict(zip((event.parent for event in spelled), self.log.bodies(spelled), strict=True))
                first = iter(tree.read(node for node in nodes if node.id not in raws))
                return [raws.get(node.id) or next(first).message.raw for node in nodes]

            messages = as_sent(head, len(path), read, self.parts(branch.notes if "notes" in head.meta else None))
            *system, tools = self.parts(branch.preamble) or [b""]
            return Transcript(SessionInfo.of(head), system, messages, tools, self._reply(branch, head))

    def pages(self, tenant: str, session: str, user: str | None = None, *, refused: bool = False) -> list[Page]:
        """All of a session's pages, including those that its client has dropped, and the last reply.

        Messages that came only in a request whose key the upstream rejected are left out, unless `refused` is set.
        """
        with self._branch(tenant, session, user) as (tree, branch, head):
            return self._pages(tree, branch, head, refused=refused)

    def pages_in(self, tenant: str, tree_id: str, session: str) -> list[Page]:
        """The same for a session whose tree is known, which spares the query that finds it."""
        with self.trees.open(tenant, tree_id) as tree:
            if (branch := tree.branches.get(session)) is None or branch.head is None:
                raise NotFound(f"There is no session {session!r}.")
            return self._pages(tree, branch, branch.head, refused=False)

    def _pages(self, tree: Tree, branch: Branch, head: Event, *, refused: bool) -> list[Page]:
        entries = tree.read(_path(tree, head))
        if (reply := branch.reply) and reply.parent == head.parent:
            asked = tree.nodes[head.parent].record
            entries += _reply_entries(asked, reply, branch.replied or self._decoded(asked, self.parts(reply)))
        return paginate(entries if refused else entries[: head.meta.get("accepted") or None])

    def _decoded(self, asked: Event, raws: Sequence[bytes]) -> list[Message]:
        """The messages of a reply, which are in the dialect of the message that it answers."""
        return [self.decode(asked.meta["dialect"], raw) for raw in raws]

    def page(self, tenant: str, page_id: str) -> Page | None:
        """The page with this id, in whichever of the tenant's sessions."""
        return found.page if (found := self.locate(tenant, page_id)) else None

    def locate(self, tenant: str, page_id: str, user: str | None = None) -> Located | None:
        """The page with this id, and its session. None for a deleted page, and for another user's."""
        if not PAGE_ID.fullmatch(page_id):
            return None
        found = self._among_messages(tenant, page_id) or self._among_replies(tenant, page_id)
        return found if found and found.page.id == page_id and user in (None, found.session.user) else None

    def _among_messages(self, tenant: str, page_id: str) -> Located | None:
        where = f"kind = '{Kind.MESSAGE}' AND key >= ? AND key < ? AND tenant = ?"
        for event in self.log.select(where, [page_id[1:], page_id[1:] + "g", tenant], limit=1):
            with self.trees.open(tenant, event.tree) as tree:
                heads = [branch.head for branch in reversed(tree.branches.values()) if branch.head]
                if event.key not in tree.nodes or not heads:
                    return None
                around = paginate(tree.read(_around(tree.nodes[event.key])))
                page = next(page for page in around if page.position <= event.position < page.end)
                last = tree.nodes[page.entries[-1].id]
                head = next((head for head in heads if last in tree.node(head.parent).path()), heads[0])
                return Located(page, SessionInfo.of(head), tree.nodes[page.entries[0].id].record.parent)
        return None

    def _among_replies(self, tenant: str, wanted: str) -> Located | None:
        """Find a page among the newest replies. One that no client has sent back is not yet stored as a message."""
        sql = f"SELECT max(seq) FROM events WHERE kind = '{Kind.REPLY}' AND tenant = ? GROUP BY session"
        for reply in self.log.reader.select(f"kind = '{Kind.REPLY}' AND seq IN ({sql})", [tenant]):
            key = message_key(reply.parent, bytes.fromhex(reply.meta["digest"]))
            if page_id(key) == wanted:
                with suppress(NotFound), self._branch(tenant, reply.session) as (tree, _, head):
                    asked = tree.nodes[reply.parent].record
                    pages = paginate(_reply_entries(asked, reply, self._decoded(asked, self.parts(reply))))
                    return Located(pages[0], SessionInfo.of(head), reply.parent) if pages else None
        return None

    def places(self, tenant: str, tree_id: str, pages: Sequence[Page]) -> list[tuple[int, ...]]:
        """Each page's event numbers, for a later call to `pages_at`. Empty for a page that is not saved."""
        with self.trees.open(tenant, tree_id) as tree:
            found = [_place(tree, page) for page in pages]
        return [seqs if all(seqs) else () for seqs in found]

    def pages_at(self, tenant: str, places: Sequence[tuple[int, ...]]) -> list[Page | None]:
        """The pages at these places, without loading their trees. Places can change, so check each page's id."""
        found = self.log.reader.whole(seq for place in places for seq in place)
        return [self._page_of([found.get(seq) for seq in place], tenant) for place in places]

    def _page_of(self, found: Sequence[Event | None], tenant: str) -> Page | None:
        events = [event for event in found if event and event.tenant == tenant]
        kinds = [event.kind for event in events] if len(events) == len(found) else []
        if kinds == [Kind.MESSAGE, Kind.REPLY]:
            asked, reply = events
            entries = _reply_entries(asked, reply, self._decoded(asked, split_parts(reply, reply.body)))
            return paginate(entries)[0] if entries else None
        if set(kinds) != {Kind.MESSAGE}:
            return None
        return Page(tuple(entry_of(event, self.decode(event.meta["dialect"], event.body)) for event in events))

    @contextmanager
    def _branch(self, tenant: str, session: str, user: str | None = None) -> Iterator[tuple[Tree, Branch, Event]]:
        info = self.named(tenant, session, user)[0]
        with self.trees.open(tenant, info.tree) as tree:
            branch = tree.branches.get(info.id)
            if branch is None or branch.head is None:
                raise NotFound(f"There is no session {session!r}.")
            yield tree, branch, branch.head

    def _reply(self, branch: Branch, head: Event) -> list[bytes]:
        return self.parts(branch.reply) if branch.reply and branch.reply.parent == head.parent else []

    def parts(self, event: Event | None) -> list[bytes]:
        """The separate messages of an event whose body holds several joined together."""
        return split_parts(event, self.log.bodies([event])[0]) if event else []


def open_database(config: Config) -> Database:
    """PostgreSQL if `database_url` is set, else the embedded database in `data_dir`."""
    if config.database_url is None:
        from memex.store.log.duck import DuckDatabase

        return DuckDatabase(config.data_dir)
    try:
        from memex.store.log.postgres import PostgresDatabase
    except ImportError:
        raise ConfigError(
            "database_url needs the PostgreSQL driver: install Memex with its extra [postgres]."
        ) from None
    with suppress(OSError):  # A replica can run without the folder, which it uses only to buffer imports.
        config.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    storage = config.storage
    return PostgresDatabase(config.database_url.get_secret_value(), storage.timeout_s, storage.connections)


def _some(users: Sequence[str]) -> str:
    return ", ".join(map(repr, users[:_LISTED_USERS])) + ", …" * (len(users) > _LISTED_USERS)


def _path(tree: Tree, head: Event) -> list[Node]:
    """A session's messages. Raises `ArchiveDamaged` rather than return only those after a missing one."""
    path = tree.node(head.parent).path()
    if not path or path[0].position:
        missing = page_id(path[0].record.parent if path else head.parent)
        raise ArchiveDamaged(f"Page {missing} is missing from the archive.")
    return path


def _reply_entries(asked: Event, reply: Event, messages: Sequence[Message]) -> list[Entry]:
    """A reply's messages, with the ids that they will have when the client sends them back as history."""
    entries, key = [], asked.key
    for position, message in enumerate(messages, asked.position + 1):
        entries.append(Entry(key := node_id(key, message), position, reply.time, count_message(message), message))
    return entries


def _around(node: Node) -> list[Node]:
    """A run of nodes that is sure to contain the whole page that takes its id from this message."""
    nodes = node.path()[-_SPAN_MESSAGES if "fork" in node.record.meta else -1 :]
    for _ in range(_SPAN_MESSAGES):
        after = (one for one in node.children.values() if one.parent is node and "fork" not in one.record.meta)
        child = next((one for one in after if one.record.role != "user"), None)
        if child is None or (child.record.role == "assistant" and node.record.role != "assistant"):
            break
        nodes.append(node := child)
    return nodes


def _place(tree: Tree, page: Page) -> tuple[int, ...]:
    """The `seq` of each of a page's messages. For a reply that was never sent back: its question's, then its own."""
    first = page.entries[0]
    if first.id in tree.nodes:
        return tuple(tree.nodes[entry.id].record.seq if entry.id in tree.nodes else 0 for entry in page.entries)
    for branch in reversed(tree.branches.values()):
        reply, content_hash = branch.reply, first.message.content_hash.hex()
        if reply and reply.meta["digest"] == content_hash and node_id(reply.parent, first.message) == first.id:
            return tree.nodes[reply.parent].record.seq, reply.seq
    return ()
