"""Reading text files as people save them."""

import json
from pathlib import Path

from memex.errors import BadInput


def read_text(path: Path) -> str:
    """A file in UTF-8, or in UTF-16 or UTF-32 as Windows writes them. Raises `BadInput`.

    A legacy code page is refused and not guessed, since a wrong guess would change the user's text in silence.
    """
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data)).rstrip("\x1a")  # Windows' `copy` ends a file with Ctrl-Z.
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}, line {line}: this is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None
