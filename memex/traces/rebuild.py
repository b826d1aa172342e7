"""Rebuilds a traced request's views as request bodies, so that a model can be asked again with each of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from memex.config.model_specs import ModelSpec
from memex.dialects import DIALECTS, wire
from memex.dialects.base import Dialect
from memex.engine import memory_tools
from memex.engine.rendering import outline
from memex.errors import NotFound
from memex.policies.materializer import Item, Note, layout
from memex.policies.messages import Entry
from memex.policies.views import Edit, History, Rewrite, Splice, View
from memex.store import traces
from memex.store.archive import Archive
from memex.store.log.events import Event, Kind
from memex.store.traces import Record
from memex.store.tree.tree import as_sent
from memex.traces import detail


@dataclass(frozen=True, slots=True)
class Past:
    """A past request, rebuilt from the archive in the bytes that its client sent."""

    scene: detail.Scene
    dialect: Dialect
    history: History
    system: list[bytes]
    tools: bytes
    sent: list[bytes]

    def laid_out(self, view: View, spec: ModelSpec) -> Iterator[tuple[Item, bytes]]:
        """Yield each message of a view as a pair: the layout item that it came from, and its bytes."""
        # Chat Completions has no field that tells a provider to drop thinking, unless a gateway adds one.
        strips = view.epoch.loose_thinking and self.dialect.name == "chat"
        for item in layout(self.history, view):
            if isinstance(item, Entry):
                raws: Sequence[bytes] = (item.message.raw,)
            elif isinstance(item, Splice):
                raws = item.raws
            elif isinstance(item, Note):
                raws = (self.dialect.note(item.role, item.text, spec),)
            else:
                raws = (self.dialect.edit(item[0].message.raw, item[1]),)
            yield from ((item, self.dialect.edit(raw, Edit(strip_thinking=True)) if strips else raw) for raw in raws)


def past(archive: Archive, record: Record) -> Past:
    """Rebuild a traced request from the archive. Raises `NotFound`."""
    scene, dialect = detail.scene(archive, record), DIALECTS[record.trace.dialect]
    if not scene.history.entries:
        raise NotFound(f"The history of request {record.id!r} is not in the archive.")
    events = traces.as_it_stood(archive.log, record)
    newest = {event.kind: event for event in events}
    history = _respelled(archive, dialect, scene.history, events)
    *system, tools = archive.parts(newest.get(Kind.PREAMBLE)) or [b""]
    sent = [entry.message.raw for entry in history.entries]
    if head := newest.get(Kind.HEAD):
        notes = archive.parts(newest.get(Kind.NOTES))
        sent = as_sent(head, len(sent), lambda found: [history.entries[at].message.raw for at in found], notes)
        placed = zip(head.meta.get("notes", ()), map(dialect.read, notes), strict=False)
        rewrite = Rewrite(frozenset(head.meta.get("absent", ())), [Entry("", at, 0, 0, note) for at, note in placed])
        history = replace(history, rewrite=rewrite)
    return Past(scene, dialect, history, system, tools, sent)


def views(archive: Archive, record: Record, spec: ModelSpec, *, with_memory_tools: bool) -> bytes:
    """Return JSON with a request body for each view. The prompts are exact, but sampling fields are not stored."""
    then = past(archive, record)
    scene, dialect = then.scene, then.dialect
    direct = _body(dialect, record.trace.model, then.system, then.sent, then.tools)
    request, bodies = dialect.parse(direct), {"direct": direct}
    for name, view in scene.views.items():
        ours = memory_tools.definitions(view.epoch.tool_names if with_memory_tools else (), view.epoch.tools_edition)
        messages = [raw for _, raw in then.laid_out(view, spec)]
        changes = replace(outline(then.history, view, spec), tools=ours)
        bodies[name] = direct if view.untouched else dialect.render(request, messages, changes).body
    about = {
        "id": record.id,
        "session": record.session,
        "dialect": dialect.name,
        "route": dialect.route,
        "model": record.trace.model,
        "length": len(then.history.entries),
        "query": scene.query,
        "memory_tools": next((view.epoch.tool_names for view in scene.views.values() if view.epoch.tool_names), ()),
    }
    return wire.join_object(
        {key: wire.dumps(value) for key, value in about.items()} | {"views": wire.join_object(bodies)}
    )


def _respelled(archive: Archive, dialect: Dialect, history: History, events: Sequence[Event]) -> History:
    """The history in the bytes that the client sent then, with any results that it had cleared."""
    spellings = {event.parent: event for event in events if event.kind == Kind.SPELLING}
    raws = dict(zip(spellings, archive.log.bodies(list(spellings.values())), strict=True))
    entries = [replace(e, message=dialect.read(raws[e.id])) if e.id in raws else e for e in history.entries]
    return replace(history, entries=entries)


def _body(dialect: Dialect, model: str, system: Sequence[bytes], messages: Sequence[bytes], schemas: bytes) -> bytes:
    fields = {"model": wire.dumps(model)}
    if dialect.name == "messages" and system:
        fields["system"], system = wire.split_object(system[0])["content"], ()
    fields[dialect.history_field] = wire.join_array([*system, *messages])
    # The archive holds the tool list by itself, or at the head of a list of all the request's schemas.
    if schemas.startswith(b"[") and (items := wire.split_array(schemas, "tools")):
        tools = items[0] if items[0].startswith(b"[") else schemas
        legacy = dialect.name == "chat" and any("type" not in tool for tool in wire.loads(tools) if tool)
        fields["functions" if legacy else "tools"] = tools
    return wire.join_object(fields)
