"""Reading what an upstream answers. Nothing here raises: a reply that is not understood is relayed as it is."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from memex.dialects import sse, wire
from memex.errors import BadInput

if TYPE_CHECKING:
    from memex.dialects.base import Usage

Json = dict[str, Any]


def parse(data: bytes | None) -> Json | None:
    """A JSON object, or None for anything else."""
    try:
        value = wire.loads(data) if data else None
    except BadInput:
        return None
    return value if isinstance(value, dict) else None


def as_object(value: object) -> Json:
    """`value` itself if it is an object, else an empty one."""
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Json]:
    """The objects in an array."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def number(*values: object) -> int | None:
    """The first of `values` that is an integer, or None."""
    return next((value for value in values if isinstance(value, int)), None)


def unparsed(event: sse.Event) -> bytes:
    """What is relayed of an event that holds no JSON object."""
    # Half an event at the end of a cut stream would corrupt the error event after it.
    return event.raw if event.raw.endswith((b"\n", b"\r")) else b""


def named(event: Json) -> bytes:
    """Encode a server-sent event whose name is its `type` field."""
    return sse.encode(wire.dumps(event), " ".join(str(event.get("type", "")).split()))


def add_total(usage: Json, rounds: Sequence["Usage"], prompt_key: str, output_key: str) -> None:
    """Add the totals of all rounds to `usage`, under `memex_total`.

    The ordinary fields keep the last round's figures, because agents read them to decide when to compact.
    """
    if len(rounds) > 1:
        usage["memex_total"] = {
            "rounds": len(rounds),
            prompt_key: sum(spent.prompt_tokens for spent in rounds),
            output_key: sum(spent.output_tokens for spent in rounds),
        }
