"""Whether a view is true to its history: order, roles, pairing and exact text.

The check reads only what the client sent and what the upstream got, so it shares no logic with the pager.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from memex.dialects import DIALECTS, wire
from memex.dialects.gaps import NOTICE
from memex.errors import BadInput
from memex.evals.harness import rules
from memex.evals.harness.rig import stage
from memex.evals.harness.scripted import Say
from memex.evals.recall import planted
from memex.evals.replay.runner import DEFAULT_MODEL
from memex.policies import code
from memex.policies.messages import Message
from memex.policies.quoting import defuse
from memex.policies.recall.excerpts import GAP
from memex.policies.text.cues import spoken
from memex.readers.conversation import Conversation, Json

CHECKS = ("order", "roles", "pairing", "text")
_SYSTEM = ("system", "developer")
_ADDED = re.compile(r"(?:\s*(?:<memex-(\w+)>\n.*?\n</memex-\1>|<memex-gap>[^<\n]*</memex-gap>))*+", re.DOTALL)
_CLOSING = "</memex-recall>\n\nWith those records in mind"
_RECALL = re.compile(r"<memex-recall>\n(.*?)\n</memex-recall>", re.DOTALL)
_LABEL = re.compile(r"^#(\d+) (user|assistant|tool|system): ", re.MULTILINE)
_DAY = re.compile(r"\n\d{1,2} \w+(?: \d{4})?$")
_RECEIPT = re.compile(r"\[archived as page (\w+): \d+ lines, (\d+) characters\]")
_MIDDLE = re.compile(r"\[archived as page (\w+): characters (\d+) to (\d+) are not shown\]")
_ATTACHED = re.compile(r"\n\[archived as page \w+: its attachments\]")
_EDITED = re.compile(r"\[This text has the edits that you made to it later, at ([#\d, ]+)\.\]\n")
_WORD = re.compile(r"[^\W\d]{3,}")
_OPENING_CHARS = 24


class Fault(NamedTuple):
    check: str
    detail: str


def _read(message: Json) -> Message:
    return DIALECTS["chat"].read(wire.dumps(message))


def _said(message: Message) -> str:
    return message.results[0].text if message.results else message.text


def _part(text: str) -> Json:
    return {"type": "text", "text": text}


def _same(shown: Json, sent: Json) -> bool:
    """Whether two messages are equal but for cache markers, which need a text to be spelt as a list of parts."""
    marked = isinstance(shown.get("content"), list) or "cache_control" in sent
    return shown == sent or (marked and wire.content_hash(shown) == wire.content_hash(sent))


def _is_note(shown: Json) -> bool:
    """Whether Memex wrote all of it. In the model's role that may only be the notice that marks a gap."""
    text = _read(shown).text
    blocks = shown["role"] == "user" and text and _ADDED.fullmatch(text)
    return not shown.get("tool_calls") and (text == NOTICE or bool(blocks))


def _tail_start(view: Sequence[Json]) -> int:
    """The index from which the view must have no gaps: that of the first user or tool text after the last catalog."""
    texts = [_said(_read(shown)) if shown["role"] in ("user", "tool") else "" for shown in view]
    marks = ("<memex-catalog>", "<memex-trail>", "<memex-gap>")
    listed = next((at for at in reversed(range(len(view))) if any(mark in texts[at] for mark in marks)), -1)
    return next((at for at in range(listed + 1, len(view)) if texts[at]), len(view))


