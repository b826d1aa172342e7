"""Deletes one page, or one line of it, from sessions that continue.

The page's messages keep their ids and message hashes, but their bodies are replaced by placeholders, called *blanks*.
When a client sends those messages again they are matched to the blanks, so the text is not archived again and the views
hold the blanks too. The page's fingerprint catches every other way in which the text can come back.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from memex.errors import BadInput, NotFound
from memex.policies.deletion.excerpts import Excerpts
from memex.policies.deletion.fingerprints import fingerprint, of_line
from memex.policies.deletion.screen import Blank
from memex.policies.deletion.text import MARK, without_line, words
from memex.policies.messages import Entry, Message
from memex.policies.pages import Page
from memex.policies.tokens import count_message
from memex.store.archive import Archive, Located
from memex.store.deletions import Erasure
from memex.store.labels import QUERY_CHARS
from memex.store.log.events import Event, Kind, checksum
from memex.store.log.overwriting import overwrite
from memex.store.maintenance.forgetting import Forgotten, Purge, other_branches
from memex.store.pins import new_pin_id
from memex.store.tree import copies
from memex.store.tree.tree import Node


@dataclass(frozen=True, slots=True)
class _Cut:
    """What a deletion takes out of a page."""

    line: str | None
    """The line to delete, or None to delete all of the page's text."""
    blank: Blank
    excerpts: Excerpts

    def applied(self, archive: Archive, event: Event, entry: Entry) -> Event:
        """A message's record without that text."""
        dialect, raw = event.meta["dialect"], entry.message.raw
        raw = without_line(raw, self.line) if self.line else self.blank(dialect, raw, f"[deleted {entry.id[-6:]}]")
        message, kept = archive.decode(dialect, raw), {key: one for key, one in event.meta.items() if key != "partly"}
        meta = {
            "digest": entry.message.content_hash.hex(),
            **kept,
            "deleted": message.content_hash.hex(),
            "fingerprinted": True,
        }
        meta |= {"partly": True} if self.line else {}
        return replace(event, meta=meta, tokens=count_message(message), body=raw, checksum=checksum(raw))


def delete_page(archive: Archive, found: Located, blank: Blank, purge: Purge, line: str | None = None) -> Forgotten:
    """Blank a page, or one `line` of a user's message, and remove its copies. Raises `BadInput` or `NotFound`.

    The sessions that held it continue, and are listed in the result's `quoting_sessions`.
    """
    info, page, raw = found.session, found.page, found.page.messages[0].raw
    if line is not None and (page.role != "user" or not words(line) or without_line(raw, line) == raw):
        raise BadInput(
            "Nothing was deleted: give a line of a user's message, exactly as its page has it.", param="text"
        )
    pages = archive.pages(info.tenant, info.id, refused=True)
    before = _messages([one for one in pages if one.end <= page.position])
    after = _messages([one for one in pages if one.position >= page.end])
    system = [archive.decode(info.dialect, raw) for raw in archive.transcript(info.tenant, info.id).system]
    doomed = [*_in_other_branches(archive, found, before[-1].content_hash if before else b""), found]
    ids, kept = tuple(one.page.id for one in doomed), fingerprint(before, page.messages, after, system, info.name)
    # The records come first and the page itself last, so that a deletion which is cut short can be repeated.
    archive.deletions.add(info.tenant, info.user, page.id, of_line(kept, line) if line else kept)
    archive.deletions.note(info.tenant, Erasure(time.time(), pages=ids, trees=(info.tree,)))
    stays = [*(one.searchable for one in (*before, *after)), page.text.replace(line, "\n") if line else ""]
    cut = _Cut(line, blank, Excerpts([line or page.text], stays))
    done = [_delete(archive, one, cut, purge) for one in doomed]
    return Forgotten(
        sessions=(),
        page_ids=ids,
        quoting_sessions=tuple(sorted({session for one in done for session in one.quoting_sessions})),
        pins=tuple(pin for one in done for pin in one.pins),
    )


def _messages(pages: Sequence[Page]) -> list[Message]:
    """The pages' messages as their client probably has them. A deleted tool call loses its placeholder text."""
    return [replace(one, text="") if page.deleted and one.calls else one for page in pages for one in page.messages]


def _in_other_branches(archive: Archive, found: Located, follows: bytes) -> list[Located]:
    """Find copies of a page under other ids, which an earlier edit or a move to a workspace has created.

    The same words at another place in the chat are a different page, and are not included.
    """
    tenant, hashes = found.session.tenant, [entry.message.content_hash for entry in found.page.entries]
    alike: dict[str, None] = {}
    for info in other_branches(archive, [found.session]):
        pages = archive.pages(tenant, info.id, refused=True)
        if info.tree != found.session.tree or any(page.id == found.page.id for page in pages):
            continue
        for last, page in zip([None, *pages], pages, strict=False):
            in_place = page.position == found.page.position or (
                last and last.entries[-1].message.content_hash == follows
            )
            if in_place and not page.deleted and [entry.message.content_hash for entry in page.entries] == hashes:
                alike[page.id] = None
    return list(filter(None, (archive.locate(tenant, page_id) for page_id in alike)))


