"""The files that a path stands for: itself, or those in a folder or a zip that may hold conversations."""

import gzip
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import zstandard

from memex.errors import BadInput

Entry = Path | zipfile.Path
Warn = Callable[[str], None]

_ZIP, _GZIP, _ZSTD, _SQLITE = b"PK\x03\x04", b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"SQLite format 3\0"
_SUFFIXES = tuple(f"{kind}{packed}" for kind in (".json", ".jsonl", ".ndjson") for packed in ("", ".gz", ".zst"))
_SIDE_FILES = (
    ".meta.json",  # Claude Code's, beside each subagent's log
    "/context_history.json",  # Cline's
    "/task_metadata.json",
    "/ui_messages.json",
    "/export_manifest.json",  # ChatGPT's
    "/message_feedback.json",
    "/shared_conversations.json",
    "/user.json",
    "/user_settings.json",
    "/users.json",  # Claude.ai's
    "/auth.json",  # Codex's, opencode's and pi's keys
)
"""Files that programs keep beside their conversations. They hold none, and are skipped without being read."""
_MOST_NESTED_ZIPS = 2
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, zstandard.ZstdError)


@dataclass(frozen=True, slots=True)
class Source:
    """A file, or the folder in which older versions of opencode keep a file for each part of a message."""

    entry: Entry
    name: str
    """Its path below the one that the user gave."""

    @property
    def size_bytes(self) -> int:
        if isinstance(self.entry, Path):
            return self.entry.stat().st_size if self.entry.is_file() else 0
        return self.entry.root.getinfo(self.entry.at).file_size if self.entry.is_file() else 0

    @property
    def is_opencodes(self) -> bool:
        return self.entry.is_dir() or _begins_with(self.entry, _SQLITE)

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], Callable[[], int]]]:
        """Its bytes, decompressed, and a function that tells how many of `size_bytes` have been read."""
        with readable(), self.entry.open("rb") as raw:
            if _begins_with(self.entry, _ZSTD):
                yield zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True), raw.tell
            elif _begins_with(self.entry, _GZIP):
                yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)), raw.tell
            else:
                yield raw, raw.tell


@contextmanager
def readable() -> Iterator[None]:
    """Turn a failure to open, unpack or read a file into `BadInput`."""
    try:
        yield
    except _DAMAGE as error:
        raise BadInput(f"{getattr(error, 'strerror', None) or f'it cannot be unpacked: {error}'}.") from None


def rereadable(stack: ExitStack, path: Path) -> Path:
    """A path that can be read twice. A pipe is copied to a private file, which lasts as long as `stack`."""
    if path.is_file() or path.is_dir():
        return path
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="memex-"))) / path.name
    with path.open("rb") as source, copy.open("wb") as target:
        shutil.copyfileobj(source, target)
    return copy


def is_collection(path: Path) -> bool:
    """Whether it is a folder or a zip. Raises `BadInput` if it cannot be read."""
    return path.is_dir() or _begins_with(path, _ZIP)


def sources(collection: Path, warn: Warn) -> Iterator[Source]:
    """Yield the sources in a folder or zip, ordered by path.

    One in a zip is readable only until the next is yielded.
    """
    if collection.is_dir() and _is_opencodes_storage(collection):
        yield Source(collection, collection.name)
    else:
        yield from _below(collection, "", warn, 0)


def _below(entry: Entry, prefix: str, warn: Warn, zips: int) -> Iterator[Source]:
    with ExitStack() as stack:
        with readable():
            if not entry.is_dir():
                if (zips := zips + 1) > _MOST_NESTED_ZIPS:
                    raise BadInput("it lies too deep within other zips. Unpack it first.")
                packed = zipfile.ZipFile(stack.enter_context(entry.open("rb")))
                packed.filename = str(entry)
                entry = zipfile.Path(packed)
            found = children(entry)
        for child in found:
            name, lower = prefix + child.name, f"/{child.name.lower()}"
            if lower.startswith("/._") or lower.endswith(_SIDE_FILES):  # macOS adds a ._ twin of each file to a zip.
                continue
            if _is_opencodes_storage(child) if child.is_dir() else _may_hold_conversations(child, lower):
                yield Source(child, name)
            elif _may_hold_files(child, lower):
                try:
                    yield from _below(child, f"{name}/", warn, zips)
                except BadInput as error:
                    warn(f"Skipped {child}: {error}")


def children(folder: Entry) -> list[Entry]:
    """A folder's entries, sorted by name, or nothing if it is not a folder."""
    found: list[Entry] = [*folder.iterdir()] if folder.is_dir() else []
    return sorted(found, key=lambda child: child.name)


def _may_hold_conversations(file: Entry, name: str) -> bool:
    return file.is_file() and (name.endswith(_SUFFIXES) or (name.startswith("/opencode") and name.endswith(".db")))


def _may_hold_files(entry: Entry, name: str) -> bool:
    # A link to a folder may lead in a circle.
    return not (isinstance(entry, Path) and entry.is_symlink()) if entry.is_dir() else name.endswith(".zip")


def _is_opencodes_storage(folder: Entry) -> bool:
    with readable():
        return folder.name == "storage" and any((folder / name).is_dir() for name in ("message", "session_diff"))


def _begins_with(file: Entry, magic: bytes) -> bool:
    with readable(), file.open("rb") as stream:
        return stream.read(len(magic)) == magic
