"""What is kept of a deleted page, so that it can be recognised. These are stored formats: add fields, rename none."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import msgspec

from memex.policies.deletion import text
from memex.policies.messages import Message

_LANDMARK_BYTES = 16
_LANDMARKS_A_SIDE = 2


class Clause(msgspec.Struct, frozen=True, array_like=True):
    """A line, a sentence or a part of one. An attachment is a clause of no words."""

    key: int
    """A hash of its words, or of the attachment."""
    opening: int
    """A short hash of its first two words, for a quick look-up."""
    words: int
    size: int
    """The length of its words in bytes. `words` is their number."""
    typed: bool
    """Whether it is in a user's or an assistant's own words, and not in tool traffic or a block that a client added."""
    shared: bool
    """Whether its conversation also has it outside the page, so that finding it proves nothing."""


class Fingerprint(msgspec.Struct, frozen=True):
    """A deleted page and its place in its conversation, as hashes."""

    message_hashes: tuple[str, ...] = msgspec.field(name="digests")
    clauses: tuple[Clause, ...] = ()
    session: int = 0
    """A hash of the session's name, or 0 if it had none."""
    landmarks: tuple[int, ...] = ()
    """Hashes of the nearest messages that identify the conversation, being long enough and said only once."""
    before: int = 0
    after: int = 0
    """Hashes of the nearest messages with any words on each side of the page, or 0 where there is none."""
    ordinal: int = 0
    """How many messages with words came before it."""
    repeated: bool = False
    """Whether the conversation has the same words in another message, as it does for "yes"."""
    calls: tuple[str, ...] = ()
    first_call: int = 0
    """How many tool calls came before it. `calls` holds the ids of its own."""
    is_line: bool = False
    """Whether it is of one line, which was deleted out of a page that stays."""


def spoken_key(message: Message) -> int:
    """A hash of a message's own words, the same in every API. It is 0 where it has none, or is a system message."""
    words = text.words(text.typed(message)) if message.role != "system" else []
    return text.hashed(words) if words else 0


def session_key(name: str) -> int:
    return text.hashed([name]) if name else 0


def call_ids(message: Message) -> tuple[str, ...]:
    """The ids of the calls that a message makes or answers."""
    return (*(call.id for call in message.calls), *(result.call_id for result in message.results))


def fingerprint(
    before: Sequence[Message], page: Sequence[Message], after: Sequence[Message], system: Sequence[Message], name: str
) -> Fingerprint:
    """The fingerprint of a page, given the rest of its conversation and the session's name."""
    earlier, later = ([(key, one) for one in side if (key := spoken_key(one))] for side in (before, after))
    said = Counter(key for key, _ in (*earlier, *later))

    def landmarks(side: Iterable[tuple[int, Message]]) -> list[int]:
        once = ((key, text.words(text.typed(one))) for key, one in side if said[key] == 1)
        return list(islice((key for key, words in once if text.size(words) >= _LANDMARK_BYTES), _LANDMARKS_A_SIDE))

    calls = tuple(dict.fromkeys(one for message in page for one in call_ids(message)))
    # Leave out what a model says beside a tool call, which is usually a stock phrase.
    own = [text.typed(message) for message in page if message.from_user or not calls]
    return Fingerprint(
        message_hashes=tuple(message.content_hash.hex() for message in page),
        clauses=_clauses(_contents(page), own, _contents([*system, *before, *after])),
        session=session_key(name),
        landmarks=(*landmarks(reversed(earlier)), *landmarks(later)),
        before=earlier[-1][0] if earlier else 0,
        after=later[0][0] if later else 0,
        ordinal=len(earlier),
        repeated=any(spoken_key(message) in said for message in page),
        calls=calls,
        first_call=sum(len(message.calls) for message in before),
    )


def of_line(page: Fingerprint, line: str) -> Fingerprint:
    """The fingerprint of one line, given that of its page."""
    shared = {clause.key for clause in page.clauses if clause.shared}
    found = _clauses(([line], []), [line], ([], []))
    clauses = tuple(msgspec.structs.replace(one, shared=one.key in shared) for one in found)
    return msgspec.structs.replace(page, clauses=clauses, is_line=True)


def _contents(messages: Sequence[Message]) -> tuple[list[str], list[int]]:
    return text.contents([json.loads(message.raw.decode(errors="surrogatepass")) for message in messages])


def _clauses(
    page: tuple[list[str], list[int]], own: Sequence[str], others: tuple[list[str], list[int]]
) -> tuple[Clause, ...]:
    typed = {text.hashed(words) for one in own for words in text.clauses(one)}
    shared = {text.hashed(words) for one in others[0] for words in text.clauses(one)}
    found = {text.hashed(words): words for one in page[0] for words in text.clauses(one)}
    return (
        *(
            Clause(key, text.opening(words), len(words), text.size(words), key in typed, key in shared)
            for key, words in found.items()
        ),
        *(Clause(key, 0, 0, 0, False, key in others[1]) for key in dict.fromkeys(page[1])),
    )