def _delete(archive: Archive, found: Located, cut: _Cut, purge: Purge) -> Forgotten:
    page, tenant, tree_id = found.page, found.session.tenant, found.session.tree
    pins = _unpin(archive, tenant, page.id, cut.line)
    quoting = archive.trees.copies.remove(tenant, [page.id], but=[tree_id], redact=cut.excerpts.removed_from)
    with archive.trees.open(tenant, tree_id) as tree:
        if found.session.id not in tree.branches:
            raise NotFound(f"There is no page {page.id!r}.")
        parent = found.asked
        for entry in page.entries:
            if entry.id not in tree.nodes:  # A reply that has yet to be sent back.
                event = Event(Kind.MESSAGE, entry.id, tenant, parent=parent, position=entry.position, time=entry.time)
                event.role, event.meta = "assistant", {"dialect": found.session.dialect}
                tree.add(cut.applied(archive, event, entry))
            parent = entry.id
        # If another session has different results for the same tool call, the call is part of its page too, and stays.
        nodes = [tree.nodes[entry.id] for entry in page.entries]
        own = max((at for at in range(1, len(nodes)) if _is_forked(nodes[at - 1])), default=0)
        with archive.trees.rewriting(tenant, tree_id) as events:
            sessions = _blank_out(archive, events, page.entries[own:], nodes[own].record.parent, cut)
    purge(tenant, sessions, [page.id])
    quoting |= archive.trees.copies.bury(tenant, [page.id], cut.excerpts.removed_from)
    pins += _unpin(archive, tenant, page.id, cut.line)
    return Forgotten((), (page.id,), tuple(sorted({*quoting, *sessions})), tuple(pins))


def _unpin(archive: Archive, tenant: str, page_id: str, line: str | None) -> list[str]:
    """Remove a page's pins. Where only a line goes, whatever else they hold is pinned again."""
    doomed = [pin for pin in archive.pins.of(tenant) if pin.page_id == page_id and (line or "") in pin.text]
    for pin in doomed:
        if line and words(pin.text.replace(line, " ")):
            rest = msgspec.structs.replace(pin, id=new_pin_id(), text=pin.text.replace(line, MARK))
            archive.pins.add(rest, math.inf)
    return archive.pins.remove(tenant, lambda pin: pin in doomed)


def _is_forked(node: Node) -> bool:
    return len({child for child in node.children.values() if "deleted" not in child.record.meta}) > 1


def _blank_out(archive: Archive, events: list[Event], entries: Sequence[Entry], asked: str, cut: _Cut) -> list[str]:
    """Rewrite a tree's events. Returns the sessions that hold the page."""
    own, later, log = {entry.id: entry for entry in entries}, {entries[0].id}, archive.log
    for event in events:
        if event.kind == Kind.MESSAGE and event.parent in later:
            later.add(event.key)
    heads = {event.session: event.parent for event in events if event.kind == Kind.HEAD}
    holders = {session for session, head in heads.items() if head in later}
    # Each reply was also stored as it was relayed. Empty that row but keep it: rewritten histories find their session
    # by it.
    answers = [e for e in events if e.parent == asked and entries[0].message.role == "assistant"]
    holders.update(
        e.session for e in answers if e.kind == Kind.REPLY and e.meta["digest"] == entries[0].message.content_hash.hex()
    )
    answers = [e for e in answers if e.session in holders]
    replies = [replace(e, meta={**e.meta, "sizes": []}, body=b"") for e in answers if e.kind == Kind.REPLY]
    chains = [e for e in answers if e.kind == Kind.CHAIN]
    messages = [cut.applied(archive, e, own[e.key]) for e in events if e.kind == Kind.MESSAGE and e.key in own]
    overwrite(log, [*messages, *replies])
    # A label's body is the question that it was for.
    questions = {checksum(entry.message.text[:QUERY_CHARS].encode(errors="replace")) for entry in entries}

    def has_text(event: Event) -> bool:
        if event.kind == Kind.SPELLING:
            return event.parent in own
        if event.kind == Kind.DIGEST:
            return event.parent in later
        return event.kind == Kind.FEEDBACK and event.checksum in questions

    log.remove([*chains, *filter(has_text, events)])
    copies.scrub(
        log, events, lambda e: e.parent in later or (e.kind == Kind.ROUNDS and e in answers), cut.excerpts.removed_from
    )
    return sorted(holders)
