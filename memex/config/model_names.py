"""The names of models: what hosts add to them, and which listed model is nearest to one that is not listed."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_HOSTED = re.compile(
    r"^(?:ft:)?(?:(?:us|us-gov|eu|apac|au|jp|global)\.)?(?:(?:anthropic|openai|deepseek|mistral|meta|qwen)\.)?"
)
# A revision on Bedrock or Vertex, a routing variant on OpenRouter, or Claude Code's choice of the large window.
_VARIANT = re.compile(r"(?:-v\d+:\d+|(?<=\d)-v1|@.*|:(?:beta|thinking|nitro|floor|online|exacto|extended)|\[1m\])$")
_CLAUDE_VERSION_FIRST = re.compile(r"claude-([4-9](?:-\d)?)-([a-z]+)")
_DATE = re.compile(r"-(?:\d{4}-\d\d-\d\d|\d{8}|\d\d-\d{4}|\d{4}|(?<=preview-)\d\d-\d\d)(?=-|$)")
_VERSION = re.compile(r"(?<![a-z0-9.])[vk]?(\d\d?)(?:[.-](\d\d?))?(?![a-z0-9])")
_STAGES = {"", "latest", "preview", "exp", "beta"}


def plain_name(model: str) -> str:
    """A model's name as its maker writes it: without a host's vendor, region or variant, or a fine-tune's marks."""
    name = model.lower().strip().rpartition("/")[2]
    plain = _VARIANT.sub("", _HOSTED.sub("", name))
    if "claude" in plain:
        plain = _CLAUDE_VERSION_FIRST.sub(r"claude-\2-\1", re.sub(r"(?<=\d)\.(?=\d)", "-", plain))
    return plain.partition(":")[0] if name.startswith("ft:") else plain


def undated(name: str) -> str:
    """A plain name without the date of its snapshot."""
    return _DATE.sub("", name)


class Lineage(NamedTuple):
    """A name taken apart: `gpt-6.2-astra` has the words gpt and astra, and the version (6, 2)."""

    words: frozenset[str]
    version: tuple[int, int] | None


def lineage(name: str) -> Lineage:
    name = undated(name)
    found = _VERSION.search(name)
    words = frozenset(_VERSION.sub("", name, count=1).split("-")) - _STAGES
    return Lineage(words, (int(found[1]), int(found[2] or 0)) if found else None)


def nearest_relative(name: str, listed: Iterable[str]) -> str | None:
    """The listed model most like an unlisted one, whose prices can stand in for its own.

    A candidate's name may have no word that `name` lacks, and the one with the most words wins. Among versions, the
    choice is the newest up to this one, or else a later one of the same generation. A later generation is never chosen,
    because it is no guide to an earlier one's prices.
    """
    own, ranked = lineage(name), []
    for other in listed:
        words, version = lineage(other)
        if own.version is None or version is None:
            if (words, version) == own:
                ranked.append((len(words), True, 0, -len(other), other))
        elif words and words <= own.words and version[0] <= own.version[0]:
            distance = (own.version[0] - version[0]) * 1000 + own.version[1] - version[1]
            nearness = -distance if distance >= 0 else distance - 100
            ranked.append((len(words), version[0] == own.version[0], nearness, -len(other), other))
    return max(ranked)[-1] if ranked else None
