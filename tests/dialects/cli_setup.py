"""One session of a real coding agent: without Memex, after `memex setup`, through a crash, and after the undo.

Run by `test_clis.py`. There is no systemd in the scratch HOME, so the server is kept up by the background process.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from itertools import count
from pathlib import Path

from tests.dialects.cli_sandbox import free_port
from tests.dialects.cli_thread import CORRECTION, LINES, READS, TASKS, Claude, Codex, Model
from tests.dialects.model import Say
from tests.dialects.provider import Provider
from tests.dialects.task import note

FIRST, OTHER = "Remember that the ledger is in escudos.", "Open a second session."
SETTINGS = {
    "claude": (".claude/settings.json", '{\n\t"env": {"ANTHROPIC_BASE_URL": "ROOT", "A": "b"},\n\t"verbose": true\n}'),
    "codex": (
        ".codex/config.toml",
        '# Ours.\nmodel_provider = "firm"\n\n[model_providers.firm]\nname = "Firm"\nbase_url = \'ROOT/v1\'  # VPN\n',
    ),
}


def memex(*arguments):
    done = subprocess.run([sys.executable, "-m", "memex", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def work(client, model, data):
    """Steps without any text, past an eviction, with a correction and then a crash while a reply is awaited."""
    files = count()

    def reads(number=READS):
        return [lambda _: Say("", [client.read(f"{next(files)}.txt")], "Next.")] * number

    def corrected(exchange):
        client.interject(CORRECTION)
        time.sleep(1)
        return reads(1)[0](exchange)

    def killed(_):
        os.kill(json.loads((data / "server.json").read_text())["pid"], signal.SIGKILL)
        return Say("This reply is lost.")

    def recalls(_):
        return Say("", [("memory_search", {"query": "ledger"})], "What was said?")

    model.steps = [*reads(), corrected, *reads(2 * READS), recalls, *reads(1), killed, *reads(3), "The audit is done."]
    client.turn(TASKS[0])
    assert not model.steps


def main(name, program):
    kind, port, home = {"claude": Claude, "codex": Codex}[name], free_port(), Path.home()
    project, data, settings = home / "project", home / "data", home / SETTINGS[name][0]
    for folder in (project, settings.parent):
        folder.mkdir()
    for number in range(4 * READS):
        (project / f"{number}.txt").write_text(note(number, LINES))
    (config := home / "memex.yaml").write_text("index: {encoder: null}\ndata_dir: data")

    def session(resume=None):
        model.client = kind([program], project, resume)
        return closing(model.client)

    def say(text, resume=None):
        with session(resume) as client:
            model.steps = [lambda _: Say("Understood.", thinking="Noted.")]
            client.turn(text)
        assert not model.steps, provider.refusals
        return client.thread

    with Provider(model := Model()) as provider:
        settings.write_text(original := SETTINGS[name][1].replace("ROOT", provider.url.removesuffix("/v1")))
        thread = say(FIRST)
        memex("setup", name, "--yes", "--port", port, "--config", config, "--window", kind.window_tokens)
        try:
            assert "which answers" in memex("doctor", name)
            with session(thread) as client:
                work(client, model, data)
            paged, other = model.seen[1:], say(OTHER)
            brief = memex("handoff", thread, "--config", config, "--window", "16k")
        finally:
            memex("setup", "--undo", "--yes")
        assert settings.read_text() == original and not (data / "server.json").exists()
        assert not provider.refusals, provider.refusals
        say("Go on.", other)
        say("Go on.", thread)
    # Claude's thinking is signed over the views that it saw. Claude Code answers that refusal by dropping it.
    assert len(provider.refusals) <= 1 and all("`signature`" in text for text in provider.refusals), provider.refusals
    assert OTHER in model.seen[-2].text
    whole = model.seen[-1]
    assert max(view.tokens for view in paged) <= kind.window_tokens < whole.tokens
    assert all(FIRST in view.text and TASKS[0] in view.text for view in (*paged, whole))
    assert all(CORRECTION in view.text for view in (*paged[READS + 2 :], whole))
    assert all(text in brief for text in (FIRST, TASKS[0], CORRECTION, "The audit is done.")) and len(brief) < 80_000
    print(f"{name}: {len(paged)} requests through Memex, of a history that ended at {whole.tokens} tokens")
    (home / "brief.md").write_text(brief)


if __name__ == "__main__":
    main(*sys.argv[1:])
