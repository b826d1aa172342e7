"""The saving that `memex run` states, against the bills of one session of real Claude Code with Memex and without.

Run by `test_clis.py`. The provider bills by Anthropic's rules, and Memex has its default configuration. The model is
a script that takes the same steps both times, so no step is blind.
"""

import os
import random
import re
import sys
from itertools import count
from pathlib import Path

from tests.dialects.cli_sandbox import free_port
from tests.dialects.cli_thread import Claude
from tests.dialects.model import Say
from tests.dialects.provider import Provider
from tests.dialects.task import note

MOST_POINTS = 5
_SUMMARY = Say(f"<summary>\n{note(-1, 250)}\n</summary>", output_tokens=4000)
_STEP_TOKENS, _ANSWER_TOKENS = 250, 600


class Model:
    """Takes its steps in order, and writes a summary whenever the client asks for one."""

    def __init__(self):
        self.steps, self.compactions, self.requests = [], 0, 0

    def __call__(self, exchange):
        said = [block.text for block in exchange.blocks[-3:] if block.kind in ("user", "system", "result")]
        if any("summary of the conversation" in text and "<summary>" in text for text in said):
            self.compactions += 1
            return _SUMMARY
        if not exchange.tools:
            return Say("A title")
        self.requests += 1
        if self.requests % 25 == 0 and "memory_search" in exchange.tools:
            return Say("", [("memory_search", {"query": "staging port"})], output_tokens=_STEP_TOKENS)
        return self.steps.pop(0)


def bill(command, project, turns, reads, errors=None):
    """The provider's bill in dollars, and the number of the client's compactions."""
    files = count()
    with Provider(model := Model()) as provider:
        os.environ["ANTHROPIC_BASE_URL"] = provider.url.removesuffix("/v1")
        client = Claude(command, project, errors=errors)
        try:
            for turn in range(turns):
                calls = [client.read(f"{next(files)}.txt") for _ in range(reads)]
                model.steps = [Say("", [call], "Next.", output_tokens=_STEP_TOKENS) for call in calls]
                model.steps.append(Say(f"Part {turn} is checked.\n{note(-turn, 20)}", output_tokens=_ANSWER_TOKENS))
                client.turn(f"Check part {turn} of the notes.")
                assert not model.steps, provider.refusals
        finally:
            client.close()
    # Claude Code's own compaction keeps thinking that was signed earlier. It drops that once it has been refused.
    assert len(provider.refusals) <= model.compactions, provider.refusals
    return provider.usd, model.compactions


def main(_, program, turns, reads, lines, compact_window=""):
    """Each turn has `reads` reads of about `lines` lines. `compact_window` is the client's own setting."""
    port, project, rng = free_port(), Path.home() / "project", random.Random(1)
    project.mkdir()
    for number in range(int(turns) * int(reads)):
        (project / f"{number}.txt").write_text(note(number, round(int(lines) * rng.uniform(0.4, 1.6))))
    os.environ |= {"HF_HUB_OFFLINE": "1"} | (
        {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": compact_window} if compact_window else {}
    )
    direct, compactions = bill([program], project, int(turns), int(reads))
    with (Path.home() / "errors").open("w+") as errors:
        run = [sys.executable, "-m", "memex", "run", "--port", str(port), "--", program]
        through, own = bill(run, project, int(turns), int(reads), errors)
        errors.seek(0)
        line = errors.read().splitlines()[-1]
    word, share = re.search(r"\((saves|LOSES|same) ?([\d.]*)", line).groups()
    stated, real = float(share or 0) * (-1 if word == "LOSES" else 1), 100 * (1 - through / direct)
    print(f"direct ${direct:.2f} with {compactions} compactions, through Memex ${through:.2f} with {own}: {real:.1f}%")
    print(line)
    assert abs(stated - real) <= MOST_POINTS


if __name__ == "__main__":
    main(*sys.argv[1:])
