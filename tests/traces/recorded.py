"""Recorded agents' logs sent through the proxy in any dialect, and a request's text as the upstream read it."""

import json

from starlette.responses import JSONResponse

from memex.dialects import DIALECTS, decode, wire
from memex.evals.harness.scripted import Say, tool_call
from memex.readers.files import read_conversations
from tests.support.chat import DATA

LOGS = DATA / "agent-logs"


def _as_chat(message):
    calls = [tool_call(call.id, call.name, call.arguments) for call in message.calls]
    yield from ({"role": "tool", "tool_call_id": one.call_id, "content": one.text} for one in message.results)
    if message.text or calls:
        role = "user" if message.results else message.role
        yield {"role": role, "content": message.text or None} | ({"tool_calls": calls} if calls else {})


def _as_responses(message):
    yield from ({"type": "function_call_output", "call_id": one.call_id, "output": one.text} for one in message.results)
    if message.text:
        role, kind = ("assistant", "output_text") if message.role == "assistant" else ("user", "input_text")
        yield {"type": "message", "role": role, "content": [{"type": kind, "text": message.text}]}
    yield from (
        {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments} for c in message.calls
    )


def _answer(dialect, said):
    if dialect == "chat":
        return Say(said[0]["content"], said[0].get("tool_calls", ()))
    if dialect == "responses":
        return JSONResponse({"id": "resp_1", "object": "response", "status": "completed", "output": said})
    return JSONResponse({"id": "msg_1", "type": "message", "stop_reason": "end_turn", **said[0]})


def replay(rig, upstream, log, dialect, headers=None, most=None):
    """Send a log's first conversation request by request, with its real replies. Yields each response."""
    conversation = next(read_conversations(LOGS / log))
    convert = {"chat": _as_chat, "responses": _as_responses}.get(dialect)
    read = [decode(conversation.dialect, wire.dumps(message)) for message in conversation.messages]
    parts = [list(convert(one)) if convert else [json.loads(one.raw)] for one in read]
    for end in conversation.request_ends()[:most]:
        said = [item for part in parts[end : end + 1] for item in part]
        upstream.script = lambda _, said=said: _answer(dialect, said) if said else Say()
        history = [item for part in parts[:end] for item in part]
        body = {
            "model": "claude-opus-5" if dialect == "messages" else "gpt-5",
            DIALECTS[dialect].history_field: history,
        }
        yield rig.http.post(f"/v1/{DIALECTS[dialect].route}", json=body, headers=headers).raise_for_status()


def words_of(body):
    """The text of a request's prompt, in order and without line breaks. It does not rest on the proxy's parsing."""

    def strings(value):
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            yield from (text for item in value for text in strings(item))
        elif isinstance(value, dict) and value.get("type") == "tool_use":
            yield json.dumps(value["input"], ensure_ascii=False, separators=(",", ":"))
        elif isinstance(value, dict) and value.get("type") != "reasoning":
            keys = (
                "system",
                "instructions",
                "messages",
                "input",
                "content",
                "text",
                "output",
                "tool_calls",
                "function",
            )
            yield from strings([value.get(key) for key in (*keys, "arguments")])

    return "".join(strings(body)).replace("\n", "")
