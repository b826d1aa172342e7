"""The archive's one record type. All of Memex's state is rebuilt by applying these events in `seq` order."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate, pairwise
from typing import Any

REPLY_PREFIX_CHARS = 20
"""The length of the part of a reply's key that is derived from its text, so that a history can look it up."""


class Kind(StrEnum):
    """What an event records. An event's `parent` is the id of the message that it is attached to."""

    MESSAGE = "message"
    """A node of a conversation tree, as first sent. `key` is its id."""
    SPELLING = "spelling"
    """The bytes that one session now sends for a message, where they differ from those first stored."""
    JUMP = "jump"
    """A link to the message at which a history resumes after its client trimmed or compacted it."""
    HEAD = "head"
    """A session's newest message."""
    PREAMBLE = "preamble"
    """A session's system prompt and tool schemas."""
    NOTES = "notes"
    """Temporary messages that a client has inserted into a session's history. The head event has their positions."""
    PLAN = "plan"
    """A view, stored as its difference from an earlier plan. `role` holds its lane, which keeps shadow views apart."""
    REPLY = "reply"
    """A reply as the client saw it."""
    ROUNDS = "rounds"
    """The hidden rounds of memory-tool calls that led to a reply."""
    CHAIN = "chain"
    """A reply that the upstream keeps, under a key made of its id there."""
    TRACE = "trace"
    """What was done with one request."""
    FEEDBACK = "feedback"
    """A label on a page or on a pair of answers. The body is the question that it was for."""
    PURGE = "purge"
    """Forgotten sessions that an upstream has yet to be told about."""
    DIGEST = "digest"
    """A catalog digest: a model's one-line summary of the messages from `position` up to its parent."""
    PIN = "pin"
    """A user's pin: a text for every view of a session, an end user or a workspace. It belongs to no tree."""
    FINGERPRINT = "fingerprint"
    """Hashes by which a deleted page is known again. It belongs to no tree."""
    ERASURE = "erasure"
    """The ids of what was deleted on request, so that an import does not bring it back. It belongs to no tree."""
    RESET = "reset"
    """In a shared archive, a notice that events of this tree were deleted, so copies of it in memory are invalid.

    With no tree, it is a tombstone for the pages in its `quotes`: see `tree.copies`.
    """


@dataclass(slots=True, eq=False)
class Origin:
    """What the writer knows of the copy of a shared tree through which an event was added."""

    seen: int = 0
    """The `seq` of the newest event that the copy has applied."""
    stale: bool = False
    """Another process wrote one of the copy's messages or plans first. The copy may now save only replies."""
    reset: bool = False
    """Events of the tree were deleted after the copy was loaded. It may save nothing more."""


@dataclass(slots=True, eq=False)
class Event:
    """One row of the log. Once it is saved, `seq` is set and `body` is freed; `EventLog.bodies` reads it back."""

    kind: str
    key: str
    tenant: str
    tree: str = ""
    session: str = ""
    parent: str = ""
    position: int = 0
    role: str = ""
    tokens: int = 0
    time: float = 0.0
    meta: dict[str, Any] = field(default_factory=dict)
    quotes: tuple[str, ...] = ()
    """Ids of the pages that `body` copies from, so that forgetting them finds it."""
    checksum: str = ""
    body: bytes = b""
    seq: int = 0
    origin: Origin | None = None

    def __post_init__(self) -> None:
        self.checksum = self.checksum or checksum(self.body)


def checksum(data: bytes) -> str:
    """128 bits of SHA-256, in hex."""
    return hashlib.sha256(data).hexdigest()[:32]


def message_key(parent_id: str, content_hash: bytes) -> str:
    """A message's id: a hash of its parent's id and its own message hash, which thus covers all earlier messages."""
    return checksum(parent_id.encode() + content_hash)


EMPTY = checksum(b"")


def derive_key(*parts: object) -> str:
    """A deterministic key: the same parts give the same key in every process."""
    return checksum(json.dumps(parts).encode())


def split_parts(event: Event, body: bytes) -> list[bytes]:
    """The pieces of a body that was stored joined, with their lengths as `meta["sizes"]`."""
    return [body[start:end] for start, end in pairwise(accumulate(event.meta["sizes"], initial=0))]


def sizes(parts: Sequence[bytes]) -> list[int]:
    """The value of `meta["sizes"]` for a body joined from these parts, which `split_parts` needs."""
    return [len(part) for part in parts]
