"""Text inside a JSON string, read as the text that it stands for."""

import re

# JSON that was put into JSON again has its backslashes doubled.
_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|[nrt])")


def unescape(text: str) -> str:
    r"""Turn `M\u00fcller` into `Müller`, and an escaped line break or tab into a space."""
    if "\\" not in text:
        return text
    plain = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    # JSON writes a character beyond the first 65,536 as two escapes, which this joins.
    return plain if plain.isascii() else plain.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
