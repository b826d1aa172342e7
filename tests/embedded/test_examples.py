"""The programs in `examples/`, as they stand, against a scripted provider."""

import json
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import uvicorn

from memex.proxy.server import listen, run_thread, url_of
from tests.dialects.model import Say
from tests.dialects.task import ANSWER, PROMPT, Task, note
from tests.dialects.test_clis import drive
from tests.support.process import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
WINDOW, STEPS = 6000, 36


@pytest.fixture
def load(provider, tmp_path, monkeypatch):
    (tmp_path / "memex.yaml").write_text(
        json.dumps({"index": {"encoder": None}, "defaults": {"window_tokens": WINDOW}})
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MEMEX_CONFIG", "memex.yaml")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("CHAT_TOKENS", json.dumps({"token-ann": "ann", "token-bob": "bob"}))
    return lambda name: runpy.run_path(str(EXAMPLES / name))


def test_the_chat_app_keeps_users_apart_and_erases_one_while_the_other_talks(load, provider):
    codes = {"ann": "walrus-7141", "bob": "heron-2958"}
    provider.script = lambda exchange: Say(" ".join(code for code in codes.values() if code in exchange.text) or "?")
    example = load("chat_app.py")
    server = uvicorn.Server(uvicorn.Config(example["app"], log_config=None))
    with listen("127.0.0.1", 0) as sock, run_thread(server, sock):
        http = {
            name: httpx.Client(
                base_url=url_of(sock), headers={"authorization": f"Bearer token-{name}"}, trust_env=False
            )
            for name in codes
        }

        def say(name, chat, text):
            return http[name].post(f"/chats/{chat}", json={"text": text}).raise_for_status().text

        for name, code in codes.items():
            say(name, "first", f"My locker code is {code}.")
        for name, code in codes.items():
            assert say(name, "second", "What is my locker code?") == code
        with ThreadPoolExecutor(1) as pool:
            talking = pool.submit(lambda: [say("bob", "long", note(number)) for number in range(20)])
            eventually(lambda: len(provider.exchanges) > 6)
            assert http["ann"].delete("/me").json() == {"chats": 2}
            erased_at = len(provider.exchanges)
            assert http["ann"].get("/chats").json() == http["ann"].get("/chats/first").json() == []
            assert say("ann", "second", "What is my locker code?") == "?"
            assert len(talking.result()) == 20
        assert say("bob", "long", "What is my locker code?") == codes["bob"]
        assert len(http["bob"].get("/chats/long").json()) == 1 + 2 * 21
        assert not [hit for hit in example["memory"].archive.search("locker code walrus") if "walrus" in hit.text]
    assert not [seen for seen in provider.exchanges[erased_at:] if codes["ann"] in seen.text]
    assert max(seen.tokens for seen in provider.exchanges) <= WINDOW


def test_the_langgraph_agent_finishes_a_task_of_three_windows(load, provider, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    for number in range(STEPS):
        (folder / str(number)).write_text(note(number))
    provider.script = Task(STEPS)
    assert load("langgraph_agent.py")["run"](folder, PROMPT) == ANSWER
    provider.script.check(WINDOW)


def test_the_chat_pages_in_front_of_a_real_litellm_gateway(tmp_path):
    drive("beside_litellm", "litellm", tmp_path)
