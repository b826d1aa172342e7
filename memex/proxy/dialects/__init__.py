"""The APIs that Memex pages. A dialect parses, renders and relays, and holds no policy."""

from collections.abc import Mapping
from types import MappingProxyType

from memex.policies.messages import Message
from memex.proxy.dialects.base import Dialect
from memex.proxy.dialects.chat import Chat
from memex.proxy.dialects.messages import Messages
from memex.proxy.dialects.responses import Responses

_ALL: tuple[Dialect, ...] = (Chat(), Responses(), Messages())
DIALECTS: Mapping[str, Dialect] = MappingProxyType({dialect.name: dialect for dialect in _ALL})


def decode(dialect: str, raw: bytes) -> Message:
    """Read an archived message."""
    return DIALECTS[dialect].read(raw)
