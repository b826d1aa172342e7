"""Keeps the order of messages valid where a view has left some out.

A *gap* is a place where the view joins two messages that were not neighbours in the history. Each API has rules on
which role may follow which, and a gap can break them even though the history obeyed them. Only gaps are repaired:
messages that the client itself put side by side stay that way. An epoch's gaps never change, so each of its views still
extends the one before.
"""

from collections.abc import Callable, Collection, Sequence

import msgspec
from msgspec.structs import replace

from memex.dialects import wire
from memex.dialects.replies import Json, as_object

NOTICE = "[Earlier messages are archived.]"
"""The text of the filler message that is inserted where a gap would otherwise break those rules."""


class _Speaker(msgspec.Struct):
    role: object = None


_SPEAKER = msgspec.json.Decoder(_Speaker)


class Placed(msgspec.Struct, frozen=True):
    """One message of a view that is being put in order."""

    raw: bytes
    source: int
    """Its index before reordering. An inserted or merged message takes that of the last one it depends on."""
    after_gap: bool = False

    @property
    def value(self) -> Json:
        return as_object(wire.loads(self.raw))

    @property
    def role(self) -> object:
        try:
            role = _SPEAKER.decode(self.raw).role  # This skips the message's text, which may be long.
        except (ValueError, RecursionError):
            role = self.value.get("role")
        return "system" if role == "developer" else "tool" if role == "function" else role


def is_system(raw: bytes) -> bool:
    """Whether a message is a system or developer message. Most others are told apart without parsing them."""
    return (b'"system"' in raw or b'"developer"' in raw) and Placed(raw, 0).role == "system"


def placed(messages: Sequence[bytes], gaps: Collection[int]) -> list[Placed]:
    return [Placed(raw, at, at in gaps) for at, raw in enumerate(messages)]


def respelled(view: Sequence[Placed], raws: Sequence[bytes]) -> list[Placed]:
    """The same view with each message's bytes replaced, as is needed after cache markers have been added."""
    return [
        message if raw is message.raw else replace(message, raw=raw) for message, raw in zip(view, raws, strict=True)
    ]


def leading(view: Sequence[Placed], count: int) -> int:
    """Translate a prefix length of `count` messages before reordering into a length in the reordered `view`."""
    return next((at for at, message in enumerate(view) if message.source >= count), len(view))


def with_systems_after_user(
    view: Sequence[Placed], settle: Callable[[list[Placed]], list[Placed]] = list, *, before_reply: bool
) -> list[Placed]:
    """Move each run of system messages at a gap to after the next user message, if one follows it.

    With `before_reply`, the run moves on to the end of the user's turn. `settle` converts a run to the form in which it
    is sent, for example by merging it into one message.
    """
    ordered: list[Placed] = []
    run: list[Placed] = []
    at_gap = moved = False
    last_gap = max((at for at, message in enumerate(view) if message.after_gap), default=-1)
    for at, message in enumerate(view):
        if at > last_gap and not run:
            return [*ordered, *view[at:]]
        if is_system(message.raw):
            run.append(message)
            at_gap |= message.after_gap
            continue
        at_gap |= bool(run) and message.after_gap
        if at_gap and message.role == "user" and (before_reply or message.after_gap or not moved):
            # A reminder for one turn would apply to the wrong turn in its new place.
            run = [system for system in run if not ends_with_turn(system.value)]
            ordered.append(replace(message, after_gap=True))
            at_gap = moved = bool(run)
            continue
        ordered += [*_settled(run, settle), message] if at_gap else [*run, message]
        run, at_gap, moved = [], False, False
    return [*ordered, *(_settled(run, settle) if at_gap else run)]


def with_user_turns(view: Sequence[Placed], notice: bytes) -> list[Placed]:
    """Insert the user message `notice` at each gap where a reply or a system message has no user turn before it."""
    ordered: list[Placed] = []
    for message in view:
        needs_turn = message.after_gap and message.role in ("assistant", "system")
        if needs_turn and (not ordered or ordered[-1].role == "assistant"):
            ordered.append(Placed(notice, message.source, after_gap=True))
        ordered.append(message)
    return ordered


def ends_with_turn(message: Json) -> bool:
    """Whether a system message is shown to the model only until the next user message."""
    return message.get("clear_at") == "next_user_message"


def _settled(run: list[Placed], settle: Callable[[list[Placed]], list[Placed]]) -> list[Placed]:
    first, *rest = settle(run)
    return [replace(first, after_gap=True), *rest]
