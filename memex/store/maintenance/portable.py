"""Exports a whole archive as one file, which is the same for every back end: JSON Lines compressed with Zstandard.

The file has a header line, then one line for each event in order, and then a closing line with a hash of all the rest.
"""

import base64
import hashlib
import io
import json
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Annotated, Any

import msgspec
import zstandard

from memex.errors import ArchiveError, BadInput
from memex.policies.deletion.fingerprints import Fingerprint
from memex.store.deletions import Erasure
from memex.store.log.database import FORMAT_VERSION, Database
from memex.store.log.events import Event, Kind, checksum
from memex.store.log.reading import Reader, describe
from memex.store.pins import Pin

MAGIC = b"\x28\xb5\x2f\xfd"
"""How every Zstandard file begins."""
_LEVEL = 6
_CHUNK_BYTES = 1 << 20
_MOST_LINE_BYTES = 1 << 30

_Name = Annotated[str, msgspec.Meta(max_length=1024, pattern=r"\A[^\x00]*\Z")]
_Hash = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
_ANSWER = {"sizes": list[int], "plan": str, "reply": str, "digest": str}
_NAMES = dict.fromkeys(("name", "user", "agent", "model", "dialect"), str)
_META: dict[str, dict[str, Any]] = {
    Kind.MESSAGE: {"dialect": str, "digest": str},
    Kind.JUMP: {"to": str, "digest": str},
    Kind.HEAD: {**_NAMES, "workspace": str | None, "side": bool, "gaps": list[tuple[int, int]]},
    Kind.PREAMBLE: {"sizes": list[int]},
    Kind.NOTES: {"sizes": list[int]},
    Kind.PLAN: {"base": str, "adds": bool, "setup": str},
    Kind.REPLY: _ANSWER,
    Kind.ROUNDS: _ANSWER,
    Kind.CHAIN: {"sizes": list[int], "head": int, "intact": bool},
    Kind.PIN: {"id": str, "tenant": str, "time": float},
    Kind.FINGERPRINT: {"user": str},
    Kind.PURGE: {"upstream": str, "sessions": list[str]},
}
"""The `meta` fields that the rest of the code relies on for each kind of event. An import checks for them."""
_BODIES: dict[str, Any] = {Kind.FINGERPRINT: Fingerprint, Kind.ERASURE: Erasure}


class _Opening(msgspec.Struct):
    memex_archive: int
    secret: Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{64})?\Z")] = ""


class _Record(msgspec.Struct, tag_field="line", tag="event", omit_defaults=True):
    kind: Kind
    key: _Name
    tenant: _Name
    tree: _Name
    time: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    checksum: _Hash
    meta: str
    """The event's `meta` as a string of JSON, because it may hold a lone surrogate."""
    session: _Name = ""
    parent: _Name = ""
    position: Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)] = 0
    role: _Name = ""
    tokens: Annotated[int, msgspec.Meta(ge=0, lt=1 << 48)] = 0
    quotes: tuple[_Name, ...] = ()
    body: str = ""
    base64: bool = False
    """For a body that is not UTF-8."""
    damaged: bool = False
    """The body could not be read. The record is exported without one, so that every later check reports it too."""


class _Closing(msgspec.Struct, tag_field="line", tag="end"):
    sha256: str
    failure: str = ""


_LINE = msgspec.json.Decoder(_Record | _Closing)


@dataclass(slots=True)
class Contents:
    """What a file holds. Complete once it has been read to its end."""

    secret: str = ""
    records: int = 0
    sessions: set[str] = field(default_factory=set)
    damaged: list[str] = field(default_factory=list)


def dump(database: Database, tenant: str | None = None) -> Generator[bytes, None, None]:
    """The file's bytes, for the archive as it stood at one moment. A failure half way is written into the file."""
    packer, hasher, failure = zstandard.ZstdCompressor(_LEVEL).compressobj(), hashlib.sha256(), ""
    pending = bytearray()
    try:
        for value in _values(database, tenant):
            hasher.update(line := msgspec.json.encode(value) + b"\n")
            pending += packer.compress(line)
            if len(pending) >= _CHUNK_BYTES:
                yield bytes(pending)
                pending.clear()
    except ArchiveError as error:
        failure = str(error)
    yield bytes(pending + packer.compress(msgspec.json.encode(_Closing(hasher.hexdigest(), failure)) + b"\n"))
    yield packer.flush()


