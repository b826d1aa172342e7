"""Writes `models.json` from LiteLLM's table of models: `python -m memex.config.model_table [FILE]`.

Without a file it reads the copy in the installed LiteLLM. Only the makers' own entries are taken.
"""

import json
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from memex.config.model_names import plain_name

_MAKERS = ("openai", "anthropic", "gemini", "deepseek", "mistral", "xai", "moonshot", "zai")
_CACHE_PRICES = {"cache_read": "cache_read_input_token_cost", "cache_write": "cache_creation_input_token_cost"}
_TIER = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


def distil(table: dict[str, dict[str, Any]]) -> dict[str, dict[str, float]]:
    """Extract each model's window and prices as the fields of a model spec, keyed by the model's plain name."""
    found: dict[str, dict[str, float]] = {}
    for name, entry in sorted(table.items()):
        usable = entry.get("mode") in ("chat", "responses") and entry.get("max_input_tokens")
        if usable and entry.get("litellm_provider") in _MAKERS and not name.startswith("ft:"):
            found[plain_name(name)] = {"context_tokens": int(entry["max_input_tokens"]), **_prices(entry)}
    return dict(sorted(found.items()))


def _prices(entry: dict[str, Any]) -> dict[str, float]:
    fresh, output = entry.get("input_cost_per_token"), entry.get("output_cost_per_token")
    if not (fresh and output):
        return {}
    prices = {"input_usd_per_mtok": round(fresh * 1e6, 4), "output_usd_per_mtok": round(output * 1e6, 4)}
    prices |= {key: round(entry[field] / fresh, 3) for key, field in _CACHE_PRICES.items() if entry.get(field)}
    if least := entry.get("prompt_cache_min_tokens"):
        prices["cache_min_tokens"] = int(least)
    if tier := next(filter(None, map(_TIER.fullmatch, entry)), None):
        prices["long_context_tokens"] = int(tier[2]) * 1000
        prices["long_context_input"] = round(entry[tier[0]] / fresh, 3)
        prices["long_context_output"] = round(entry.get(f"output_cost_per_token{tier[1]}", output) / output, 3)
    return prices


def main(paths: list[str]) -> None:
    if not paths and (spec := find_spec("litellm")) and spec.origin:
        paths = [str(Path(spec.origin).with_name("model_prices_and_context_window_backup.json"))]
    if not paths:
        sys.exit("Install LiteLLM, or name a copy of its model_prices_and_context_window.json.")
    rows = (
        f"{json.dumps(name)}: {json.dumps(row)}"
        for name, row in distil(json.loads(Path(paths[0]).read_bytes())).items()
    )
    Path(__file__).with_name("models.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