class Checker:
    """Checks the views of one conversation. `page_text` gives the archive's text of a page, if it has the page."""

    def __init__(self, messages: Sequence[Json], page_text: Callable[[str], str | None] | None = None) -> None:
        self._messages, self._page_text = messages, page_text
        self._lead = next((at for at, m in enumerate(messages) if m["role"] not in _SYSTEM), len(messages))
        self._neutral: dict[int, Message] = {}
        self.counts = Counter[str]()
        """How many messages, receipts and recalled quotes were compared."""

    def check(self, view: Sequence[Json], length: int | None = None) -> list[Fault]:
        """What is wrong with `view`, as the view of the first `length` messages."""
        history = self._messages[:length]
        faults = [Fault("pairing", rule) for rule in sorted(rules.violations(view) - rules.violations(history))]
        if len(view) < self._lead or not all(map(_same, view[: self._lead], history)):
            return [*faults, Fault("text", "the system prompt differs")]
        at, tail = len(history), _tail_start(view)
        for index in range(len(view) - 1, self._lead - 1, -1):
            shown: Json | None = view[index]
            self.counts["messages"] += 1
            while shown:
                # The tail has no holes, and ends on the newest message.
                reach = at - 1 if index >= tail or at == len(history) else self._lead
                found = self._find(shown, range(at - 1, max(reach, self._lead) - 1, -1))
                if index < tail and (self._is_moved(shown, at) or (found is None and _is_note(shown))):
                    break
                if found is None:
                    return [*faults, self._diagnose(shown, index, len(history))]
                at, part, shown = found
                faults += self._edits(part, at, len(history)) if not _same(part, history[at]) else ()
        return faults if at < len(history) else [*faults, Fault("order", "the newest message is missing")]

    def _find(self, shown: Json, places: range) -> tuple[int, Json, Json | None] | None:
        """Find the newest of these history positions that `shown` stands for.

        A user message may be several that were merged across a gap. So this returns the position, the part of `shown`
        that matches it, and any text before that part.
        """
        text = _read(shown).text if shown["role"] == "user" else ""
        for place in places:
            if self._stands_for(shown, place):
                return place, shown, None
            openings = (self._message(place).text[:_OPENING_CHARS], "[archived as page ") if text else ()
            starts = (found.start() for one in openings for found in re.finditer(f"(?<=\n){re.escape(one)}", text))
            for start in sorted(starts, reverse=True):
                if self._stands_for(part := {**shown, "content": text[start:]}, place):
                    # Strings are joined by a blank line, and parts are read with a line break between them.
                    rest = text[: start - 2] if isinstance(shown["content"], str) else [_part(text[: start - 1])]
                    return place, part, {**shown, "content": rest}
        return None

    def _is_moved(self, shown: Json, before: int) -> bool:
        """Whether it is an earlier system message, which a view may move to after the next user message."""
        return shown["role"] in _SYSTEM and any(_same(shown, sent) for sent in self._messages[self._lead : before - 1])

    def _message(self, place: int) -> Message:
        if place not in self._neutral:
            self._neutral[place] = _read(self._messages[place])
        return self._neutral[place]

    def _stands_for(self, shown: Json, place: int) -> bool:
        sent = self._messages[place]
        if any(shown.get(key) != sent.get(key) for key in ("role", "name", "tool_calls", "tool_call_id")):
            return False
        if _same(shown, sent):
            return True
        text = _said(_read(shown))
        return self._added(text, _said(self._message(place))) is not None or self._is_updated(text, place)

    def _is_updated(self, text: str, place: int) -> bool:
        """Whether this is a document with later edits applied, and has only words from the original and those edits."""
        if not (found := _EDITED.match(text)):
            return False
        steps = [self._lead + int(number) for number in re.findall(r"\d+", found[1])]
        if not all(place < at < len(self._messages) for at in steps):
            return False
        sources = [_said(self._message(place)), *(part for at in steps for part in code.texts_of(self._message(at)))]
        body = text[found.end() :].partition("<memex-")[0]
        return set(_WORD.findall(body)) <= set(_WORD.findall("\n".join(sources)))

    @staticmethod
    def _added(text: str, original: str) -> str | None:
        """What Memex appended to `original` or to an exact stand-in for it; None if `text` is neither."""
        for ending in (f": {defuse(spoken(original).strip())}", ", reply to the message before them."):
            text = text[: len(original)] + text[len(original) :].replace(_CLOSING + ending, "</memex-recall>")
        forms, parts, done = [original], list[str](), 0
        if (receipt := _RECEIPT.match(text)) and int(receipt[2]) == len(original):
            # The user's words at the end of a result stay behind its receipt.
            words = text[receipt.end() + 1 :].partition("\n\n<memex-")[0]
            forms += [receipt[0], *([f"{receipt[0]}\n{words}"] if original.endswith(words) else [])]
        if attached := _ATTACHED.search(text):
            forms.append(defuse(original) + attached[0])
        for gap in _MIDDLE.finditer(text):
            parts, done = [*parts, defuse(original[done : int(gap[2])]), gap[0]], int(gap[3])
            forms.append("\n".join(filter(None, (*parts, defuse(original[done:])))))
        return next((text[len(f) :] for f in forms if text.startswith(f) and _ADDED.fullmatch(text, len(f))), None)

    def _edits(self, shown: Json, place: int, length: int) -> Iterator[Fault]:
        text, original = _said(_read(shown)), _said(self._message(place))
        if not text.startswith(original) and (receipt := _RECEIPT.match(text) or _MIDDLE.search(text)):
            self.counts["receipts"] += 1
            if self._page_text and original not in (self._page_text(receipt[1]) or ""):
                yield Fault("text", f"the receipt for #{place - self._lead} names a page that does not hold it")
        for block in _RECALL.findall(self._added(text, original) or ""):
            yield from self._quotes(block, length)

    def _page(self, place: int) -> tuple[str, str]:
        """The role and the text of the span that starts here, as it may be quoted."""
        end = place + 1
        while end < len(self._messages) and self._messages[end]["role"] == "tool":
            end += 1
        texts = (self._message(at).searchable for at in range(place, end))
        return "tool" if end > place + 1 else self._message(place).role, defuse("\n".join(filter(None, texts)))

    def _quotes(self, block: str, length: int) -> Iterator[Fault]:
        parts, before, text = _LABEL.split(block)[1:], -1, ""
        if not parts:
            yield Fault("text", "a recall quotes no message by its position")
        for number, role, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            if f"#{number} {role}: " in text:
                continue  # It only looks like a label: it is part of the page before.
            self.counts["quotes"] += 1
            position = int(number)
            if not before < position < length - self._lead:
                yield Fault("order", f"the quote of #{position} is out of order")
                return
            before, (said_by, text) = position, self._page(position + self._lead)
            if role != said_by:
                yield Fault("roles", f"#{position} is quoted as {role}, and was {said_by}")
            if not any(_in_order(form, text) for form in (body, _DAY.sub("", body.rstrip("\n")))):
                yield Fault("text", f"the quote of #{position} is not verbatim")

    def _diagnose(self, shown: Json, index: int, length: int) -> Fault:
        places = range(self._lead, length)
        if any(self._stands_for(shown, place) for place in places):
            return Fault("order", f"message {index} of the view is out of order, or a message after it is missing")
        if any(self._stands_for({**shown, "role": self._messages[place]["role"]}, place) for place in places):
            return Fault("roles", f"message {index} of the view has another role than it was sent with")
        return Fault("text", f"message {index} of the view was never sent in that form")


