"""Finds one person's deleted pages in a request, and takes them out.

A message counts as holding a deleted page if any of three rules applies. The less a text says, the more its
surroundings have to agree, because deleting one "yes" must not remove every other.

1. *Anywhere.* The message has one of the page's attachments, or most of its typed words, and those are too many to
   recur by chance. This applies in any conversation and on any route. It does not apply to a single deleted line:
   somebody who has removed a rule from their user profile may well state it again.
2. *In the same conversation*, which is recognised by its name or by the messages near the page. The message has half of
   the page, or half of the message is from the page. The result of a later tool call is exempt: it is new, and the
   model gets it.
3. *At the page's own place*, which is recognised by the id of its tool call, or by its position and its neighbours.
   There it is enough that the message says the same thing.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from cachetools import LRUCache

from memex.errors import BadInput
from memex.policies.deletion import text
from memex.policies.deletion.fingerprints import Clause, Fingerprint, call_ids, session_key, spoken_key
from memex.policies.messages import Message

Decode = Callable[[str, bytes], Message]
Blank = Callable[[str, bytes, str], bytes]
"""A function that empties a message, given its dialect's name, its JSON and a placeholder text."""

_TELLING_BYTES = 16
"""The least text that identifies a page, about four words. Less can recur by chance, so only rule 3 applies to it."""
_ANYWHERE_SHARE = 0.6
_UNIQUE_ID_CHARS = 16
"""The shortest tool call id that identifies a conversation. Some servers just number their calls."""
_REMEMBERED_MESSAGES = 50_000


@dataclass(frozen=True, slots=True)
class _Reading:
    """What the rules need to know of one message."""

    found: frozenset[int]
    """The deleted clauses that it holds."""
    size: int
    content_hash: str = ""
    spoken: int = 0
    calls: tuple[str, ...] = ()


class _Page:
    """A fingerprint, and the rules that depend on one message only."""

    def __init__(self, kept: Fingerprint) -> None:
        self.kept = kept
        self.clauses = {clause.key: clause for clause in kept.clauses}
        self._typed = {clause.key for clause in kept.clauses if clause.typed}
        self._typed_size = sum(self.clauses[key].size for key in self._typed)
        self._own_size = sum(clause.size for clause in kept.clauses if not clause.shared)

    def _own(self, message: _Reading) -> list[Clause]:
        return [self.clauses[key] for key in message.found & self.clauses.keys() if not self.clauses[key].shared]

    def is_anywhere(self, message: _Reading) -> bool:
        """Whether rule 1 finds this page in the message."""
        own = [] if self.kept.is_line else self._own(message)
        typed = sum(clause.size for clause in own if clause.typed)
        return typed >= max(_TELLING_BYTES, _ANYWHERE_SHARE * self._typed_size) or any(not one.words for one in own)

    def is_much_of(self, message: _Reading) -> bool:
        """Whether the message has half of the page or is half made of it, as rule 2 requires."""
        size = sum(clause.size for clause in self._own(message))
        return size >= _TELLING_BYTES and 2 * size >= min(self._own_size, message.size)

    def says_the_same(self, message: _Reading) -> bool:
        """Whether the message is close enough to the page for rule 3."""
        size = sum(self.clauses[key].size for key in message.found & self.clauses.keys())
        whole = bool(self._typed) and self._typed <= message.found
        return message.content_hash in self.kept.message_hashes or whole or 0 < message.size <= 2 * size


class _Request:
    """The places of a request's messages, for the rules that depend on their surroundings."""

    def __init__(self, messages: Sequence[_Reading], name: str) -> None:
        self.messages, self._session = messages, session_key(name)
        self._spoken = [message.spoken for message in messages if message.spoken]
        self._said, self._ordinals, self._calls, count = set(self._spoken), [], dict[str, int](), 0
        for message in messages:
            self._ordinals.append(count)
            count += bool(message.spoken)
            for call in message.calls:
                self._calls.setdefault(call, len(self._calls))

    def holds(self, page: _Page, index: int) -> bool:
        """Whether the message at `index` holds the deleted page, by any of the three rules."""
        message, kept = self.messages[index], page.kept
        if page.is_anywhere(message):
            return True
        known = self._is_conversation(kept)
        if message.calls and kept.calls:
            return self._is_its_call(page, message, known)
        if known and not message.calls and page.is_much_of(message):
            return True
        same = (
            message.content_hash in kept.message_hashes if kept.is_line and not known else page.says_the_same(message)
        )
        return same and self._is_place(kept, index, known)

    def _is_its_call(self, page: _Page, message: _Reading, known: bool) -> bool:
        kept = page.kept
        # A client that changes its API may give the calls other ids.
        renumbered = known and self._calls.keys().isdisjoint(kept.calls)
        own = range(kept.first_call, kept.first_call + len(kept.calls) if renumbered else 0)
        if not any(call in kept.calls or self._calls[call] in own for call in message.calls):
            return False
        may_be_it = known or not (kept.landmarks or self._is_renamed(kept))
        return page.is_much_of(message) or (may_be_it and page.says_the_same(message))

    def _is_renamed(self, kept: Fingerprint) -> bool:
        return bool(kept.session and self._session) and kept.session != self._session

    def _is_conversation(self, kept: Fingerprint) -> bool:
        present = len(self._said.intersection(kept.landmarks))
        is_named = bool(kept.session) and kept.session == self._session
        has_call = any(len(call) >= _UNIQUE_ID_CHARS and call in self._calls for call in kept.calls)
        return is_named or has_call or present >= max(1 + self._is_renamed(kept), len(kept.landmarks) / 2)

    def _is_place(self, kept: Fingerprint, index: int, known: bool) -> bool:
        ordinal = self._ordinals[index]
        following = ordinal + bool(self.messages[index].spoken)
        before = self._spoken[ordinal - 1] if ordinal else 0
        after = self._spoken[following] if following < len(self._spoken) else 0
        sides = [key for key, own in ((before, kept.before), (after, kept.after)) if key and key == own]
        in_line, between = ordinal == kept.ordinal, len(sides) == 2 and not kept.repeated
        if known:
            beside_landmark = any(key in kept.landmarks for key in sides)
            return beside_landmark or between or (in_line and (bool(sides) or not kept.repeated))
        # Nothing identifies the conversation, so it has to look the same as far as it goes.
        alike = between or (in_line and (bool(sides) or not (before or after)))
        return alike and not self._is_renamed(kept) and (not kept.landmarks or not after)


