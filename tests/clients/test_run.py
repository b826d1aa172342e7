"""`memex run`, as a user types it."""

import json
import os
import signal
import socket
import sys

import httpx
import pytest

from memex.cli.run import workspace_name
from tests.support.process import eventually

# Prints its base URL and arguments. Then it makes one request for each line of input, and prints the reply's headers.
CLIENT = """
import json, os, sys, urllib.request as http
print(json.dumps([os.environ["OPENAI_BASE_URL"], *sys.argv[1:]]), flush=True)
routes = {"chat": ("OPENAI_BASE_URL", "/chat/completions"), "messages": ("ANTHROPIC_BASE_URL", "/v1/messages")}
routes["unpaged"] = ("ANTHROPIC_BASE_URL", "/v1/unpaged/messages")
for line in sys.stdin:
    (variable, route), messages = routes[json.loads(line)[0]], json.loads(line)[1]
    body = json.dumps({"model": "m", "max_tokens": 9, "messages": messages}).encode()
    headers = {"authorization": "Bearer " + os.environ["KEY"], "anthropic-version": "2023-06-01"}
    request = http.Request(os.environ[variable] + route, body, headers)
    print(json.dumps(dict(http.urlopen(request).headers)), flush=True)
sys.exit(7)
"""
HELLO = [{"role": "user", "content": "Hi"}]
LONG_CHAT = [{"role": ("user", "assistant")[n % 2], "content": f"Item {n} of the list. " * 40} for n in range(41)]


@pytest.fixture
def run(spawn, port):
    def run(*options, command=(sys.executable, "-c", CLIENT, "--port", "a b"), to=None, **variables):
        if to:
            variables = {"OPENAI_BASE_URL": to.url, "ANTHROPIC_BASE_URL": to.url.removesuffix("/v1")} | variables
        return spawn("run", "--port", port, *options, "--", *command, **{"KEY": "k"} | variables)

    return run


def read(process):
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return json.loads(line)


def ask(process, api="chat", messages=HELLO):
    print(json.dumps([api, messages]), file=process.stdin, flush=True)
    return read(process)


def is_up(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


def keys(provider):
    return [(seen.path, seen.headers["authorization"].removeprefix("Bearer ")) for seen in provider.exchanges]


def test_runs_share_a_proxy_and_each_keeps_its_provider_policy_and_bill(run, provider, other_provider, port, tmp_path):
    config = tmp_path / "first.yaml"
    settings = {"upstreams": {"main": {"base_url": provider.url}}, "defaults": {"core_facts": ["It is a secret."]}}
    config.write_text(json.dumps(settings | {"index": {"encoder": None}}))
    first = run("--config", config, "--window", "4k", KEY="one")
    assert read(first)[1:] == ["--port", "a b"]
    second = run("--workspace", "--shadow", to=other_provider, KEY="two")
    third = run("--upstream", other_provider.url, to=provider, KEY="three")
    fourth = run(to=provider, ANTHROPIC_BASE_URL=other_provider.url.removesuffix("v1") + "claude/", KEY="four")
    second_url, *_ = [read(process)[0] for process in (second, third, fourth)]

    assert ask(first, "chat", LONG_CHAT)["x-memex-action"] == "paged"
    assert ask(second, "chat", LONG_CHAT)["x-memex-action"] == ask(second, "messages")["x-memex-action"] == "shadow"
    assert ask(third, "messages")["x-memex-action"] == "passthrough"
    ask(fourth, "unpaged")
    told = first.communicate(timeout=60)[1]
    assert first.returncode == 7 and f"http://127.0.0.1:{port}/dashboard" in told and "run: 1 request" in told
    ask(fourth)
    assert keys(provider) == [("/v1/chat/completions", "one"), ("/v1/chat/completions", "four")]
    assert ["It is a secret." in seen.text for seen in provider.exchanges] == [True, False]
    expected = [("/v1/chat/completions", "two"), ("/v1/messages", "two"), ("/v1/messages", "three")]
    assert keys(other_provider) == [*expected, ("/claude/v1/unpaged/messages", "four")]

    with httpx.Client(trust_env=False) as http:
        assert workspace_name(tmp_path) in http.get(f"http://127.0.0.1:{port}/memex/v1/sessions").text
        assert http.get(second_url.partition("/w/")[0] + "/memex/v1/sessions").status_code == 404
        assert "run: 2 requests" in second.communicate(timeout=60)[1]
        late = http.post(f"{second_url}/chat/completions", json={"model": "m", "messages": HELLO})
    assert late.status_code == 404 and "has ended" in late.text and len(provider.exchanges) == 2
    assert third.communicate(timeout=60) and fourth.communicate(timeout=60)
    eventually(lambda: not is_up(port))


def test_a_killed_proxy_comes_back_and_a_killed_run_leaves_nothing_behind(run, provider, port, tmp_path):
    process, data = run("--data-dir", "data", to=provider), tmp_path / "data"
    read(process)
    session = ask(process)["x-memex-session"]
    os.kill(pid := json.loads((data / "server.json").read_text())["pid"], signal.SIGKILL)
    eventually(lambda: str(pid) not in (data / "server.json").read_text(), timeout_s=120)
    more = [*HELLO, {"role": "assistant", "content": "Fine."}, {"role": "user", "content": "And now?"}]
    assert ask(process, "chat", more)["x-memex-session"] == session
    process.kill()
    eventually(lambda: not is_up(port))
    assert not list((data / "links").glob("*.json"))


def test_a_program_that_took_a_dead_servers_port_gets_no_client(run, provider, tmp_path):
    note = {"url": provider.url.removesuffix("/v1"), "key": "old", "pid": os.getppid()}
    (tmp_path / "data").mkdir()
    (tmp_path / "data/server.json").write_text(json.dumps(note))
    process = run("--data-dir", "data", "--port", httpx.URL(provider.url).port)
    assert "Choose another with --port" in process.communicate(timeout=60)[1]
    assert process.returncode == 1 and not provider.exchanges


@pytest.mark.parametrize(
    ("options", "command", "status", "said"),
    [
        ((), "no-such-client", 127, "no-such-client: command not found"),
        ((), "gemini", 1, "Chat Completions and Responses, and Anthropic's Messages"),
        (("--window", "64"), "cat", 1, "For 64,000, write 64k"),
    ],
)
def test_a_run_that_cannot_work_says_why_and_starts_nothing(run, port, options, command, status, said):
    process = run(*options, command=(command,))
    assert said in process.communicate(timeout=60)[1]
    assert process.returncode == status and not is_up(port)


def test_serve_takes_a_window_and_any_api_for_an_upstream_of_no_stated_kind(spawn, provider, port):
    spawn("serve", "--upstream", provider.url, "--port", port, "--window", "4k", "--shadow")
    eventually(lambda: is_up(port), timeout_s=120)
    body = {"model": "m", "max_tokens": 9, "messages": LONG_CHAT}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as http:
        assert http.post("/v1/messages", json=body, headers={"anthropic-version": "2023-06-01"}).is_success
        (request,) = eventually(lambda: http.get("/memex/v1/requests").json()["requests"])
    assert provider.exchanges[0].body == body and request["served"]["window_tokens"] == 4000


def test_folders_of_one_name_are_different_workspaces(tmp_path):
    names = {workspace_name(tmp_path / parent / "my app?") for parent in "ab"}
    assert len(names) == 2 and all(name.startswith("my-app-") for name in names)
