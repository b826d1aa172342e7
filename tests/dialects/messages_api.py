"""Anthropic's Messages API, as strict as its documentation."""

import hashlib
import json
import re
from dataclasses import replace
from itertools import groupby

from tests.dialects.model import Block, canonical, check_pairs, demand, marker, parts, pieces, result, shown

BETA = "thinking-binding-controls-2026-08-01"
_UNBOUND = re.compile(r"claude-(?:3|[a-z]+-4|[a-z]+-5$)")


def _bare(value):
    return {key: item for key, item in value.items() if key != "cache_control"}


def signature(before, thought):
    """Binds a thought to the tools, the system prompt and every block ahead of it."""
    return hashlib.sha256(ascii(([(b.kind, b.text, b.id) for b in before], thought)).encode()).hexdigest()


def _block(role, part):
    marked, kind = marker(part), part["type"]
    if kind == "text":
        demand(part["text"].strip(), "text content blocks must be non-empty")
        return Block(role, part["text"], marked=marked)
    if kind == "tool_use":
        demand(role == "assistant" and isinstance(part["input"], dict), "tool_use: an assistant's, with an object")
        return Block("call", canonical(part["input"]), part["id"], part["name"], marked)
    if kind == "tool_result":
        return replace(result(part["tool_use_id"], part.get("content"), part), open=part.get("status") == "running")
    if kind == "thinking":
        demand(not marked, "cache_control cannot be set on a thinking block")
        return Block("thinking", part["thinking"], part["signature"])
    return Block(role, shown(part) if kind == "document" else canonical(_bare(part)), marked=marked)


def _tool(tool):
    schema = canonical(tool.get("input_schema"))
    return Block("tool", schema, name=tool["name"], marked=marker(tool), hidden=bool(tool.get("defer_loading")))


def _blocks(messages, at):
    own = [_block(messages[at]["role"], part) for part in parts(messages[at]["content"])]
    if messages[at].get("clear_at") != "next_user_message":
        return own
    demand(not any(block.marked for block in own), "cache_control cannot be set on a message with clear_at")
    cleared = any(later["role"] == "user" for later in messages[at:])
    return [replace(block, passing=True, hidden=cleared) for block in own]


def read(body, headers):
    """The prompt that the model sees. Raises `Refused`."""
    demand(headers.get("anthropic-version"), "anthropic-version: header is required")
    messages, thinking = body["messages"], body.get("thinking") or {}
    forgiving = thinking.get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
    betas = [beta.strip() for beta in headers.get("anthropic-beta", "").split(",")]
    demand(not forgiving or BETA in betas, "thinking.block_binding: Extra inputs are not permitted")
    _check_order(messages)
    demand(body.get("tools") or not body.get("tool_choice"), "tool_choice needs tools")
    blocks = [_tool(tool) for tool in body.get("tools", [])]
    system = parts(body.get("system"))
    # The provider takes Claude Code's attribution off the prompt, if it is the first block.
    attributed = bool(system) and system[0]["text"].startswith("x-anthropic-billing-header:")
    blocks += [_block("system", part) for part in system[attributed:]]
    asked, binds = [], not _UNBOUND.search(body.get("model", ""))
    for at, message in enumerate(messages):
        own = _blocks(messages, at)
        demand(own or "output_config" in message, f"messages.{at}: all messages must have non-empty content")
        demand(message["role"] in ("user", "assistant", "system"), f"messages.{at}: unexpected role")
        leading = own[: len(asked)]
        demand(
            sorted(block.id for block in leading if block.kind == "result") == sorted(asked),
            f"messages.{at}: `tool_use` ids were found without `tool_result` blocks immediately after: {asked}",
        )
        asked = [block.id for block in own if block.kind == "call"]
        for block in own:
            if block.kind == "thinking" and binds and block.id != signature(blocks, block.text):
                demand(forgiving, f"messages.{at}: Invalid `signature` in `thinking` block")
            else:
                blocks.append(block)
    check_pairs(blocks)
    _check_server_tools([part for message in messages for part in parts(message["content"])])
    _check_open_round(messages, thinking)
    _check_breakpoints(body)
    _check_warming(body)
    return blocks


def _check_order(messages):
    listed = [part for message in messages for part in parts(message["content"])]
    signed = [at for at, part in enumerate(listed) if part["type"] == "compaction" and part.get("signature")]
    demand(signed in ([], [0]), "compaction_block_misplaced: a compaction block must be the first block")
    opens = bool(listed) and listed[0]["type"] == "compaction"
    demand(opens or messages[0]["role"] == "user", "messages: first message must use the user role")
    runs = [role for role, _ in groupby(message["role"] for message in messages)]
    for before, role, after in zip([None, *runs], runs, [*runs[1:], "assistant"], strict=False):
        demand(
            role != "system" or (before, after) == ("user", "assistant"),
            "messages: role 'system' must follow a 'user' message, and precede an 'assistant' message or end the array",
        )
    for part in listed:
        kinds = {inner["type"] for inner in parts(part.get("content"))} if part["type"] == "tool_result" else set()
        for kind in ("search_result", "tool_reference"):
            demand(kind not in kinds or len(kinds) == 1, f"A tool_result that holds a {kind} can hold nothing else.")


