"""A request's history as it arrives, and the tenant, user and session that it belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from memex.errors import BadInput
from memex.policies import rewrites
from memex.policies.messages import Message
from memex.store.log.events import REPLY_PREFIX_CHARS, derive_key
from memex.store.tree.tree import Decode


@dataclass(frozen=True, slots=True)
class Scope:
    """Whose conversation it is. Histories under different scopes share nothing."""

    tenant: str
    user: str = ""
    name: str = ""
    """The client's session header."""
    agent: str = ""
    workspace: str | None = None
    dialect: str = "chat"

    def tree_id(self, first: Message) -> str:
        """The id of this conversation's tree.

        A named session has one tree, whatever it opens with. Unnamed chats share one only if their first messages
        match.
        """
        opening = ("named", self.name) if self.name else (self.workspace, first.content_hash.hex())
        return derive_key("tree", self.tenant, self.user, self.agent, *opening)

    def reply_prefix(self, reply: Sequence[Message]) -> str | None:
        """The start of this reply's event key, by which a rewritten history can find it. None if it is too short."""
        anchor = rewrites.anchor(reply, named=bool(self.name))
        place = self.name or ("", self.workspace)
        return (
            anchor
            and derive_key("anchor", self.tenant, self.user, self.agent, place, self.dialect, anchor)[
                :REPLY_PREFIX_CHARS
            ]
        )


@dataclass(frozen=True, slots=True)
class Arrival:
    """One request's history, with all that is needed to find its place in the archive."""

    scope: Scope
    messages: Sequence[bytes]
    time: float
    system: Sequence[bytes] = ()
    tools: bytes = b""
    model: str = ""
    compacted: bool = False
    session: str = ""
    """A session id of ours that the client sent back."""
    times: Sequence[float | None] = ()
    """When each message was first sent, for a history out of a log."""
    read: Sequence[Message] = ()
    """All of the messages, if they have been read already."""
    calls_tools: bool = False
    """Whether `tools` has any, and not only the schema of an answer."""
    most_note_tokens: int = 0
    """The most tokens of inserted messages that a rewrite may have. They are never evicted, so they must be few."""
    screened: Mapping[int, bytes] = field(default_factory=dict)
    """By index, what to store and to show in place of each message that holds deleted text."""


def read_message(decode: Decode, arrival: Arrival, index: int) -> Message:
    """One message of the history. An error's `param` says which."""
    try:
        return arrival.read[index] if arrival.read else decode(arrival.scope.dialect, arrival.messages[index])
    except BadInput as error:
        raise BadInput(str(error), param=f"[{index}]" + (f".{error.param}" if error.param else "")) from None
