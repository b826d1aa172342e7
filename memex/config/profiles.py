"""Model profiles: what differs between providers, as data.

`profiles.yaml` has the families and their quirks. `models.json` has the windows and cache prices of single models.
"""

import json
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from memex.config.fields import AnyCase, Count, Section

LEAST_WINDOW_TOKENS = 256
_HOSTED = re.compile(
    r"^(?:ft:)?(?:(?:us|eu|apac|au|jp|global)\.)?(?:(?:anthropic|openai|deepseek|mistral|meta|qwen)\.)?"
)
_VERSIONED = re.compile(r"(?:-v\d+:\d+|@.*)$")


class Profile(Section):
    """One model's limits, prices and quirks. The field defaults are the profile of an unknown model."""

    context_tokens: Count | None = None
    """The real window. Unknown until the upstream names it."""
    window_tokens: Count | None = Field(None, ge=LEAST_WINDOW_TOKENS)
    """The window for this model, in place of the policy's."""
    max_request_mib: Count | None = Field(None, ge=1)
    """The largest body that the provider takes."""
    output_tokens: Count = 1024
    """Room left for the reply when the request names no maximum."""
    token_ratio: float = Field(1.1, ge=0.5, le=4)
    """The model's tokens per o200k token, before reported usage corrects it."""
    image_tokens: Annotated[Literal["tiles", "patches", "area", "large_area", "gemini", "flat", "largest"], AnyCase] = (
        "largest"
    )
    input_usd_per_mtok: float | None = Field(None, ge=0)
    output_usd_per_mtok: float | None = Field(None, ge=0)
    long_context_tokens: Count | None = None
    """A prompt of more tokens than this is billed at the higher prices, for all of its tokens."""
    long_context_input: float = Field(1, gt=0)
    """The factor on the price of every input token of such a request, cached or not."""
    long_context_output: float = Field(1, gt=0)
    """The factor on the price of its output."""
    priced: bool = False
    """Whether the cache prices are known. If not, they are a cautious guess."""
    cache_read: float = Field(0.1, ge=0)
    cache_write: float = Field(1.0, ge=0)
    cache_life_s: Count | None = None
    """How long the provider documents that an unused prefix stays cached. Without it, a prefix never expires."""
    long_cache_life_s: Count | None = None
    long_cache_write: float | None = Field(None, ge=0)
    """The life and the write price for a request that asks for the longer cache."""
    cache_min_tokens: Count = 0
    cache_block_tokens: Count = Field(1, ge=1)
    cache_breakpoints: Count = 0
    """How many explicit cache markers a request may carry; 0 where caching is automatic."""
    tools: bool = True
    max_tools: Count = 128
    binds_thinking: bool = False
    """A thinking block is signed over everything before it."""
    thinks_unasked: bool = False
    """It thinks when the request has no `thinking` field."""
    wants_reasoning: bool = False
    """Assistant messages must carry `reasoning_content` once tools are present."""

    def with_long_cache(self) -> "Profile":
        """The profile for a request that asks for the longer cache."""
        write = self.cache_write if self.long_cache_write is None else self.long_cache_write
        return self.model_copy(update={"cache_life_s": self.long_cache_life_s, "cache_write": write})

    def expired(self, idle_s: float, *, surely: bool = False) -> bool:
        """Whether the cache has dropped a prefix that was last used so long ago. Some outlast their documented life."""
        return self.cache_life_s is not None and idle_s > self.cache_life_s * (2 if surely else 1)


ProfileOverride = Profile
"""An entry of `models:`. Only the keys that it sets count."""


@cache
def _built_in() -> dict[str, dict[str, Any]]:
    text = files("memex.config").joinpath("profiles.yaml").read_text("utf-8")
    profiles: dict[str, dict[str, Any]] = yaml.safe_load(text)
    return profiles


@cache
def _table() -> dict[str, dict[str, float]]:
    table: dict[str, dict[str, float]] = json.loads(files("memex.config").joinpath("models.json").read_bytes())
    return table


def plain_name(model: str) -> str:
    """A model's name without what its host has added: a vendor, a region, a version, or the marks of a fine-tune."""
    name = model.lower().rpartition("/")[2]
    plain = _VERSIONED.sub("", _HOSTED.sub("", name))
    return plain.partition(":")[0] if name.startswith("ft:") else plain


def matches(pattern: str, model: str) -> bool:
    """Whether a model name fits one of the `|`-separated globs, with or without its `vendor/` part."""
    name = model.lower()
    short = name.rpartition("/")[2]
    return any(fnmatchcase(name, glob) or fnmatchcase(short, glob) for glob in pattern.lower().split("|"))


def resolve_profile(model: str, overrides: Mapping[str, ProfileOverride]) -> Profile:
    """Lay over the default: each family that matches, then the model's own figures, then the user's entries."""
    plain, merged = plain_name(model), dict[str, Any]()
    for pattern, values in _built_in().items():
        merged |= values if matches(pattern, plain) or matches(pattern, model.rpartition("/")[2]) else {}
    merged |= _table().get(plain, {})
    for pattern, entry in overrides.items():
        merged |= entry.model_dump(exclude_unset=True) if matches(pattern, model) else {}
    return Profile.model_validate({"priced": "cache_read" in merged or plain in _table(), **merged})
