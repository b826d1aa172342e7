"""OpenAI's Chat Completions in the same terms as the other two APIs, so that their costs can be compared."""

import json
import re
from itertools import dropwhile, pairwise

from tests.dialects import responses_api
from tests.dialects.billing import terms_for
from tests.dialects.model import Block, canonical, check_pairs, demand, pieces, result, spoken

error, too_long = responses_api.error, responses_api.too_long


def only_warms(body):
    return False


def _check_model(body):
    """The rules that only some models or their chat templates have."""
    model, messages = body["model"].lower(), body["messages"]
    roles = [message["role"].replace("developer", "system") for message in messages]
    talk, later = [role for role in roles if role != "system"], list(dropwhile("system".__eq__, roles))
    demand(len(body.get("tools") or []) <= 128, "Invalid 'tools': array too long.")
    demand(body.get("stream") or not body.get("stream_options"), "stream_options is only allowed with stream.")
    if terms_for(model, False).scheme == "openai" and body.get("tools"):
        demand(body.get("reasoning_effort") == "none", "Function tools with reasoning_effort are not supported here.")
    if "mistral" in model:
        for before, after in pairwise(roles):
            wrong = (("assistant", "system"), ("tool", "system"), ("tool", "user"))
            demand((before, after) not in wrong, f"Unexpected role '{after}' after role '{before}'")
        demand(roles[-1] in ("user", "tool"), "Expected last role User or Tool")
    elif not re.search("gpt|claude", model):
        demand("system" not in later, "A system message must come first.")
    if "gemma" in model:
        demand(talk[:1] == ["user"] and not any(a == b != "tool" for a, b in pairwise(talk)), "Roles must alternate.")
    if "deepseek" in model and body.get("tools"):
        replies = (message for message in messages if message["role"] == "assistant")
        demand(all("reasoning_content" in reply for reply in replies), "reasoning_content must be passed back.")


def read(body, headers):
    """The prompt that the model sees. Raises `Refused`."""
    _check_model(body)
    responses_api.check_markers(body, body["messages"])
    functions = [tool["function"] for tool in body.get("tools") or []]
    blocks = [Block("tool", canonical(tool.get("parameters")), name=tool["name"]) for tool in functions]
    for message in body["messages"]:
        role, content = message["role"], message.get("content") or ""
        if role == "tool":
            blocks.append(result(message["tool_call_id"], content))
        elif content:
            blocks += spoken(role.replace("developer", "system"), content)
        for call in message.get("tool_calls") or []:
            arguments = canonical(json.loads(call["function"]["arguments"]))
            blocks.append(Block("call", arguments, call["id"], call["function"]["name"]))
    check_pairs(blocks)
    return blocks


def reply(exchange, say):
    message = {"role": "assistant", "content": say.text or None}
    message |= {"reasoning_content": say.thinking or ""} if "deepseek" in exchange.body["model"] else {}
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
