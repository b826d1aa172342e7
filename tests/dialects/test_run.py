"""`memex run`, as a user types it."""

import json
import os
import socket
import subprocess
import sys
import time
import tomllib

import httpx
import pytest

from memex.cli.run import login_advice, pointed_at, workspace_name

# Says where it was pointed, makes a request in each API, and leaves with status 7 once its input ends.
CLIENT = """
import json, os, sys, urllib.request as http
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}]}).encode()
def ask():
    for url in (os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"):
        http.urlopen(http.Request(url, body)).read()
ask()
print(json.dumps([os.environ["OPENAI_BASE_URL"], *sys.argv[1:]]), flush=True)
sys.stdin.read()
ask()
sys.exit(7)
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


@pytest.fixture
def run(tmp_path, provider, port):
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    environment |= {"OPENAI_BASE_URL": provider.url, "ANTHROPIC_BASE_URL": provider.url.removesuffix("/v1")}
    pipes, started = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE), []

    def run(*options, command=(sys.executable, "-c", CLIENT, "--port", "a b")):
        line = [sys.executable, "-m", "memex", "run", "--port", str(port), *options, "--", *command]
        started.append(subprocess.Popen(line, cwd=tmp_path, env=environment, text=True, **pipes))
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()


def is_up(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


def goes_down(port):
    deadline = time.monotonic() + 20
    while is_up(port) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not is_up(port)


def test_the_proxy_starts_for_the_first_client_and_stops_after_the_last(run, provider, port, tmp_path):
    first = run()
    assert json.loads(first.stdout.readline()) == [f"http://127.0.0.1:{port}/v1", "--port", "a b"]
    second = run("--workspace")
    assert json.loads(second.stdout.readline())[0] == f"http://127.0.0.1:{port}/w/{workspace_name(tmp_path)}/v1"
    printed, told = first.communicate(timeout=30)
    assert (printed, first.returncode) == ("", 7)
    assert f"http://127.0.0.1:{port}/dashboard" in told and "paged. Input cost" in told
    assert workspace_name(tmp_path) in httpx.get(f"http://127.0.0.1:{port}/memex/v1/sessions", trust_env=False).text
    assert (second.communicate(timeout=30)[0], second.returncode) == ("", 7)
    assert [seen.path for seen in provider.exchanges] == ["/v1/chat/completions", "/v1/messages"] * 4
    assert goes_down(port)


def test_a_run_that_is_killed_leaves_no_proxy_behind(run, port):
    process = run(command=("cat",))
    process.stdin.write("up\n")
    process.stdin.flush()
    assert process.stdout.readline() == "up\n" and is_up(port)
    process.kill()
    assert goes_down(port)


def test_a_command_that_does_not_exist_starts_nothing(run, port):
    process = run(command=("no-such-client",))
    assert "no-such-client: command not found" in process.communicate(timeout=30)[1]
    assert process.returncode == 127 and not is_up(port)


def test_a_port_that_another_program_holds_gets_no_client(run, provider):
    process = run("--port", str(httpx.URL(provider.url).port))
    assert "Choose another with --port" in process.communicate(timeout=60)[1]
    assert process.returncode != 0 and not provider.exchanges


def test_folders_of_one_name_are_different_workspaces(tmp_path):
    names = {workspace_name(tmp_path / parent / "my app?") for parent in "ab"}
    assert len(names) == 2 and all(name.startswith("my-app-") for name in names)


def test_clients_that_read_no_base_url_variable_are_told_their_own_way():
    base = "http://127.0.0.1:1"
    arguments, _ = pointed_at(base, ["/bin/codex", "exec", "task"], {})
    assert tomllib.loads(arguments[4])["model_providers"]["memex"]["base_url"] == f"{base}/v1"
    assert arguments[5:] == ["exec", "task"]
    given = {"OPENCODE_CONFIG_CONTENT": '{"theme": "dark"}', "HTTP_PROXY": "http://127.0.0.1:2", "NO_PROXY": "corp"}
    _, environment = pointed_at(base, ["opencode"], given)
    config = json.loads(environment["OPENCODE_CONFIG_CONTENT"])
    assert (config["theme"], config["provider"]["anthropic"]["options"]["baseURL"]) == ("dark", f"{base}/v1")
    assert environment["no_proxy"] == "corp,127.0.0.1"


def test_a_subscription_login_gets_its_advice():
    assert "--upstream https://chatgpt.com/" in login_advice("/bin/codex", {}, has_upstream=False)
    assert "passed on" in login_advice("claude", {}, has_upstream=False)
    assert login_advice("codex", {}, has_upstream=True) is None
    assert login_advice("codex", {"OPENAI_API_KEY": "k"}, has_upstream=False) is None
