"""A history as it arrives, and whose it is."""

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
        """A named session is one tree, whatever it opens with. Other chats share one only if they open alike."""
        opening = ("named", self.name) if self.name else (self.workspace, first.digest.hex())
        return derive_key("tree", self.tenant, self.user, self.agent, *opening)

    def reply_prefix(self, reply: Sequence[Message]) -> str | None:
        """How the key of this reply's event begins, so that a history which holds the reply can find it."""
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
    """A history as it came."""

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
    """A history with larger notes is taken for no rewrite, since notes never leave a view."""
    screened: Mapping[int, bytes] = field(default_factory=dict)
    """By index, what to store and to show in place of each message that holds deleted text."""


def read_message(decode: Decode, arrival: Arrival, index: int) -> Message:
    """One message of the history. An error's `param` says which."""
    try:
        return decode(arrival.scope.dialect, arrival.messages[index])
    except BadInput as error:
        raise BadInput(str(error), param=f"[{index}]" + (f".{error.param}" if error.param else "")) from None
