"""JSON helpers that split a body while keeping the client's exact bytes, and a normal form for hashing."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from memex.errors import BadInput

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_SPACE = re.compile(r"[ \t\r\n]*")
_TYPE_NAMES = {str: "a string", bool: "true or false", int: "a whole number", list: "an array", dict: "an object"}
_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_MAX_DEPTH = 128
_TOO_DEEP = f"The JSON is over the nesting limit of {_MAX_DEPTH} levels."


def loads(raw: bytes) -> Any:
    """Parse JSON, lone surrogates included. Raises `BadInput`."""
    try:
        try:
            return msgspec.json.decode(raw)
        except ValueError:
            return json.loads(raw.decode("utf-8", "surrogatepass"))
    except ValueError as error:
        raise BadInput(f"The body is not valid JSON: {error}") from None
    except RecursionError:
        raise BadInput(_TOO_DEEP) from None


def dumps(value: object) -> bytes:
    """Compact JSON, lone surrogates included."""
    try:
        return msgspec.json.encode(value)
    except (UnicodeEncodeError, OverflowError):
        return json.dumps(value, separators=(",", ":")).encode()


def split_object(body: bytes) -> dict[str, bytes]:
    """An object's values, unparsed."""
    try:
        return {key: bytes(value) for key, value in _OBJECT.decode(body).items()}
    except (ValueError, RecursionError):
        body = body.removeprefix(b"\xef\xbb\xbf")
        if not isinstance(loads(body), dict):
            raise BadInput("The body must be a JSON object.") from None
        parts = _slices(body)
        return {loads(key): value for key, value in zip(parts[::2], parts[1::2], strict=True)}


def split_array(raw: bytes, param: str) -> list[bytes]:
    """An array's items, unparsed."""
    try:
        return [bytes(item) for item in _ARRAY.decode(raw)]
    except (ValueError, RecursionError):
        if not isinstance(loads(raw), list):
            raise BadInput(f"'{param}' must be an array.", param=param) from None
        return _slices(raw)


def _slices(raw: bytes) -> list[bytes]:
    """Split a valid object or array with the standard parser. It is slow, and used for what msgspec refuses."""
    text, scan, parts = raw.decode("utf-8", "surrogatepass").strip(), json.JSONDecoder().raw_decode, []

    def skip(index: int) -> int:
        found = _SPACE.match(text, index)
        return found.end() if found else index

    at = skip(1)
    while at < len(text) - 1:
        end = scan(text, at)[1]
        parts.append(text[at:end].encode("utf-8", "surrogatepass"))
        at = skip(skip(end) + 1)
    return parts


def join_array(items: Iterable[bytes]) -> bytes:
    """The reverse of `split_array`."""
    return b"".join(_array_parts(items))


def join_object(fields: Mapping[str, bytes | list[bytes]]) -> bytes:
    """The reverse of `split_object`. A list stands for an array of its items, which spares a copy of a long history."""
    parts: list[bytes] = []
    for key, value in fields.items():
        parts += (b",", dumps(key), b":", *(_array_parts(value) if isinstance(value, list) else [value]))
    return b"".join([b"{", *parts[1:], b"}"])


def _array_parts(items: Iterable[bytes]) -> list[bytes]:
    parts = [part for item in items for part in (b",", item)]
    return [b"[", *parts[1:], b"]"]


def expect(value: object, kind: type, param: str) -> Any:
    """`value`, if it is of that JSON type."""
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        problem = "is required" if value is None else f"must be {_TYPE_NAMES[kind]}"
        raise BadInput(f"'{param}' {problem}.", param=param)
    return value


def field(fields: Mapping[str, bytes], key: str, kind: type = object) -> Any:
    """Parse an optional top-level field and check its type. A null counts as absent."""
    value = loads(fields[key]) if key in fields else None
    return None if value is None else expect(value, kind, key)


def flag(value: object) -> bool | None:
    """A JSON boolean, or None for anything else."""
    return value if isinstance(value, bool) else None


def text(value: object) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dumps(value).decode()


def message(raw: bytes) -> dict[str, Any]:
    """One entry of a history, parsed."""
    value = loads(raw)
    if not isinstance(value, dict):
        raise BadInput("A message must be an object.")
    return value


def history(fields: dict[str, bytes], key: str) -> list[bytes]:
    """Split the history field into unparsed messages. The field is emptied in `fields`, to avoid a second copy."""
    if key not in fields:
        raise BadInput(f"'{key}' is required.", param=key)
    if not (entries := split_array(fields[key], key)):
        raise BadInput(f"'{key}' must hold at least one message.", param=key)
    fields[key] = b"[]"
    return entries


def extended(raw: bytes | None, items: Iterable[object]) -> bytes:
    """An array, which may be absent or null, with more items behind its own."""
    own = split_array(raw, "tools") if raw and raw.strip() != b"null" else []
    return join_array([*own, *map(dumps, items)])


def joined(schemas: Sequence[bytes]) -> bytes:
    """Several values as one, for counting and hashing."""
    return schemas[0] if len(schemas) == 1 else join_array(schemas) if schemas else b""


def _normal(value: Any, room: int = _MAX_DEPTH) -> Any:
    if room < 0:
        raise BadInput(_TOO_DEEP)
    if isinstance(value, dict):
        kept = (pair for pair in value.items() if pair[1] not in (None, []) and pair[0] not in _MARKERS)
        return {key: _normal(item, room - 1) for key, item in kept}
    if isinstance(value, list):
        items = [_normal(item, room - 1) for item in value]
        if len(items) == 1 and isinstance(only := items[0], dict) and only.keys() == {"type", "text"}:
            return only["text"]
        return items
    return value


def content_hash(value: object) -> bytes:
    """The message hash, which is the same for equivalent spellings of a message.

    It ignores key order, cache markers, whether a field is null, an empty list or absent, and whether content is a
    string or a single text block.
    """
    normal = _normal(value)
    try:
        canonical = msgspec.json.encode(normal, order="sorted")
    except (UnicodeEncodeError, OverflowError):
        canonical = json.dumps(normal, sort_keys=True).encode()
    return hashlib.sha256(canonical).digest()[:16]
