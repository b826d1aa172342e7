"""Blanks out a deleted message. The ids that pair tool calls with results are kept, so that views stay valid."""

from memex.dialects import wire
from memex.dialects.replies import Json, as_object, objects

_ARGUMENTS = {"function_call": {"arguments": "{}"}, "custom_tool_call": {"input": ""}}


def blank(dialect: str, raw: bytes, note: str) -> bytes:
    """The message with `note` in place of its text and of each tool result, and with its calls' arguments emptied."""
    return wire.dumps({"chat": _chat, "messages": _messages, "responses": _responses}[dialect](wire.loads(raw), note))


def _only(value: Json, *keys: str) -> Json:
    return {key: value[key] for key in keys if key in value}


def _chat(message: Json, note: str) -> Json:
    def called(spec: object) -> Json:
        return {"name": as_object(spec).get("name", ""), "arguments": "{}"}

    made = {**_only(message, "role", "tool_call_id", *(["name"] * (message["role"] == "function"))), "content": note}
    if calls := objects(message.get("tool_calls")):
        made["tool_calls"] = [
            _only(call, "id", "type", "extra_content")
            | (
                {"custom": {**_only(as_object(call["custom"]), "name"), "input": ""}}
                if "custom" in call
                else {"function": called(call.get("function"))}
            )
            for call in calls
        ]
    if message.get("function_call"):
        made["function_call"] = called(message["function_call"])
    return made | ({"reasoning_content": ""} if "reasoning_content" in message else {})


def _messages(message: Json, note: str) -> Json:
    blocks = objects(message.get("content"))
    answers = (b for b in blocks if b.get("type") == "tool_result")
    # Keep a status of "running": later results for the same tool call are valid only because of it.
    results = [
        {**_only(b, "type", "tool_use_id", *["status"] * (b.get("status") == "running")), "content": note}
        for b in answers
    ]
    calls = [{**_only(b, "type", "id", "name"), "input": {}} for b in blocks if b.get("type") == "tool_use"]
    return {"role": message["role"], "content": results or [{"type": "text", "text": note}, *calls]}


def _responses(item: Json, note: str) -> Json:
    """Blank a Responses item. Its id goes too, or the provider would expect the reasoning that once preceded it."""
    kind = item.get("type") or "message"
    if kind in _ARGUMENTS:
        return _only(item, "type", "call_id", "name", "namespace", "async") | _ARGUMENTS[kind]
    if kind.removesuffix("_output") in _ARGUMENTS:
        return _only(item, "type", "call_id") | {"output": note}
    return {"type": "message", "role": item.get("role", "assistant"), "content": note}
