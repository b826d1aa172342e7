"""Lines a history up with an earlier one that its client has since rewritten.

Clients rewrite histories in several ways: they put context on the newest message only, move a note along, strip old
reasoning, or keep a window of their own. A user's edit discards the later replies, whereas a rewrite keeps them. So a
rewritten history is recognised by a reply that Memex relayed, its *anchor*. A message that the client has inserted is
called a *note*.

One reply proves little if a chat has no name: an application may give two people the same greeting, or serve the second
from its own cache. So the more a history would gain by joining an earlier one, the more exchanges it has to share with
it. A history that shares too few starts a session of its own, which costs nothing while it is still short.
"""

import hashlib
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from memex.policies.messages import Message
from memex.policies.text.tags import outside_tags

_ANCHOR_CHARS = 200
_LEAST_ANCHOR_CHARS = 40
_MOST_ABSENT, _MOST_NOTES = 64, 8
"""The most consecutive messages that a rewrite may have dropped, and the most that it may have inserted."""
_NEAR = 3
_HEAD_MESSAGES = 4
_LIKENESS = 0.6
_FIRST_CHARS, _SURE_CHARS = 200, 600
_EXCHANGES_TO_INHERIT, _EXCHANGES_TO_REWORD = 5, 3
_CLOCK = re.compile(r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?")


@dataclass(frozen=True, slots=True)
class Alignment:
    """For each message that is sent, its position in the earlier history, or None for a note."""

    positions: list[int | None]
    gap: tuple[int, int]
    """The run near the start that the client has dropped. It may be empty."""


def anchor(reply: Sequence[Message], *, named: bool) -> str | None:
    """A hash of a reply's last words and its tool calls, which survives the removal of its reasoning.

    Returns None for a reply so short that other chats may have it too.
    """
    words = "".join("".join(message.text[-8 * _ANCHOR_CHARS :].split()) for message in reply)[-_ANCHOR_CHARS:]
    calls = [(call.id, call.name) for message in reply for call in message.calls]
    enough = calls or len(words) >= (1 if named else _LEAST_ANCHOR_CHARS)
    return hashlib.sha256(ascii((words, calls)).encode()).hexdigest() if enough else None


def replies(messages: Sequence[Message]) -> Iterator[range]:
    """Where the runs of assistant messages lie, newest first."""
    for said, run in groupby(range(len(messages) - 1, -1, -1), lambda at: messages[at].role == "assistant"):
        if said and (found := list(run)):
            yield range(found[-1], found[0] + 1)


def align(old: Sequence[Message], new: Sequence[Message]) -> Alignment | None:
    """Align two histories that both end just before the anchor, walking backwards. None if they cannot be aligned."""
    positions: list[int | None] = [None] * len(new)
    left, sent = len(old), len(new)
    while left and sent:
        step = _next_pair(old, left, new, sent)
        if step is None or (
            sent <= _HEAD_MESSAGES and _has_reply(old[left - step[0] : left]) and left - step[0] <= sent
        ):
            break
        _pair_leftovers(old, range(left - step[0], left), new, range(sent - step[1], sent), positions)
        left, sent = left - step[0] - 1, sent - step[1] - 1
        positions[sent] = left
    if sent > _MOST_NOTES:
        return None
    start = 0
    while start < min(left, sent) and (
        _alike(old[start], new[start]) or (left == sent and _same_kind(old[start], new[start]))
    ):
        positions[start], start = start, start + 1
    return Alignment(positions, (start, left) if _has_reply(old[start:left]) else (0, 0))


def is_convincing(
    old: Sequence[Message], new: Sequence[Message], found: Alignment, reply: Sequence[Message], *, named: bool
) -> bool:
    """Whether two aligned histories share more text than anybody could have guessed.

    More is required if the new history would inherit replies that it does not have itself.
    """
    pairs = [(old[at], message) for at, message in zip(found.positions, new, strict=True) if at is not None]
    same = [message for before, message in pairs if _alike(before, message)]
    said = sum(message.role != "assistant" for message in same)
    size = sum(len(text) for text in {message.searchable for message in (*same, *reply)})
    paired = set(found.positions)
    inherits = _has_reply([message for at, message in enumerate(old) if at not in paired])
    replaced = len(pairs) - len(same)
    if named:
        return _has_reply(same) if inherits else bool(pairs)
    if inherits or replaced:
        return _has_reply(same) and size >= _SURE_CHARS and said >= max(1, 2 * replaced)
    return said > 0 and size >= _FIRST_CHARS


def is_proven(
    old: Sequence[Message],
    history: Sequence[Message],
    found: Alignment,
    reply: Sequence[Message],
    was_relayed: Callable[[Sequence[Message]], bool],
) -> bool:
    """Whether an unnamed history shares enough with an earlier one to justify what it would gain by joining it.

    To inherit messages that it lacks, it must share several exchanges after them word for word, since all chats of an
    application may open alike. To replace somebody's words, it must hold a few replies that came through Memex.
    """
    new = history[: len(found.positions)]
    wording = {at: message for at, message in zip(found.positions, new, strict=True) if at is not None}
    # A result that the client has cleared is inherited too, since it stays searchable.
    clears = any(old[at].results != message.results for at, message in wording.items())
    inherits = clears or found.gap[1] > 0
    if not inherits and all(is_kept(one, wording.get(at), history) for at, one in enumerate(old)):
        return True

    def answers_the_same(run: range) -> bool:
        at = found.positions[run.start - 1] if run.start else None
        return at is not None and at >= found.gap[1] and is_kept(old[at], wording[at], ())

    runs = filter(answers_the_same, replies(new)) if inherits else islice(replies(new), _MOST_NOTES)
    needed, proofs = _EXCHANGES_TO_INHERIT if inherits else _EXCHANGES_TO_REWORD, {anchor(reply, named=False)}
    for said in (new[run.start : run.stop] for run in runs):
        if (key := anchor(said, named=False)) and (inherits or was_relayed(said)):
            proofs.add(key)
            if len(proofs) >= needed:
                return True
    return False


def is_kept(old: Message, worded: Message | None, new: Sequence[Message]) -> bool:
    """Whether the new history still has all that a person can have said in an old message.

    A client's own additions are no loss: a block in tags, the time of day, reasoning, and a note that has only moved.
    """
    if worded and worded.content_hash == old.content_hash:
        return True
    if old.results:
        return worded is not None
    # A tagged block that has vanished was the client's own. One that was replaced by another may be a form with a
    # person's data, so it counts.
    is_replaced = worded is not None and outside_tags(worded.text) != worded.text
    lines = [_plain(line) for line in (old.text if is_replaced else outside_tags(old.text)).splitlines()]
    texts = [_plain(one.text) for one in ([worded] if worded else new[-2 * _MOST_NOTES :])]
    return all(any(line in text for text in texts) for line in lines)


def _plain(text: str) -> str:
    return " ".join(_CLOCK.sub("", text).split())


def _next_pair(old: Sequence[Message], left: int, new: Sequence[Message], sent: int) -> tuple[int, int] | None:
    """The fewest messages to pass over, in `old` and in `new`, to reach two that are alike."""
    for distance in range(_MOST_ABSENT + 1):
        for notes in range(max(0, distance - left + 1), min(distance, _MOST_NOTES, sent - 1) + 1):
            before, message = old[left - 1 - (distance - notes)], new[sent - 1 - notes]
            if before.content_hash == message.content_hash or (distance <= _NEAR and _alike(before, message)):
                return distance - notes, notes
    return None


def _pair_leftovers(
    old: Sequence[Message], skipped: range, new: Sequence[Message], added: range, positions: list[int | None]
) -> None:
    """Pair unmatched messages that have the same kinds at the same place: they are the same messages, reworded."""
    if len(skipped) == len(added) and all(_same_kind(old[a], new[b]) for a, b in zip(skipped, added, strict=True)):
        positions[added.start : added.stop] = skipped


def _has_reply(messages: Sequence[Message]) -> bool:
    return any(
        message.role == "assistant" and (message.calls or len(message.text) > _LEAST_ANCHOR_CHARS)
        for message in messages
    )


def _same_kind(one: Message, other: Message) -> bool:
    def kind(message: Message) -> tuple[object, ...]:
        return message.role, [call.id for call in message.calls], [result.call_id for result in message.results]

    return kind(one) == kind(other)


def _alike(one: Message, other: Message) -> bool:
    """The same calls, or the same text with something added, taken out or changed in one place."""
    if one.content_hash == other.content_hash:
        return True
    if not _same_kind(one, other):
        return False
    if one.calls or one.results:
        return True
    short, long = sorted((one.text.strip(), other.text.strip()), key=len)
    if not short:
        return not long
    return short in long or _shared(short, long) + _shared(short[::-1], long[::-1]) >= _LIKENESS * len(short)


def _shared(short: str, long: str) -> int:
    """The length of the start that two texts have in common."""
    return bisect_left(range(1, len(short) + 1), True, key=lambda size: not long.startswith(short[:size]))
