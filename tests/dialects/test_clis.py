"""Real coding agents under `memex run`, and a real llama.cpp server, work through several windows of history.

Each test runs a script with a scratch HOME and, where the system allows, with no network but loopback.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.process import LONG

ROOT = Path(__file__).parents[2]


def unshare():
    for flags in ("-n", "-rn"):
        try:
            if subprocess.run(["unshare", flags, "true"], capture_output=True).returncode == 0:
                return ["unshare", flags]
        except FileNotFoundError:
            break
    return []


def drive(script, client, home, *more, timeout_s=300):
    variable = f"MEMEX_TEST_{client.upper()}"
    if not (program := os.environ.get(variable)):
        pytest.skip(f"{variable} is not set; docs/contributing.md says what it names")
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "DO_NOT_TRACK": "1", "OPENAI_API_KEY": "dummy"}
    command = [*unshare(), sys.executable, "-m", f"tests.dialects.{script}", client, program, *more]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=timeout_s)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    print(done.stdout)


@pytest.mark.parametrize("client", ["codex", "kilo", "opencode"])
def test_a_coding_agent_finishes_a_long_task(client, tmp_path):
    drive("cli_task", client, tmp_path)


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_a_coding_agent_keeps_its_thread(client, tmp_path):
    drive("cli_thread", client, tmp_path)


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_a_session_goes_on_through_a_set_up_a_crash_and_an_undo(client, tmp_path):
    drive("cli_setup", client, tmp_path)


# Turns, reads in each, lines in a read, and the client's window.
LONG_SESSIONS = ["4 5 300 100000", "12 6 300", "12 6 300 200000", "9 8 850", "50 2 400", "5 10 500 150000"]


@pytest.mark.parametrize("session", ["8 5 300 100000", *(LONG_SESSIONS if LONG else ())])
def test_the_stated_saving_is_that_of_claude_codes_own_bills(session, tmp_path):
    drive("cli_bill", "claude", tmp_path, *session.split(), timeout_s=1800)


def test_llama_cpp_answers_from_a_chat_that_is_longer_than_its_window(tmp_path):
    drive("cli_llamacpp", "llamacpp", tmp_path)


@pytest.mark.skipif(not LONG, reason="it takes a minute; set MEMEX_TEST_LONG=1")
@pytest.mark.parametrize("client", ["claude", "codex"])
def test_a_coding_agent_works_on_an_upstream_that_speaks_only_chat(client, tmp_path):
    pytest.importorskip("litellm")
    drive("cli_task", client, tmp_path, "translated")


def test_aider_stays_in_one_session_while_its_files_change(tmp_path):
    drive("cli_aider", "aider", tmp_path)
