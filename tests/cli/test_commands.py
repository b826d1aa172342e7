"""The commands, run as a user runs them."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import pytest

from memex.cli.connection import connect
from tests.support.chat import assistant, long_chat, post, user
from tests.support.process import Server, environment, memex

TRICKY = "[bold red]markup[/] \x1b[2J the heron nests by the quarry"


def test_init_writes_a_file_that_check_accepts_and_never_overwrites(tmp_path):
    assert memex("init", cwd=tmp_path).returncode == 0
    assert json.loads(memex("check", "memex.yaml", "--json", cwd=tmp_path).stdout)["defaults"]["window_tokens"] is None
    again = memex("init", cwd=tmp_path)
    assert again.returncode == 1 and "--force" in again.stderr


def test_output_is_utf8_in_any_locale(tmp_path):
    (tmp_path / "m.yaml").write_text("defaults: {core_facts: [长城 café]}", encoding="utf-8")
    assert "长城 café" in memex("check", tmp_path / "m.yaml", PYTHONIOENCODING="ascii").stdout


def test_check_prints_no_key(tmp_path):
    (tmp_path / "m.yaml").write_text(
        "admin_key: secret1\ndatabase_url: postgresql://u:secret2@db/x\n"
        "tenants: {a: {keys: [secret3], chat_keys: [secret4]}}\n"
        "upstreams: {main: {base_url: 'http://127.0.0.1:9/v1?key=secret5',"
        " api_key: secret6, proxy_url: 'http://u:secret7@127.0.0.1:9'}}"
    )
    result = memex("check", tmp_path / "m.yaml")
    assert "window_tokens: null" in result.stdout and "secret" not in result.stdout.replace("secrets", "")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["serve"], "--upstream"),
        (["serve", "--upstream", "localhost:9"], "URL"),
        (["serve", "--upstream", "http://127.0.0.1:9", "--host", "0.0.0.0"], "without keys"),
        (["serve", "--upstream", "http://localhost:8787/v1"], "own address"),
        (["serve", "--config", "missing.yaml"], "missing.yaml"),
        (["sessions"], "no archive"),
        (["replay", "missing.json"], "missing.json"),
        (["demo", "--window", "lots"], "--window"),
    ],
)
def test_a_mistake_gets_one_message_and_no_traceback(tmp_path, arguments, cause):
    result = memex(*arguments, cwd=tmp_path, MEMEX_DATA_DIR=str(tmp_path / "data"))
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("server_up", [True, False])
def test_the_archive_can_be_read_with_the_server_up_or_down(tmp_path, upstream, server_up):
    history = [*long_chat(3), user(TRICKY), assistant("Noted."), user("bye")]
    with Server(tmp_path, upstream.url, tenants={"acme": {"keys": ["k"]}}) as server:
        post(server, history, {"x-memex-key": "k", "x-memex-session": "a/b c"})
        if not server_up:
            assert server.stop() == 0

        def run(*arguments):
            return memex(*arguments, "--data-dir", server.data_dir)

        assert [one["name"] for one in json.loads(run("sessions", "--json").stdout)["sessions"]] == ["a/b c"]
        assert json.loads(run("export", "a/b c").stdout)["messages"] == history
        for shown in (run("show", "a/b c").stdout, run("search", "herons").stdout):
            assert "[bold red]markup[/]" in shown and "\x1b" not in shown
        assert run("forget", "a/b c").returncode == 0
        assert "no session 'a/b c'" in run("show", "a/b c").stderr


def test_a_second_server_is_refused_the_archive_and_the_port(tmp_path, upstream):
    with Server(tmp_path, upstream.url) as server:
        assert "in use by another process" in memex("serve", "--config", server.config, "--port", 0).stderr
        assert "--port" in memex("serve", "--config", server.config, "--port", server.http.base_url.port).stderr
        assert post(server, [user("hi")]).status_code == 200


def test_commands_and_a_starting_server_take_turns_at_the_archive(tmp_path, upstream):
    with Server(tmp_path, upstream.url) as server:
        post(server, [user("hi")])
        server.stop()
        with ThreadPoolExecutor(3) as pool:
            with connect(server.config, None):
                listings = [pool.submit(memex, "sessions", "--json", "--config", server.config) for _ in range(2)]
                started = pool.submit(server.start)
                assert not wait([started, *listings], timeout=3).done
            assert started.result().http.get("/readyz").status_code == 200
            assert [json.loads(listing.result().stdout)["total"] for listing in listings] == [1, 1]


@pytest.mark.parametrize("what", [["birds"], ["--all", "-o", "-"], ["--all", "-o", "/dev/stdout"]])
def test_an_export_can_be_piped_into_an_import(tmp_path, upstream, what):
    with Server(tmp_path, upstream.url) as server:
        post(server, [user(TRICKY)], {"x-memex-session": "birds"})
        run = partial(subprocess.run, capture_output=True, check=True, env=environment())
        exported = run([sys.executable, "-m", "memex", "export", *what, "--data-dir", server.data_dir]).stdout
    run([sys.executable, "-m", "memex", "import", "-", "--data-dir", tmp_path / "copy"], input=exported)
    assert json.loads(memex("export", "birds", "--data-dir", tmp_path / "copy").stdout)["messages"] == [user(TRICKY)]


def test_certificates_that_cannot_be_read_are_named(tmp_path, upstream):
    result = memex("serve", "--upstream", upstream.url, "--port", 0, "--data-dir", tmp_path, SSL_CERT_FILE="absent.pem")
    assert result.returncode == 1 and "SSL_CERT_FILE" in result.stderr and "Traceback" not in result.stderr


def test_demo_says_that_it_is_scripted_and_its_run_replays(tmp_path):
    shown = memex("demo", "--steps", 30, "--window", "12k", "--save", tmp_path / "run.json").stdout
    assert all(part in shown for part in ("scripted", "Cache reuse", "whole bill", "20 of 20 facts", "paged in"))
    assert "ERROR: the memory leak was traced to ThumbnailPool" in shown
    (summary,) = json.loads(memex("replay", tmp_path / "run.json", "--window", "12k", "--json").stdout)["conversations"]
    assert f"{summary['peak_view_tokens']:,}" in shown and summary["export_equal"]