def _in_order(quoted: str, text: str) -> bool:
    runs = (run.strip(" …\n") for run in quoted.split(GAP))
    return -1 not in accumulate(runs, lambda at, run: text.find(run, at), initial=0)


def generated(seed: int) -> list[Conversation]:
    """A chat, a Chinese chat and an agent run, each ending in questions that bring recall."""
    found = []
    for sample in (planted.chat(80, seed), planted.chinese_chat(80, seed), planted.agent_run(40, seed)):
        for probe in sample.probes:
            sample.messages.append({"role": "user", "content": probe.question})
            sample.messages.append({"role": "assistant", "content": probe.answer})
        found.append(Conversation(sample.name, sample.messages))
    return found


def measure(conversation: Conversation, settings: Mapping[str, Any], advance: Callable[[], None]) -> dict[str, Any]:
    """Send each request of a conversation through the real proxy, and check every view."""
    messages, faults, paged = conversation.messages, list[tuple[int, Fault]](), 0
    with stage(settings) as (upstream, rig):
        texts: dict[str, str | None] = {}

        def page_text(page_id: str) -> str | None:
            if page_id not in texts:
                page = rig.services.engine.archive.page(next(iter(rig.services.settings.config.tenants)), page_id)
                texts[page_id] = page.text if page else None
            return texts[page_id]

        checker, ends = Checker(messages, page_text), conversation.request_ends()
        upstream.script = lambda _: Say()
        for number, end in enumerate(ends, 1):
            body = {"model": DEFAULT_MODEL, **conversation.fields, "messages": messages[:end]}
            response = rig.http.post("/v1/chat/completions", content=wire.dumps(body))
            if not response.is_success:
                raise BadInput(f"{conversation.name}: {response.json()['error']['message']}")
            paged += response.headers["x-memex-action"] == "paged"
            faults += [(number, fault) for fault in checker.check(upstream.seen.pop().json["messages"], end)]
            advance()
        exported = rig.http.get(f"/memex/v1/sessions/{response.headers['x-memex-session']}/messages")
    if wire.loads(exported.content).get("messages") != messages[: ends[-1]]:
        faults.append((len(ends), Fault("text", "the archive gives back another history")))
    found = Counter(fault.check for _, fault in faults)
    return {
        "conversation": conversation.name,
        "requests": len(ends),
        "paged": paged,
        **{kind: checker.counts[kind] for kind in ("messages", "receipts", "quotes")},
        **{f"{check}_faults": found[check] for check in CHECKS},
        "faults": [f"request {number}: {fault.detail}" for number, fault in faults[:10]],
    }
