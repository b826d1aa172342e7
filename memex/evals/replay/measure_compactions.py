"""Measures the sizes in `traces/bill.py`: `python -m memex.evals.replay.measure_compactions LOG...`.

It reads Claude Code logs, and prints for each compaction the prompt size that set it off, what followed the system
prompt and tools afterwards, and the summary's size. The session's first prompt stands for its system prompt and tools.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from memex.config.model_specs import resolve_spec
from memex.dialects import wire
from memex.policies import tokens

_PROMPT_USAGE = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def compactions(log: Path) -> Iterator[tuple[int, int, int]]:
    """The three sizes of each compaction, in the model's tokens."""
    first = before = summary = 0
    for record in map(json.loads, log.read_bytes().splitlines()):
        message = record.get("message") or {}
        prompt = sum((message.get("usage") or {}).get(key) or 0 for key in _PROMPT_USAGE)
        if record.get("subtype") == "compact_boundary":
            before = record["compactMetadata"]["preTokens"]
        elif record.get("isCompactSummary"):
            summary = tokens.count(wire.text(message["content"]))
        elif prompt and not record.get("isSidechain"):
            first = first or prompt
            if before:
                yield before, prompt - first, round(summary * resolve_spec(message["model"], {}).token_ratio)
            before = 0


if __name__ == "__main__":
    rows = [row for name in sys.argv[1:] for row in compactions(Path(name))]
    print("at", "kept", "summary", sep="\t")
    for row in (*rows, *([[f"mean {fmean(column):.0f}" for column in zip(*rows, strict=True)]] if rows else [])):
        print(*row, sep="\t")
