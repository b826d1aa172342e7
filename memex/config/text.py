"""Reading text files as people save them."""

import codecs
import json
from pathlib import Path

from memex.errors import BadInput


def read_text(path: Path, *, may_be_cut: bool = False) -> str:
    """A file in UTF-8, or in UTF-16 or UTF-32 as Windows writes them. Raises `BadInput`.

    A log that `may_be_cut` can end within a character, which is then left out.
    """
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.") from None
    try:
        return (
            codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data, final=not may_be_cut).rstrip("\x1a")
        )
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}, line {line}: this is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None
