"""Anthropic's thinking blocks, which are signed over everything that came before them."""

from collections.abc import Mapping

from memex.dialects import wire
from memex.dialects.base import Changes
from memex.dialects.replies import Json, as_object

BLOCKS = ("thinking", "redacted_thinking")
HEADERS = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}


def without(blocks: list[Json]) -> list[Json]:
    """A message's blocks without its thinking. A message may not be empty, so a placeholder is used if none remain."""
    return [block for block in blocks if block.get("type") not in BLOCKS] or [{"type": "text", "text": "(no reply)"}]


def forgiving(fields: Mapping[str, bytes], changes: Changes) -> bytes | None:
    """The request's `thinking` setting, changed so that the provider drops blocks whose signature no longer matches.

    Returns None if thinking is off, or if the upstream does not accept this option.
    """
    unasked = {"type": "adaptive"} if changes.spec.thinks_unasked else {}
    setting = as_object(wire.field(fields, "thinking")) or unasked
    if changes.strip_thinking or setting.get("type") not in ("enabled", "adaptive"):
        return None
    binding = {**as_object(setting.get("block_binding")), "prefix_mismatch_behavior": "drop_block"}
    return wire.dumps({**setting, "block_binding": binding})
