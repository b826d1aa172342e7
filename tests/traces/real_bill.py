"""Real Claude Code does one scripted task twice, direct and under `memex run`, on a provider that bills by the rules.

    python -m tests.traces.real_bill CLAUDE MODEL STEPS [COMPACTION_WINDOW [MEMEX_WINDOW]]

It prints both bills and the saving that Memex stated, and fails if that is more than 5 points off. Run it with a
scratch HOME and no network but loopback, as `test_whole_bill.py` does.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.dialects.cli_sandbox import CLAUDE_QUIET, free_port
from tests.dialects.model import Say, count
from tests.dialects.provider import Provider
from tests.dialects.task import note

LINES, STEP_OUTPUT_TOKENS = 300, 200
SUMMARY = f"<summary>{note(-1, 250)}</summary>"
"""As long as real summaries are."""


class Model:
    """Reads one file at each step, and writes a summary whenever the client asks for one."""

    def __init__(self, files):
        self.files, self.summaries = list(files), []

    def __call__(self, exchange):
        if any(block.kind == "user" and "detailed summary" in block.text for block in exchange.blocks[-3:]):
            self.summaries.append(exchange.tokens)
            return Say(SUMMARY, output_tokens=count(SUMMARY))
        if not (exchange.tools and self.files):
            return Say("All of the notes are read.")
        return Say("", [("Read", {"file_path": str(self.files.pop(0))})], output_tokens=STEP_OUTPUT_TOKENS)


def bill(launcher, command, files, environment):
    """The provider's bill in dollars, the prompt sizes at which the client compacted, and what was printed."""
    with Provider(model := Model(files)) as provider:
        done = subprocess.run(
            [*launcher, *command],
            cwd=files[0].parent,
            env={**os.environ, **CLAUDE_QUIET, **environment, "ANTHROPIC_BASE_URL": provider.url.removesuffix("/v1")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0 and not model.files and not provider.refusals, (done, provider.refusals)
    return provider.usd, model.summaries, done.stderr


def main(program, model, steps, compacts_at="", window=""):
    port, project, config = free_port(), Path.home() / "project", Path.home() / "memex.yaml"
    project.mkdir()
    files = [project / f"{number}.txt" for number in range(int(steps))]
    for number, file in enumerate(files):
        file.write_text(note(number, LINES))
    config.write_text(json.dumps({"index": {"encoder": None}}))
    command = [program, "--model", model, "--permission-mode", "default", "-p", "Read all of the notes."]
    environment = {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": compacts_at} if compacts_at else {}
    memex = [sys.executable, "-m", "memex", "run", "--config", str(config), "--port", str(port)]
    direct, compactions, _ = bill([], command, files, environment)
    paged, own, told = bill([*memex, *(["--window", window] if window else []), "--"], command, files, environment)
    print(f"Direct: ${direct:.2f}, compacting at {compactions}. Through Memex: ${paged:.2f}, compacting at {own}.")
    print(f"The real saving is {1 - paged / direct:.1%}.\n{told.splitlines()[-1]}")
    verb, share = re.search(r"\((saves|LOSES|same) ?([\d.]*)", told).groups()
    stated = float(share or 0) / (-100 if verb == "LOSES" else 100)
    assert abs(stated - (1 - paged / direct)) <= 0.05


if __name__ == "__main__":
    main(*sys.argv[1:])
