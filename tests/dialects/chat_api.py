"""OpenAI's Chat Completions in the same terms as the other two APIs, so that their costs can be compared."""

import json

from tests.dialects import responses_api
from tests.dialects.model import Block, canonical, check_pairs, demand, pieces, result, spoken

error, too_long = responses_api.error, responses_api.too_long


def only_warms(body):
    return False


def read(body, headers):
    """The prompt that the model sees. Raises `Refused`."""
    functions = [tool["function"] for tool in body.get("tools") or []]
    blocks = [Block("tool", canonical(tool.get("parameters")), name=tool["name"]) for tool in functions]
    for at, message in enumerate(body["messages"]):
        role, content = message["role"], message.get("content") or ""
        demand(role != "system" or at == 0 or blocks[-1].kind == "system", "A system message must come first.")
        if role == "tool":
            blocks.append(result(message["tool_call_id"], content))
        elif content:
            blocks += spoken(role, content)
        for call in message.get("tool_calls") or []:
            arguments = canonical(json.loads(call["function"]["arguments"]))
            blocks.append(Block("call", arguments, call["id"], call["function"]["name"]))
    check_pairs(blocks)
    return blocks


def reply(exchange, say):
    message = {"role": "assistant", "content": say.text or None}
    for at, (name, arguments) in enumerate(say.calls):
        call = {"id": f"call_{exchange.number}_{at}", "type": "function"}
        call["function"] = {"name": name, "arguments": json.dumps(arguments)}
        message.setdefault("tool_calls", []).append(call)
    usage = {
        "prompt_tokens": exchange.tokens,
        "prompt_tokens_details": {"cached_tokens": exchange.cached, "cache_write_tokens": exchange.reported_writes},
        "completion_tokens": say.output_tokens,
        "total_tokens": exchange.tokens + say.output_tokens,
    }
    return {
        "id": f"chatcmpl-{exchange.number}",
        "object": "chat.completion",
        "created": 1_800_000_000,
        "model": exchange.body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if say.calls else "stop"}],
        "usage": usage,
    }


def events(completion):
    [choice] = completion["choices"]
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"content": piece} for piece in pieces(choice["message"]["content"] or "")]
    for at, call in enumerate(choice["message"].get("tool_calls", [])):
        deltas.append({"tool_calls": [{**call, "index": at, "function": {**call["function"], "arguments": ""}}]})
        parts = pieces(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": at, "function": {"arguments": part}}]} for part in parts]
    chunk = {**completion, "object": "chat.completion.chunk", "usage": None}
    for delta in deltas:
        yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield {**chunk, "choices": [], "usage": completion["usage"]}


def assemble(stream):
    """The completion that a stream spells. Fails unless the stream is well formed."""
    assert len({chunk["id"] for chunk in stream}) == 1
    choices = [choice for chunk in stream for choice in chunk["choices"]]
    [reason] = [choice["finish_reason"] for choice in choices if choice["finish_reason"]]
    text, calls = "".join(choice["delta"].get("content") or "" for choice in choices), []
    for piece in (piece for choice in choices for piece in choice["delta"].get("tool_calls", [])):
        if piece["index"] == len(calls):
            calls.append({key: value for key, value in piece.items() if key != "index"})
        else:
            calls[piece["index"]]["function"]["arguments"] += piece["function"]["arguments"]
    message = {"role": "assistant", "content": text or None, **({"tool_calls": calls} if calls else {})}
    return {**stream[-1], "choices": [{"index": 0, "message": message, "finish_reason": reason}]}
