"""The archive's one record type. Everything that Memex knows is a fold over these, in `seq` order."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate, pairwise
from typing import Any

REPLY_PREFIX_CHARS = 20
"""So much of a reply's key follows from its words, so that a history which holds the reply can find it."""


class Kind(StrEnum):
    """What an event records. Its `parent` is the message that it hangs on."""

    MESSAGE = "message"
    """A node of a conversation tree, as first sent. `key` is its id."""
    SPELLING = "spelling"
    """The bytes in which one session now sends a message."""
    JUMP = "jump"
    """Where a trimmed or compacted history resumes."""
    HEAD = "head"
    """A session's newest message."""
    PREAMBLE = "preamble"
    """A session's system prompt and tool schemas."""
    NOTES = "notes"
    """Messages that a session's client puts into its history for now. Its head says where."""
    PLAN = "plan"
    """A view, as a difference from an earlier plan. `role` is its lane."""
    REPLY = "reply"
    """A reply as the client saw it."""
    ROUNDS = "rounds"
    """The memory-tool rounds behind a reply."""
    CHAIN = "chain"
    """A reply that the upstream keeps, under a key made of its id there."""
    TRACE = "trace"
    """What was done with one request."""
    FEEDBACK = "feedback"
    """A label on a page or on a pair of answers. The body is the question that it was for."""
    PURGE = "purge"
    """Forgotten sessions that an upstream has yet to be told about."""
    DIGEST = "digest"
    """A model's summary of the messages from `position` up to its parent."""
    PIN = "pin"
    """A text that every view of some scope holds. It belongs to no tree."""
    FINGERPRINT = "fingerprint"
    """Hashes by which a deleted page is known again. It belongs to no tree."""
    ERASURE = "erasure"
    """The ids of what was deleted on request, so that an import does not bring it back. It belongs to no tree."""
    RESET = "reset"
    """In a shared archive: events of this tree were deleted, so copies of it in memory are void.

    With no tree it is a tombstone for the pages that it `quotes`.
    """


@dataclass(slots=True, eq=False)
class Origin:
    """What the writer knows of the copy of a shared tree through which an event was added."""

    seen: int = 0
    """The newest event that it has folded in."""
    stale: bool = False
    """Another process took one of its steps first. It may still save replies."""
    reset: bool = False
    """Events were deleted under it. It may save nothing."""


@dataclass(slots=True, eq=False)
class Event:
    """One row. Once it is saved, `seq` is set and `body` is let go; `EventLog.bodies` brings it back."""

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


def message_key(parent_id: str, digest: bytes) -> str:
    """The id of a message, which so covers all that came before it."""
    return checksum(parent_id.encode() + digest)


EMPTY = checksum(b"")


def derive_key(*parts: object) -> str:
    """A key that is the same wherever the same parts meet."""
    return checksum(json.dumps(parts).encode())


def split_parts(event: Event, body: bytes) -> list[bytes]:
    """The pieces of a body that was stored joined, with their lengths as `meta["sizes"]`."""
    return [body[start:end] for start, end in pairwise(accumulate(event.meta["sizes"], initial=0))]


def sizes(parts: Sequence[bytes]) -> list[int]:
    """What `split_parts` needs."""
    return [len(part) for part in parts]
