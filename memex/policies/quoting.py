"""Quoting archived text as data, inside delimiters that it cannot close."""

import re

_TAG = re.compile(r"<(?=\s*+/?\s*+memex)", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")


def defuse(text: str) -> str:
    """Escape Memex's own tags in `text`, and replace lone surrogates. Everything else stays verbatim."""
    return _SURROGATE.sub("\ufffd", _TAG.sub("&lt;", text))


def quote(kind: str, note: str, text: str) -> str:
    """Wrap archived `text` in a `<memex-KIND>` block. `note` is our own words on what it is."""
    return f"<memex-{kind}>\n{note}\n{defuse(text)}\n</memex-{kind}>"
