"""The APIs that Memex pages. A dialect parses, renders and relays, and holds no policy."""

from collections.abc import Mapping
from types import MappingProxyType

from memex.policies.messages import Message
from memex.proxy.dialects.base import Dialect
from memex.proxy.dialects.chat import Chat

_ALL: tuple[Dialect, ...] = (Chat(),)
DIALECTS: Mapping[str, Dialect] = MappingProxyType({dialect.name: dialect for dialect in _ALL})


def decode(dialect: str, raw: bytes) -> Message:
    """Read an archived message."""
    return DIALECTS[dialect].read(raw)
