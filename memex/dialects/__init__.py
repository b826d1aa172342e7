"""The three APIs that Memex pages. A *dialect* parses requests, renders views and relays replies, and holds no policy.

A *relay* passes one reply on to the client, and keeps the calls to the memory tools out of it.

- `base`: what every dialect offers
- `chat`, `responses`: the requests of OpenAI's two APIs, with a `_relay` module for its replies
- `reasoning`, `chains`: the reasoning items of Responses, and its follow-ups by id
- `anthropic`: the Messages API
- `gaps`, `alternation`: the order of messages where a view has left some out
- `caching`: what a client asks of the provider's cache, and OpenAI's breakpoints
- `media`, `documents`: the sizes of images and of attached files
- `blanks`: what is left of a deleted message
- `wire`, `sse`, `replies`: JSON that keeps its bytes, event streams, and upstreams' answers
"""

from collections.abc import Mapping
from types import MappingProxyType

from memex.dialects.anthropic.messages import Messages
from memex.dialects.base import Dialect
from memex.dialects.chat import Chat
from memex.dialects.responses import Responses
from memex.policies.messages import Message

_ALL: tuple[Dialect, ...] = (Chat(), Responses(), Messages())
DIALECTS: Mapping[str, Dialect] = MappingProxyType({dialect.name: dialect for dialect in _ALL})


def decode(dialect: str, raw: bytes) -> Message:
    """Read an archived message."""
    return DIALECTS[dialect].read(raw)
