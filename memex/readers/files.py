"""Finds the conversations in a file, a folder or a zip, using whichever format recognises their records."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Protocol, TypeVar

from memex.dialects import DIALECTS, wire
from memex.dialects.replies import as_object
from memex.errors import BadInput
from memex.readers import chatgpt, claude_ai, claude_code, cline, codex, open_webui, opencode, pi, requests
from memex.readers.conversation import Conversation, Json, Skipped, role_of
from memex.readers.opencode_storage import Storage
from memex.readers.records import Records
from memex.readers.sources import Source, Warn, is_collection, readable, rereadable, sources


class Format(Protocol):
    def knows(self, record: Json) -> bool:
        """Whether this record shows that the file is in this format."""

    def read(self, records: Iterable[Json], skipped: Skipped) -> Iterator[Conversation]:
        """Yield the file's conversations. A name, if set, tells one apart from the others in the file."""


FORMATS: dict[str, Format] = {
    "Claude Code logs": claude_code,
    "Codex logs": codex,
    "pi logs": pi,
    "opencode's storage": opencode,
    "ChatGPT exports": chatgpt,
    "Claude.ai exports": claude_ai,
    "Open WebUI exports": open_webui,
    "request bodies or lists of 'messages' (Chat Completions, Responses, Messages), such as Cline's": requests,
}
_KNOWN = f"Memex reads {', '.join(FORMATS)}."
_RECORDS_TO_DECIDE, _RECORDS_TO_GIVE_UP = 16, 10_000

Advance = Callable[[int], None]
T = TypeVar("T")


class _Unknown(BadInput):
    """A file is in no format that Memex reads."""


def read_conversations(
    path: Path, warn: Warn = lambda _: None, advance: Advance = lambda _: None
) -> Iterator[Conversation]:
    """The conversations of a file, or of all files in a folder or a zip, read as they are asked for.

    `warn` is told what was skipped. `advance` is given the bytes read since it was last called, of `size_of(path)`.
    Raises `BadInput` if there is no conversation.
    """
    reading, found = _Reading(advance), False
    try:
        with ExitStack() as stack:
            with readable():
                file = rereadable(stack, path)
            for conversation in (
                reading.of_all(file, warn) if is_collection(file) else reading.of(Source(file, path.name))
            ):
                found = True
                yield conversation
        if not found:
            raise _Unknown("it holds no conversation.")
    except BadInput as error:
        raise BadInput(f"{path}{_separator(error)}{error}{f' {_KNOWN}' * isinstance(error, _Unknown)}") from None
    for reason, counts in reading.skipped.items():
        where, total = next(iter(counts)) if len(counts) == 1 else f"{path}, in {len(counts):,} files", counts.total()
        warn(f"{where}: skipped {total:,} {'record' if total == 1 else 'records'}: {reason}.")


def size_of(path: Path) -> int:
    """The bytes that `read_conversations` will go through, for a progress bar. Of a pipe that is not known."""
    if not (path.is_file() or path.is_dir()):
        return 0
    with suppress(BadInput, OSError):  # Reading will name the cause.
        found = sources(path, lambda _: None) if is_collection(path) else [Source(path, "")]
        return sum(source.size_bytes for source in found)
    return 0


def read_chats(path: Path) -> list[Conversation]:
    """Read a file's conversations for the measurements that support only Chat Completions. Raises `BadInput`."""
    found = list(read_conversations(path))
    if other := next((one for one in found if one.dialect != "chat"), None):
        raise BadInput(f"{other.name} is in the {other.dialect} format, and this command takes Chat Completions.")
    return found