class Screen:
    """The deleted pages of one person. Thread-safe. A message is read once, however often its client sends it."""

    def __init__(self, fingerprints: Sequence[Fingerprint], decode: Decode, blank: Blank | None) -> None:
        self._decode, self._blank = decode, blank
        self._pages = [_Page(kept) for kept in fingerprints]
        self._holders = defaultdict[int | str, list[_Page]](list)
        """The deleted pages, indexed by their clauses' keys and their message hashes."""
        self._lengths = defaultdict[int, set[int]](set)
        """For each hash of opening words, the lengths in words of the deleted clauses that start with them."""
        for page in self._pages:
            for key in list[int | str]([*page.clauses, *page.kept.message_hashes]):
                self._holders[key].append(page)
            for clause in (clause for clause in page.kept.clauses if clause.words):
                self._lengths[clause.opening].add(clause.words)
        self._readings = LRUCache[tuple[str, int, int], _Reading](_REMEMBERED_MESSAGES)
        self._lock = threading.Lock()

    def history(self, dialect: str, raws: Sequence[bytes], name: str) -> dict[int, bytes]:
        """The replacement for each message that holds deleted text, by its index. `name` is the session's name."""
        request, replaced = _Request([self._reading(dialect, raw) for raw in raws], name), {}
        for index, message in enumerate(request.messages):
            if pages := [page for page in self._suspects(message) if request.holds(page, index)]:
                whole = any(
                    message.content_hash in page.kept.message_hashes and not page.kept.is_line for page in pages
                )
                blank = self._blank if whole else None
                replaced[index] = blank(dialect, raws[index], text.MARK) if blank else self._cut(raws[index], pages)
        return replaced

    def field(self, raw: bytes) -> bytes:
        """Remove what rule 1 finds from a JSON value of the request that is not a message."""
        reading = self._reading("", raw)
        pages = [page for page in self._suspects(reading) if page.is_anywhere(reading)]
        return self._cut(raw, pages) if pages else raw

    def _suspects(self, message: _Reading) -> Collection[_Page]:
        keys: list[int | str] = [*message.found, message.content_hash]
        return {page for key in keys for page in self._holders.get(key, ())}

    def _reading(self, dialect: str, raw: bytes) -> _Reading:
        with self._lock:
            reading = self._readings.get(key := (dialect, len(raw), hash(raw)))
        if reading is None:
            reading = self._read(dialect, raw)
            with self._lock:
                self._readings[key] = reading
        return reading

    def _read(self, dialect: str, raw: bytes) -> _Reading:
        texts, attachments = text.contents(_loads(raw))
        each = [text.words(one) for one in texts]
        found = {key for words in each for key, _, _ in self._runs(words)}
        found.update(key for key in attachments if key in self._holders)
        reading = _Reading(frozenset(found), sum(map(text.size, each)))
        # The upstream may take what Memex cannot read, so such a message's text is screened all the same.
        with suppress(BadInput):
            if message := self._decode(dialect, raw) if dialect else None:
                return replace(
                    reading,
                    content_hash=message.content_hash.hex(),
                    spoken=spoken_key(message),
                    calls=call_ids(message),
                )
        return reading

    def _runs(self, words: Sequence[str]) -> Iterator[tuple[int, int, int]]:
        """Each deleted clause among these words: its key, and where it begins and ends."""
        lengths = self._lengths
        for at, (alone, longer) in enumerate(text.openings(words)):
            if alone not in lengths and longer not in lengths:
                continue
            for count in (*lengths.get(alone, ()), *lengths.get(longer, ())):
                if (key := text.hashed(words[at : at + count])) in self._holders and at + count <= len(words):
                    yield key, at, at + count

    def _cut(self, raw: bytes, pages: Sequence[_Page]) -> bytes:
        keys = {key for page in pages for key in page.clauses}

        def reword(one: str) -> str:
            return text.without(one, [(start, end) for key, start, end in self._runs(text.words(one)) if key in keys])

        return json.dumps(text.rewritten(_loads(raw), reword, keys.__contains__), separators=(",", ":")).encode()


def _loads(raw: bytes) -> Any:
    return json.loads(raw.decode(errors="surrogatepass"))
