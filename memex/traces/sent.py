"""A past request as the model read it: every message's text, why it is there, and what had left."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from memex.config.model_specs import ModelSpec
from memex.dialects import reasoning
from memex.engine import memory_tools
from memex.errors import ArchiveError, BadInput, NotFound
from memex.policies import code, harm
from memex.policies.materializer import Item, Note, view_texts
from memex.policies.messages import Entry, Message
from memex.policies.pages import Page, paginate
from memex.policies.text import analyzer
from memex.policies.views import History, Splice, View
from memex.store import traces
from memex.store.archive import Archive
from memex.store.labels import ViewName
from memex.store.traces import Lane, Record
from memex.traces import detail, rebuild

Json = dict[str, Any]

_BLOCK = re.compile(r"(?=<memex-[a-z]+>[\n#])")
_BLOCK_KIND = re.compile(r"<memex-([a-z]+)>")
_WORD = re.compile(r"\w{3,40}")
_MOST_WORDS, _MOST_MISSING, _QUESTION_CHARS = 8, 20, 4000
_KEPT_FOR = {
    "task": "the first or the current task",
    "words": "the user's own words",
    "answered": "a reply that the user answered",
    "answer": "the final answer to an earlier task",
    "instructions": "instructions in force",
    "plan": "the plan in force",
    "source": "the ticket, specification or review that a task is about",
    "document": "an attached document",
    "state": "it changes how later messages are read, or is a call that is still open",
    "needed": "another kept message needs it",
}
"""The wording of each value of `keep.candidates.Why`."""
_ADDED_FOR = {
    "facts": "the policy's core facts",
    "pins": "pinned",
    "profile": "what the user has said of themselves",
    "state": "open tasks, running jobs and the last test results",
    "gap": "says which messages left here",
    "catalog": "a list of what has left",
    "trail": "a record of the steps that have left",
    "files": "the files that are being worked on",
    "recall": "found by searching for this message",
}


def describe(archive: Archive, record: Record, name: ViewName | None, spec: ModelSpec) -> Json:
    """Describe one view of a request, message by message. With no `name`, it is the one that went upstream."""
    past, lanes = rebuild.past(archive, record), detail.lanes(record)
    forwarded: ViewName = "served" if "served" in lanes and record.trace.mode != "shadow" else "direct"
    name = name or forwarded
    view, lane = past.scene.views.get(name), lanes.get(name)
    if name != "direct" and lane is None:
        raise BadInput(f"Request {record.id} has no '{name}' view.", param="view")
    if lane and view is None:
        raise NotFound("This view is gone: it held text that has since been forgotten.")
    history, read = replace(past.history, pages=paginate(past.history.entries)), past.dialect.read
    messages: list[Json] = [_message(read(raw)) | {"why": "the system prompt"} for raw in past.system]
    if view and not view.untouched:
        kept = _kept(view)
        for item, raw in past.laid_out(view, spec):
            if not reasoning.is_void(raw):
                messages.append(_placed(history, item, read(raw), kept))
    else:
        entries = {id(entry.message.raw): entry for entry in history.entries}
        messages += (_placed(history, entries.get(id(raw)), read(raw), {}) for raw in past.sent)
    text = "\n".join(part["text"] for one in messages for part in one["parts"])
    rounds, reply = (list(map(read, raws)) for raws in traces.answer(archive, record))
    ours = memory_tools.definitions(view.epoch.tool_names, view.epoch.tools_edition) if view else ()
    return {
        "id": record.id,
        "view": name,
        "forwarded": name == forwarded,
        "tools": past.tools.decode(errors="replace"),
        "memory_tools": [{"name": tool.name, "description": tool.description} for tool in ours],
        "messages": messages,
        "rounds": list(map(_message, rounds)) if name == forwarded else [],
        "reply": list(map(_message, reply)),
        "left": _left(history, view, text) if view and not view.untouched else [],
        "recalled": _recalled(archive, record, history, view, lane) if view and lane else [],
        "missing": _missing(history, view, reply, text) if view and lane and lane.blind_steps else [],
    }


def _message(message: Message, added: str = "") -> Json:
    """A message as parts that hold all of its text. What Memex has `added` behind it becomes parts of its own."""
    parts: list[Json] = [{"kind": "thinking", "text": message.thinking}] if message.thinking else []
    results: list[Json] = [{"kind": "result", "text": result.text} for result in message.results]
    words: list[Json] = [{"kind": "text", "text": message.text}] if message.text else []
    if added and (hosts := results or words) and hosts[-1]["text"].endswith(added):
        hosts[-1]["text"] = hosts[-1]["text"].removesuffix(added)
        hosts.extend(map(_added, filter(None, _BLOCK.split(added))))
    parts += [*results, *words]
    parts += ({"kind": "call", "name": call.name, "text": call.arguments} for call in message.calls)
    parts += ({"kind": "media", "name": item.kind, "text": ""} for item in message.media)
    parts += [{"kind": "other", "text": message.extra}] if message.extra else []
    return {"role": message.role, "parts": parts}


def _added(block: str) -> Json:
    kind = found[1] if (found := _BLOCK_KIND.match(block)) else ""
    return {"kind": "added", "name": kind, "text": block, "why": _ADDED_FOR.get(kind, "")}


def _placed(history: History, item: Item | None, message: Message, kept: Mapping[int, str]) -> Json:
    if isinstance(item, Note):
        added = item.text if item.role == "user" else ""
        return _message(message, added) | {"why": "Memex wrote this in place of what has left", "ours": True}
    if isinstance(item, Splice):
        return _message(message) | {"why": "what the model really said, with its calls to the memory tools"}
    entry, edit = item if isinstance(item, tuple) else (item, None)
    found = _message(message, edit.append if edit else "")
    if entry is None or not entry.id:
        return found | {"why": "a note that the client has put in for now"}
    place = {"position": entry.position, "page_id": history.pages[history.page_at(entry.position)].id}
    return found | place | {"why": kept.get(entry.position, ""), "shortened": bool(edit and edit.takes_out)}


def _kept(view: View) -> dict[int, str]:
    """Why each position is in view, as the eviction recorded it at the time."""
    epoch = view.epoch
    reasons = dict.fromkeys(range(epoch.cut, view.length), "recent" if epoch.cut else "")
    reasons |= dict.fromkeys(epoch.retained, "kept, for a reason that this older trace does not record")
    return reasons | {at: _KEPT_FOR.get(why, why) for at, why in zip(epoch.retained, epoch.why, strict=False)}


def _lines(page: Page) -> Iterator[str]:
    return filter(None, map(str.strip, page.text.splitlines()))


def _left(history: History, view: View, text: str) -> list[Json]:
    """List every page that is not wholly in view. For one that is partly there, count the lines that were sent."""
    states, found = detail.states(history, view), []
    for page in (page for page in history.pages if states[page.id] not in ("prefix", "tail")):
        found.append(detail.listed(page) | {"state": states[page.id], "deleted": page.deleted})
        if states[page.id] != "archived":
            lines = list(_lines(page))
            found[-1] |= {"lines": len(lines), "lines_sent": sum(line in text for line in lines)}
    return found


def _recalled(archive: Archive, record: Record, history: History, view: View, lane: Lane) -> list[Json]:
    """This request's candidates, best first, with the words that each shares with the question."""
    own, question = {page.id: page for page in history.pages}, history.newest_user()
    words = _WORD.findall(question.message.text[:_QUESTION_CHARS].casefold() if question else "")
    asked = {word: set(analyzer.terms(word)) for word in words}
    found: list[Json] = []
    for page_id, score in sorted((lane.omitted_scores | lane.scores).items(), key=lambda pair: -pair[1]):
        page = own.get(page_id)
        with suppress(ArchiveError):
            page = page or archive.page(record.tenant, page_id)
        if page:
            held = set(analyzer.terms(page.text))
            shared = [word for word, terms in asked.items() if terms and terms <= held][:_MOST_WORDS]
            about = {"confidence": score, "sent": page_id in view.recalled, "other_session": page_id not in own}
            found.append(detail.listed(page) | about | {"words": shared})
    return found


def _missing(history: History, view: View, reply: Sequence[Message], text: str) -> list[Json]:
    """What the model's real step used that this view lacks, and the newest page that has it."""
    if (needs := harm.needs(reply)) is None:
        return []
    texts = [code.readable(entry.message) for entry in history.entries]
    lost = harm.harm(needs, "\n".join((text, *view_texts(history, view))), lambda: "\n".join(texts)).missing

    def source(one: str) -> Entry:
        return next(entry for entry, held in zip(history.entries[::-1], texts[::-1], strict=True) if one in held)

    pages = ((one, history.pages[history.page_at(source(one).position)]) for one in lost[:_MOST_MISSING])
    return [{"text": one, "page_id": page.id, "position": page.position} for one, page in pages]
