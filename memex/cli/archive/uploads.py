"""What `memex import` sends for each path: a whole archive, or a request body for each conversation, one at a time."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from memex.dialects import wire
from memex.errors import BadInput
from memex.readers.conversation import Conversation
from memex.readers.files import Advance, read_conversations
from memex.readers.sources import Source, Warn, is_collection
from memex.store.log.duck import FILE_NAME, DuckDatabase
from memex.store.maintenance import portable

_ARCHIVES_OPENING = b'{"memex_archive"'


@dataclass(frozen=True, slots=True)
class Upload:
    route: str
    content: bytes | IO[bytes]
    conversation: str = ""
    """The conversation's name within the imported path. Empty for a whole archive."""


def is_archive(path: Path) -> bool:
    """Whether a path is a data folder or an export of a whole archive.

    Codex compresses its logs in the same way as an export, so the first decompressed bytes decide.
    """
    if path.is_dir():
        return (path / FILE_NAME).is_file()
    with path.open("rb") as file:
        if file.read(len(portable.MAGIC)) != portable.MAGIC:
            return False
    with suppress(BadInput), Source(path, "").open() as (stream, _):
        opening = stream.read(len(_ARCHIVES_OPENING))
        return _ARCHIVES_OPENING.startswith(opening)
    return False


def uploads(path: Path, names: Mapping[str, str], warn: Warn, advance: Advance) -> Iterator[Upload]:
    """Yield a path's uploads, each valid until the next. `names` gives the session and workspace to import into."""
    if not is_archive(path):
        for one in read_conversations(path, warn, advance):
            yield Upload("sessions", _body(path, one, names), one.name)
    elif path.is_dir():
        with tempfile.TemporaryFile() as packed:
            with closing(DuckDatabase(path)) as database:
                packed.writelines(portable.dump(database))
            packed.seek(0)
            yield Upload("archive", packed)
    else:
        with path.open("rb") as file:
            yield Upload("archive", file)


def _body(path: Path, one: Conversation, names: Mapping[str, str]) -> bytes:
    session = {**one.exported.get("session", {"dialect": one.dialect}), **names}
    if one.exported and not is_collection(path):
        # A session that Memex exported goes back in its client's own bytes, unless the file was saved in another form.
        with suppress(BadInput):
            return wire.join_object({**wire.split_object(path.read_bytes()), "session": wire.dumps(session)})
    return wire.dumps({**one.fields, **one.exported, "messages": one.messages, "times": one.times, "session": session})
