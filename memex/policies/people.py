"""How an end user is spelled in the archive, where one string has to keep every person apart from every other.

A request may carry several names, and may come with a chat key. The stored name has the most specific name first and
the rest behind it: `ann`, `ann~via=my-app`, `ann~key=3f9a1c07be42`. So two requests that differ in any name, or in
their chat key, are two people, and `ann` is still enough to find one of them.
"""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote, unquote

_LABEL = re.compile(r"~(via|key)=")
_QUALIFIER = re.compile(r"~(via|key)=(?!=)")
_MACHINE = "claude-code:"
_OLDER_CLAUDE_CODE = re.compile(r"user_([0-9a-f]+)_account_[0-9a-f-]*")
_CLAUDE_CODE_FIELDS = {"device_id", "account_uuid", "cc_entrypoint"}


def spell(names: Sequence[str], chat_key: str = "") -> str:
    """The stored name for these names, most specific first. No name can be written so as to pass for another's."""
    first, *rest = list(dict.fromkeys(filter(None, names))) or [""]
    qualifiers = [("via", name) for name in rest] + [("key", chat_key)] * bool(chat_key)
    encoded = ((label, quote(value, safe=":@", errors="surrogatepass")) for label, value in qualifiers)
    return _LABEL.sub(r"~\1==", first) + "".join(f"~{label}={value.replace('~', '%7E')}" for label, value in encoded)


def names(stored: str) -> list[str]:
    """The names that a stored name was made of, most specific first. The first is empty where there was none."""
    first, *rest = _QUALIFIER.split(stored)
    others = (value for label, value in zip(rest[::2], rest[1::2], strict=True) if label == "via")
    return [re.sub(r"~(via|key)==", r"~\1=", first), *map(unquote, others)]


def namesakes(name: str, stored: Collection[str]) -> list[str]:
    """The other stored names whose most specific name is this one."""
    return sorted(one for one in stored if name and one != name and names(one)[0] == name)


def machine(name: str) -> str | None:
    """The machine's id if `name` is the id that Claude Code makes up for itself, and else None.

    Such a name stands for no person. It also says how the program was started and who is logged in, and those change
    for one and the same person.
    """
    if older := _OLDER_CLAUDE_CODE.fullmatch(name):
        return _MACHINE + older[1]
    with suppress(ValueError, RecursionError):
        fields = json.loads(name) if name.startswith("{") else {}
        # An application that runs Claude Code for several people may name them in a field of its own.
        if {"device_id"} < fields.keys() <= _CLAUDE_CODE_FIELDS:
            return f"{_MACHINE}{fields['device_id']}"
    return None


@lru_cache(maxsize=4096)
def person(stored: str, *, keyless: bool) -> str:
    """The person that a stored name stands for.

    Archives of format 1 hold Claude Code's whole id, so one person may have several stored names. A server without keys
    serves a single Unix user, so there all coding clients count as the unnamed user.
    """
    if (found := machine(stored)) is None:
        return stored
    return "" if keyless else found