class _Reading:
    """The state that is carried from one source to the next while a path is read."""

    def __init__(self, advance: Advance) -> None:
        self._advance, self._opencode = advance, Storage()
        self.skipped = defaultdict[str, Counter[str]](Counter)
        """Counts of skipped records, by reason and then by file."""

    def of_all(self, collection: Path, warn: Warn) -> Iterator[Conversation]:
        """Read every source in a folder or zip. One that cannot be read is reported and skipped."""
        for source in sources(collection, warn):
            try:
                yield from self.of(source)
            except BadInput as error:
                warn(f"Skipped {source.entry}: {error}")

    def of(self, source: Source) -> Iterator[Conversation]:
        """Read one source. Its conversations are named after it, and numbered if there are several."""
        skipped, told = Skipped(), 0

        def tell(read_bytes: int) -> None:
            nonlocal told
            self._advance(read_bytes - told)
            told = read_bytes

        try:
            found = _sound(self._conversations(source, skipped, tell), skipped)
            first = list(islice(found, 2))
            numbered = len(first) > 1
            for number, one in enumerate(chain(_drained(first), found), 1):
                yield replace(one, name=f"{source.name}{f'#{number}' * numbered} {one.name}".strip())
        finally:
            with suppress(OSError):
                tell(source.size_bytes)
        for reason, count in (+skipped).items():
            self.skipped[reason][str(source.entry)] += count

    def _conversations(self, source: Source, skipped: Skipped, tell: Advance) -> Iterator[Conversation]:
        if source.is_opencodes:
            yield from opencode.read(self._opencode.sessions(source.entry, skipped), skipped)
            return
        with source.open() as (stream, read_bytes):
            reader, records = _recognised(Records(stream, skipped))
            for conversation in reader.read(records, skipped):
                tell(read_bytes())
                yield cline.with_times(conversation, source.entry)


def _recognised(records: Records) -> tuple[Format, Iterator[Json]]:
    """Detect the format, and return it with an iterator over all the records.

    Many formats have records that look like plain messages, so the plain message list is chosen last.
    """
    head, rest, is_list = list[Json](), iter(records), False
    for record in islice(rest, _RECORDS_TO_GIVE_UP):
        head.append(record)
        reader = next((one for one in FORMATS.values() if one.knows(record)), None)
        if reader and reader is not requests:
            return reader, chain(_drained(head), rest)
        if (is_list := is_list or reader is requests) and len(head) >= _RECORDS_TO_DECIDE:
            break
    if is_list:
        return requests, chain(_drained(head), rest)
    if records.first_broken_line:
        raise _Unknown(f"line {records.first_broken_line}: this is not valid JSON.")
    raise _Unknown("the file holds no conversation in a known format.")


def _sound(conversations: Iterable[Conversation], skipped: Skipped) -> Iterator[Conversation]:
    """Yield the conversations that are well formed and hold a request. Raises `BadInput` if all are rejected."""
    found, fault = False, None
    for one in conversations:
        if cause := _fault(one):
            fault = cause
            skipped[f"in the conversation {one.name!r}, since {cause.removesuffix('.')}"] += len(one.messages)
        elif one.request_ends():
            found = True
            yield one
        else:
            fault = fault or "no message has the role 'user' or 'tool', so there is no request to replay."
            said = (message for message in one.messages[one.inherited :] if message.get("role") != "system")
            skipped["in a conversation in which nobody asks the model anything"] += sum(1 for _ in said)
    if fault and not found:
        raise BadInput(fault)


def _fault(conversation: Conversation) -> str | None:
    """Why a conversation cannot be used, or None. Its roles are normalised in place, unless Memex exported it."""
    if conversation.dialect not in DIALECTS:
        return f"the dialect must be one of {', '.join(DIALECTS)}."
    for index, message in enumerate(conversation.messages):
        try:
            if not conversation.exported and isinstance(role := as_object(message).get("role"), str):
                message["role"] = role_of(role)
            DIALECTS[conversation.dialect].read(wire.dumps(message))
        except BadInput as error:
            return f"messages[{index}]: {error}"
    return None


def _drained(items: list[T]) -> Iterator[T]:
    """Yield a list's items and remove each, so that they are freed while the rest of a file is read."""
    items.reverse()
    while items:
        yield items.pop()


def _separator(error: BadInput) -> str:
    return ", " if str(error).startswith("line ") else ": "