def _check_server_tools(listed):
    running, programmatic = set(), set()
    for part in listed:
        program = part.get("caller", {}).get("tool_id")
        served = part["tool_use_id"] if part["type"].endswith("_tool_result") else program
        demand(served is None or served in running, f"No server_tool_use was found for {served}.")
        running |= {part["id"]} if part["type"] == "server_tool_use" else set()
        programmatic |= {part["id"]} if program else set()
        demand(part.get("tool_use_id") not in programmatic or "cache_control" not in part, "cache_control: not here")


def _check_open_round(messages, thinking):
    turn = []
    for message in messages:
        kinds = [part["type"] for part in parts(message["content"])]
        turn = [] if message["role"] == "user" and "tool_result" not in kinds else [*turn, kinds]
    if thinking.get("type") == "enabled" and len(turn) > 1:
        demand(turn[-2][0] == "thinking", "Expected `thinking` or `redacted_thinking`, but found another block")


def breakpoints(body):
    """Every cache marker of a request, in order."""
    listed = [*body.get("tools", []), *parts(body.get("system"))]
    for message in body["messages"]:
        for part in parts(message["content"]):
            listed += [*(parts(part.get("content")) if part["type"] == "tool_result" else []), part]
    return [part["cache_control"] for part in (*listed, body) if part.get("cache_control")]


def _check_breakpoints(body):
    lives = [marker.get("ttl", "5m") for marker in breakpoints(body)]
    demand(len(lives) <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {len(lives)}.")
    demand(lives == sorted(lives), "a ttl='1h' cache_control block must not come after a ttl='5m' one")


def only_warms(body):
    return body.get("max_tokens") == 0


def _check_warming(body):
    output, forced = body.get("output_config") or {}, (body.get("tool_choice") or {}).get("type") in ("any", "tool")
    extended = (body.get("thinking") or {}).get("type") == "enabled"
    if only_warms(body):
        demand(not (body.get("stream") or extended or output.get("format") or forced), "max_tokens: must be at least 1")


def reply(exchange, say):
    content = []
    if say.thinking is not None:
        content.append({"type": "thinking", "thinking": say.thinking})
        content[0]["signature"] = signature(exchange.blocks, say.thinking)
    content += [{"type": "text", "text": say.text}] if say.text else []
    for at, (name, arguments) in enumerate(say.calls):
        content.append({"type": "tool_use", "id": f"call_{exchange.number}_{at}", "name": name, "input": arguments})
    usage = {
        "input_tokens": exchange.tokens - exchange.cached - exchange.written,
        "cache_creation_input_tokens": exchange.written,
        "cache_read_input_tokens": exchange.cached,
        "cache_creation": {
            "ephemeral_5m_input_tokens": exchange.written - exchange.written_long,
            "ephemeral_1h_input_tokens": exchange.written_long,
        },
        "output_tokens": say.output_tokens,
    }
    return {
        "id": f"msg_{exchange.number}",
        "type": "message",
        "role": "assistant",
        "model": exchange.body["model"],
        "content": content,
        "stop_reason": "tool_use" if say.calls else "end_turn" if say.output_tokens else "max_tokens",
        "stop_sequence": None,
        "usage": usage,
    }


def events(message):
    opening = {**message, "content": [], "stop_reason": None, "usage": {**message["usage"], "output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        if block["type"] == "tool_use":
            start = {**block, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(json.dumps(block["input"]))]
        else:
            key = block["type"]
            start = {name: value if name == "type" else "" for name, value in block.items()}
            deltas = [{"type": f"{key}_delta", key: piece} for piece in pieces(block[key])]
            deltas += [{"type": "signature_delta", "signature": block["signature"]}] if key == "thinking" else []
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": message["usage"]["output_tokens"]}}
    yield {"type": "message_stop"}


def error(message):
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def too_long(size, limit):
    return error(f"prompt is too long: {size} tokens > {limit} maximum")


def assemble(stream):
    """The message that a stream spells. Fails unless the stream is well formed."""
    stream = [event for event in stream if event["type"] != "ping"]
    kinds = [event["type"] for event in stream]
    assert kinds[0] == "message_start" and kinds[-2:] == ["message_delta", "message_stop"], kinds
    message, block = stream[0]["message"], None
    for event in stream[1:-2]:
        if event["type"] == "content_block_start":
            assert block is None
            message["content"].append(block := event["content_block"])
        elif event["type"] == "content_block_delta":
            [(key, text)] = [item for item in event["delta"].items() if item[0] != "type"]
            block[key] = block.get(key, "") + text
        else:
            assert event["type"] == "content_block_stop"
            if "partial_json" in block:
                block["input"] = json.loads(block.pop("partial_json"))
            block = None
        assert event["index"] == len(message["content"]) - 1
    assert block is None
    return {**message, **stream[-2]["delta"], "usage": message["usage"] | stream[-2]["usage"]}
