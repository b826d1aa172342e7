"""A saved conversation, in the dialect that its client spoke."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from memex.dialects import DIALECTS, wire
from memex.errors import BadInput

Json = dict[str, Any]
Skipped = Counter[str]
"""How many records were left out, by the reason."""

_MILLISECONDS_FROM = 1e11
_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool", "function")}
_ROLES |= {"human": "user", "ai": "assistant", "model": "assistant"}


@dataclass(frozen=True, slots=True)
class Conversation:
    """A history that the model saw whole. A log gives one for each stretch between its client's compactions."""

    name: str
    messages: list[Json]
    """The messages. In every dialect, the system prompt is the first of them."""
    fields: Json = field(default_factory=dict)
    """The request fields that shape the prompt."""
    dialect: str = "chat"
    times: Sequence[float | None] = ()
    """The time of each message, in seconds since 1970. Empty if the file has no times."""
    inherited: int = 0
    """How many leading messages were carried over from an earlier conversation. Their requests are not replayed."""
    unlogged_tokens: int = 0
    """The system prompt and tools that the log leaves out, in the model's tokens."""
    long_cache: bool = False
    """Whether the client asked the provider to cache for hours."""
    exported: Json = field(default_factory=dict)
    """For a file that `memex export` wrote: its `session`, with the names and the end user, and its last `reply`."""

    def request_ends(self) -> list[int]:
        """The length of the history at each request: wherever the model speaks next, or would."""
        read, ends, waiting = DIALECTS[self.dialect].read, [], False
        for at, message in enumerate(self.messages):
            role = read(wire.dumps(message)).role
            if role == "assistant" and waiting:
                ends.append(at)
            waiting = waiting if role == "system" else role != "assistant"
        return [end for end in (*ends, *([len(self.messages)] if waiting else [])) if end >= self.inherited]

    def time_at(self, end: int) -> float | None:
        """When the request with this many messages was sent."""
        return next((time for time in reversed(self.times[:end]) if time), None)


def chain(conversations: Sequence[Conversation]) -> Conversation:
    """One long history: the first system prompt, then every conversation's other messages in turn."""
    first, *rest = conversations
    if other := next((one for one in rest if one.dialect != first.dialect), None):
        raise BadInput(f"{first.name} and {other.name} are of different APIs, so they cannot be chained.")
    later = [m for one in rest for m in one.messages if m.get("role") not in ("system", "developer")]
    name, messages = f"{len(conversations)} chained", [*first.messages, *later]
    return Conversation(name, messages, first.fields, first.dialect, unlogged_tokens=first.unlogged_tokens)


def role_of(given: str) -> str:
    """Normalise a role to the APIs' spelling.

    Raises `BadInput` for an unknown role, which the dialects would otherwise read as the assistant's.
    """
    if (role := _ROLES.get(re.sub(r"[\W_]", "", given).lower())) is None:
        raise BadInput(f"the role {given[:40]!r} is none of system, user, assistant and tool.")
    return role


def unlogged(dialect: str, sent: Sequence[Json], prompt_tokens: int) -> int:
    """How much of a request's reported size is not in its logged messages, at four characters a token."""
    logged = sum(len(DIALECTS[dialect].read(wire.dumps(message)).searchable) for message in sent)
    return max(0, prompt_tokens - logged // 4)


def seconds(value: object) -> float | None:
    """A time given in ISO 8601, or in seconds or milliseconds since 1970. None for anything else."""
    if isinstance(value, str):
        with suppress(ValueError):
            time = datetime.fromisoformat(value)
            value = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1000 * _MILLISECONDS_FROM:
        return None
    return value / 1000 if value > _MILLISECONDS_FROM else value