def _values(database: Database, tenant: str | None) -> Iterator[_Opening | _Record]:
    secret = database.query("SELECT value FROM settings WHERE name = 'secret'")[0][0]
    yield _Opening(FORMAT_VERSION, "" if tenant else secret)
    with database.snapshot() as query:
        reader, where = Reader(query), f"kind <> '{Kind.RESET}'" + (" AND tenant = ?" if tenant else "")
        for events in reader.scan(where, [tenant] if tenant else []):
            yield from (_record(event, body) for event, body in reader.salvage(events))


def _record(e: Event, body: bytes | None) -> _Record:
    meta = json.dumps(e.meta, separators=(",", ":"))
    record = _Record(Kind(e.kind), e.key, e.tenant, e.tree, e.time, e.checksum, meta, e.session, e.parent, e.position)
    record.role, record.tokens, record.quotes, record.damaged = e.role, e.tokens, e.quotes, body is None
    try:
        record.body = (body or b"").decode()
    except UnicodeDecodeError:
        record.body, record.base64 = base64.b64encode(body or b"").decode(), True
    return record


def read(file: IO[bytes], contents: Contents) -> Iterator[Event]:
    """Yield a file's events from its start.

    A bad file may raise `BadInput` only after its last event, so read it through once before acting on any.
    """
    file.seek(0)
    unpacker = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    stream, hasher, number = io.BufferedReader(unpacker), hashlib.sha256(), 0
    while True:
        with _at_line(number := number + 1):
            line = stream.readline(_MOST_LINE_BYTES)
            if not line.endswith(b"\n"):
                raise ValueError("it ends too early")
            value = _opening(line) if number == 1 else _LINE.decode(line)
            if isinstance(value, _Closing):
                if value.failure:
                    raise ArchiveError(f"The export was not finished. {value.failure}")
                if value.sha256 != hasher.hexdigest() or stream.read(1):
                    raise ValueError("it is not as it was written")
                return
            event = None if isinstance(value, _Opening) else _event(value)
        hasher.update(line)
        if isinstance(value, _Opening):
            contents.secret = value.secret
        elif event:
            contents.records += 1
            contents.sessions.update([event.session] if event.kind == Kind.HEAD else ())
            contents.damaged += [describe(event)] if value.damaged else ()
            yield event


def check(file: IO[bytes]) -> Contents:
    """Read a file to its end. Raises `BadInput`."""
    contents = Contents()
    for _ in read(file, contents):
        pass
    return contents


@contextmanager
def _at_line(number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError, msgspec.MsgspecError, zstandard.ZstdError) as error:
        raise BadInput(f"This is not a whole Memex archive (line {number}: {str(error)[:200]}).") from None


def _opening(line: bytes) -> _Opening | _Closing:
    if line.startswith(b'{"line":"end"'):
        return msgspec.json.decode(line, type=_Closing)
    opening = msgspec.json.decode(line, type=_Opening)
    if opening.memex_archive > FORMAT_VERSION:
        raise BadInput(
            f"The file has format {opening.memex_archive}, and this Memex reads up to {FORMAT_VERSION}. Upgrade Memex."
        )
    return opening


def _event(r: _Record) -> Event:
    body, meta = base64.b64decode(r.body) if r.base64 else r.body.encode(), json.loads(r.meta)
    if not isinstance(meta, dict) or r.kind == Kind.RESET or (r.kind == Kind.MESSAGE and r.key == r.parent):
        raise ValueError("the record makes no sense")
    for name, kind in _META.get(r.kind, {}).items():
        if name not in meta:
            raise ValueError(f"the record has no '{name}'")
        if not (kind in (str, str | None) and isinstance(meta[name], str)):
            msgspec.convert(meta[name], kind)
    if r.kind == Kind.PIN and (r.base64 or msgspec.convert(meta, Pin).tenant != r.tenant):
        raise ValueError("the pin makes no sense")
    if checksum(body) != r.checksum and not (r.damaged and not body):
        raise ValueError("the body does not match its checksum")
    if r.kind in _BODIES and not r.damaged:
        msgspec.json.decode(body, type=_BODIES[r.kind])
    header = (str(r.kind), r.key, r.tenant, r.tree, r.session, r.parent, r.position, r.role, r.tokens, r.time)
    return Event(*header, meta=meta, quotes=r.quotes, checksum=r.checksum, body=body)
