"""Watching a server from the terminal, and changing what it remembers."""

import json
import subprocess
import sys

from typer.testing import CliRunner

from memex.cli.app import app
from memex.evals.harness.rig import run_proxy
from tests.support.chat import long_chat, post, user
from tests.support.postgres import fresh_database
from tests.support.process import Server, environment
from tests.traces.traffic import FACT, QUESTION

NAMED = {"x-memex-session": "1"}


def test_from_watching_a_request_to_erasing_its_user(upstream, tmp_path):
    server = Server(tmp_path, upstream.url, defaults={"window_tokens": 2000})

    def run(*arguments, fails=False, **more):
        done = CliRunner().invoke(app, [*arguments, "--config", str(server.config)], **more)
        assert bool(done.exit_code) == fails, done.output
        return str(done.exception) if fails else done.stdout

    assert run("status") == "memex: not running\n" and "No server" in run("watch", fails=True)
    with server:
        assert run("status") == "memex: no requests yet\n"
        post(server, [user("Hi")], NAMED, user="bob")
        command = [sys.executable, "-m", "memex", "watch", "--config", server.config]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment()) as watching:
            try:
                assert "req_" in watching.stdout.readline()
                asked = [*long_chat(30, {3: FACT}), user(f"\x1b[2J{QUESTION}")]
                request = post(server, asked, NAMED, user="ann").headers["x-memex-request"]
                assert request in (line := watching.stdout.readline()) and "cache" in line and "recalled" in line
            finally:
                watching.terminate()
        line = run("status", "--session", "-", "--user", "ann", input='{"session_id": "1"}')
        assert " in view | cache " in line and len(line) < 70

        shown = run("show", request)
        assert FACT in shown.partition("<memex-recall>")[2] and "What had left" in shown and "\x1b" not in shown
        assert "Several end users" in run("show", "1", fails=True) + run("forget", "1", fails=True)
        assert "ann" in (listed := run("sessions", "--user", "ann")) and "bob" not in listed
        assert [row["user"] for row in json.loads(run("report", "--by", "user", "--json"))["rows"]] == ["ann", "bob"]

        pin = run("pin", "Answer", "briefly.", "--user", "ann").split()[-1]
        assert "Answer briefly." in run("pins", "--session", "1", "--user", "ann")
        run("unpin", pin)
        assert run("pins") == "No pins.\n"
        page = json.loads(run("search", "4417", "--user", "ann", "--json"))["results"][0]["page_id"]
        run("forget", page)
        assert FACT not in run("export", "1", "--user", "ann")
        assert "Name a session" in run("forget", fails=True) + run("forget", "", "--user", "ann", fails=True)
        run("forget", "--user", "ann")
        assert [one["user"] for one in json.loads(run("sessions", "--json"))["sessions"]] == ["bob"]


def test_a_command_on_postgresql_leaves_the_running_server_to_be_found(upstream, tmp_path):
    with fresh_database() as url:
        settings = {"data_dir": str(tmp_path), "database_url": url, "index": {"encoder": None}}
        (config := tmp_path / "memex.yaml").write_text(json.dumps(settings))
        with run_proxy(upstream.url, settings):
            said = [CliRunner().invoke(app, [name, "--config", str(config)]).stdout for name in ("sessions", "status")]
    assert said == ["No sessions yet.\n", "memex: no requests yet\n"]
