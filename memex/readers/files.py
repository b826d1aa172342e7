"""From a file or a folder to conversations, by whichever format knows its records."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from memex.config.text import read_text
from memex.dialects import DIALECTS, wire
from memex.errors import BadInput
from memex.readers import chatgpt, claude_ai, claude_code, codex, open_webui, pi, requests
from memex.readers.conversation import Conversation, Json, Skipped


class Format(Protocol):
    def knows(self, record: Json) -> bool:
        """Whether this record shows that the file is in this format."""

    def read(self, records: Sequence[Json], skipped: Skipped) -> Iterator[Conversation]:
        """The file's conversations. A name, if one is given, says how it differs from the others."""


FORMATS: dict[str, Format] = {
    "Claude Code logs": claude_code,
    "Codex logs": codex,
    "pi logs": pi,
    "ChatGPT exports": chatgpt,
    "Claude.ai exports": claude_ai,
    "Open WebUI exports": open_webui,
    "request bodies or lists of 'messages' (Chat Completions, Responses, Messages)": requests,
}
_SUFFIXES = (".json", ".jsonl", ".ndjson")
_SIDE_FILE = ".meta.json"
"""Claude Code writes one beside each subagent's log."""
_BLANK = re.compile(r"[\s\ufeff]*")
_NEXT_RECORD = re.compile(r"^\ufeff?[\[{]", re.MULTILINE)

Warn = Callable[[str], None]


def read_conversations(path: Path, warn: Warn = lambda _: None) -> Iterator[Conversation]:
    """A file's conversations, or those of all JSON files under a folder. `warn` is told what was skipped."""
    if not path.is_dir():
        yield from _read_file(path, path.name, warn)
        return
    found = False
    for file in sorted(path.rglob("*")):
        if file.suffix.lower() in _SUFFIXES and file.is_file() and not file.name.endswith(_SIDE_FILE):
            try:
                yield from _read_file(file, str(file.relative_to(path)), warn)
                found = True
            except BadInput as error:
                warn(f"Skipped {str(error).partition(' Memex reads')[0]}")
    if not found:
        raise BadInput(f"{path}: no file in this folder holds a conversation. {_known()}")


def read_chats(path: Path) -> list[Conversation]:
    """A file's conversations in Chat Completions form, for the measurements that speak nothing else."""
    found = list(read_conversations(path))
    if other := next((one for one in found if one.dialect != "chat"), None):
        raise BadInput(f"{other.name} is in the {other.dialect} format, and this command takes Chat Completions.")
    return found


def _known() -> str:
    return f"Memex reads {', '.join(FORMATS)}."


def _read_file(path: Path, name: str, warn: Warn) -> list[Conversation]:
    records, broken = _records(read_text(path, may_be_cut=True))
    skipped = Skipped({f"not valid JSON, the first at {broken[0]}": len(broken)} if broken else {})
    reader = next((one for one in FORMATS.values() if any(map(one.knows, records))), None)
    if reader is None and broken:
        raise BadInput(f"{path}, {broken[0]}: this is not valid JSON. {_known()}")
    if reader is None:
        raise BadInput(f"{path}: the file holds no conversation in a known format. {_known()}")
    try:
        found = [one for one in map(_checked, reader.read(records, skipped)) if one.request_ends()]
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    if not found:
        raise BadInput(f"{path}: no message has the role 'user' or 'tool', so there is no request to replay.")
    for reason, count in skipped.items():
        warn(f"{path}: skipped {count:,} {'record' if count == 1 else 'records'}: {reason}.")
    numbers = [""] if len(found) == 1 else [f"#{number + 1}" for number in range(len(found))]
    return [replace(one, name=f"{name}{n} {one.name}".strip()) for n, one in zip(numbers, found, strict=True)]


def _records(text: str) -> tuple[list[Json], list[str]]:
    """The file's objects, out of any arrays, and where it could not be read."""
    records, broken, scan, at = list[Json](), list[str](), json.JSONDecoder().raw_decode, 0
    line, counted = 1, 0
    while (blank := _BLANK.match(text, at)) and (at := blank.end()) < len(text):
        try:
            value, at = scan(text, at)
            records += _objects(value)
        except (ValueError, RecursionError) as error:
            # A value that stops short makes the parser stumble on a later line, which may be whole.
            following = _NEXT_RECORD.search(text, at + 1)
            end = following.start() if following else len(text)
            place = min(getattr(error, "pos", at), end - 1)
            line, counted = line + text.count("\n", counted, place), place
            broken.append(f"line {line}")
            at = end
    return records, broken


def _objects(value: object) -> list[Json]:
    if not isinstance(value, list):
        return [value] if isinstance(value, dict) else []
    if any(isinstance(item, dict) and "role" in item for item in value):
        return [{"messages": value}]
    return [record for item in value for record in _objects(item)]


def _checked(conversation: Conversation) -> Conversation:
    if conversation.dialect not in DIALECTS:
        raise BadInput(f"the dialect must be one of {', '.join(DIALECTS)}.")
    for index, message in enumerate(conversation.messages):
        try:
            DIALECTS[conversation.dialect].read(wire.dumps(message))
        except BadInput as error:
            raise BadInput(f"messages[{index}]: {error}") from None
    return conversation
