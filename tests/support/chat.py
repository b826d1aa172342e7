"""Building Chat Completions histories, and an upstream script that is as strict as the providers."""

import json
import re
from pathlib import Path

import pytest
from starlette.responses import JSONResponse

from memex.evals.harness import rules
from memex.evals.harness.scripted import Say, tool_call
from memex.policies.tokens import count
from tests.support import openai_schema

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the public data sets are not beside the checkout")

_WORDS = "river stone market garden window letter engine forest candle bridge pepper violin harbor meadow".split()  # noqa: SIM905
_FATAL = {
    "call without its result",
    "result without its call",
    "system message after the first",
    "no user message first",
}


def prose(rng, words):
    return " ".join(rng.choices(_WORDS, k=words))


def system(text="You are helpful."):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def step(name, *outputs):
    """One assistant message with a call for each output, then their results."""
    calls = [tool_call(f"call_{name}_{n}", "shell", {"command": f"run {name}"}) for n in range(len(outputs))]
    results = [{"role": "tool", "tool_call_id": c["id"], "content": out} for c, out in zip(calls, outputs, strict=True)]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]


def long_chat(turns=40, facts=None):
    """About 130 tokens a turn. `facts` maps a turn to what the user says in it. Ends on the assistant."""
    import random

    rng, messages = random.Random(turns), [system()]
    for turn in range(turns):
        messages += [user((facts or {}).get(turn) or f"Turn {turn}: {prose(rng, 55)}"), assistant(prose(rng, 60))]
    return messages


def function(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": {}}}}


def tool_names(seen):
    return [tool["function"]["name"] for tool in seen.json.get("tools", [])]


def size(body):
    """An o200k count of a request that does not rest on the proxy's own parsing."""
    total = count(json.dumps(body["tools"], separators=(",", ":"))) if body.get("tools") else 0
    for message in body["messages"]:
        content = message.get("content") or ""
        text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
        total += 4 + count(text) + (count(json.dumps(message["tool_calls"])) if message.get("tool_calls") else 0)
    return total


def error(status, message, code=None, headers=None):
    body = {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": code}}
    return JSONResponse(body, status, headers)


def refusal(body, check_schema=True):
    """Why a provider would answer 400, if one would."""
    names = [tool["function"]["name"] for tool in body.get("tools", []) if "function" in tool]
    problems = [
        *(rules.violations(body["messages"]) & _FATAL),
        *(f"bad tool name {name}" for name in names if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)),
        *(["too many or doubled tools"] if len(names) > 128 or len(set(names)) < len(names) else []),
        *(["stream_options without stream"] if "stream_options" in body and not body.get("stream") else []),
        *(["tool_choice without tools"] if "tool_choice" in body and not names else []),
        *(openai_schema.chat_problems(body) if check_schema else ()),
    ]
    return "; ".join(problems)


def strict(script=lambda seen: Say(), check_schema=True):
    """`script`, behind the providers' rules."""

    def guarded(seen):
        problem = seen.path.endswith("/chat/completions") and refusal(seen.json, check_schema)
        return error(400, problem) if problem else script(seen)

    return guarded


def in_turn(*answers):
    """A script that gives these answers one after another, then "OK."."""
    queue = list(answers)

    def script(seen):
        answer = queue.pop(0) if queue else Say()
        return answer(seen) if callable(answer) and not hasattr(answer, "status_code") else answer

    return strict(script)


def post(rig, messages, headers=None, **fields):
    body = json.dumps({"model": "gpt-4o", "messages": messages, **fields})
    return rig.http.post("/v1/chat/completions", content=body, headers=headers)
