"""The change that `memex setup` makes to one settings file, and how it is taken back.

No copy of the file is kept, since it may hold keys. A `Change` notes only the spans of text that were replaced. Those
restore every byte of a file that nobody has touched since. From any other file only Memex's own values are taken out.
"""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from memex.clients import settings_files
from memex.clients.base import Key
from memex.config.fields import Section
from memex.errors import BadInput


class Setting(Section):
    """One value that Memex has set."""

    key: Key
    old: str | None
    new: str
    known_depth: int
    """How many levels of `key` the file had already. An undo removes the deeper ones along with the value."""


class Change(Section):
    """All that Memex has done to one file."""

    path: Path
    settings: tuple[Setting, ...] = ()
    created: tuple[Path, ...] = ()
    """The file and its folders, as far as Memex made them, innermost first."""
    text_hash: str = Field("", alias="digest")
    """A hash of the text that Memex wrote."""
    spans: tuple[tuple[int, int, str], ...] | None = ()
    """The start and end of each new span, and the text that it replaced.

    None once somebody else has edited the file.
    """

    def with_values(self, text: str | None, values: Mapping[Key, str]) -> tuple["Change", str]:
        """This change with more values set, and the file's new text. `text` is None if there is no file."""
        missing = tuple(path for path in (self.path, *self.path.parents) if not os.path.lexists(path))
        current, settings = text or "", {setting.key: setting for setting in self.settings}
        spans = list(self.spans) if self.spans is not None and (not settings or self.is_as_written(text)) else None
        for key, value in values.items():
            layer = settings_files.parse(current, str(self.path), comments=True)
            if (old := layer.get(*key)) == value:
                continue
            if not isinstance(old, str | None):
                raise BadInput(f"{self.path}: {'.'.join(key)} must be a URL. Mend it first.")
            known = sum(layer.get(*key[:end]) is not None for end in range(1, len(key)))
            earlier = settings.get(key)
            kept = (
                earlier if earlier and earlier.new == old else Setting(key=key, old=old, new=value, known_depth=known)
            )
            settings[key] = kept.model_copy(update={"new": value})
            before, current = current, settings_files.changed(current, str(self.path), key, value)
            if spans is not None:
                spans.append(_span(before, current))
        fields = {"settings": settings.values(), "created": self.created or missing, "spans": spans}
        return Change.model_validate({"path": self.path, "digest": _hash(current), **fields}), current

    def is_as_written(self, text: str | None) -> bool:
        return text is not None and _hash(text) == self.text_hash

    def undone(self, text: str) -> str | None:
        """The file's text without Memex's values, or None if the file is to go. Raises `BadInput`."""
        source = str(self.path)
        if self.spans is not None and self.is_as_written(text):
            for start, end, old in reversed(self.spans):
                text = text[:start] + old + text[end:]
            return None if self.path in self.created else text
        for setting in reversed(self.still_set(text)):
            text = settings_files.changed(text, source, setting.key, setting.old)
            for end in range(len(setting.key) - 1, setting.known_depth, -1):
                if settings_files.parse(text, source, comments=True).get(*setting.key[:end]) == {}:
                    text = settings_files.changed(text, source, setting.key[:end], None)
        return text

    def still_set(self, text: str) -> list[Setting]:
        """The values that Memex set and nobody has changed since. Raises `BadInput`."""
        layer = settings_files.parse(text, str(self.path), comments=True)
        return [setting for setting in self.settings if layer.get(*setting.key) == setting.new]

    def write(self, expected: str | None, text: str | None) -> None:
        """Replace the file's text in one step, or delete the file, if it still holds `expected`. Raises `BadInput`."""
        if settings_files.read_exactly(self.path) != expected:
            raise BadInput(f"{self.path} has changed since it was read, so it is left as it is. Run this again.")
        try:
            if text is None:
                self.path.unlink(missing_ok=True)
                with suppress(OSError):  # The client has put files of its own there.
                    for folder in self.created[1:]:
                        folder.rmdir()
            elif text != expected:
                replace_file(self.path, text)
        except OSError as error:
            raise BadInput(f"Cannot write {self.path}: {error.strerror}.") from None


def replace_file(path: Path, text: str) -> None:
    """Write a file in one step. A symbolic link stays one, an old file keeps its mode, and a new one is private."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=".memex-", dir=target.parent)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(text.encode())
            stream.flush()
            os.fsync(descriptor)
        with suppress(FileNotFoundError):
            os.chmod(draft, target.stat().st_mode)
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _span(before: str, after: str) -> tuple[int, int, str]:
    start = _same_length(before, after)
    same_end = _same_length(before[start:][::-1], after[start:][::-1])
    return start, len(after) - same_end, before[start : len(before) - same_end]


def _same_length(one: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
