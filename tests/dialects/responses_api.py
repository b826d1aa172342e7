"""OpenAI's Responses API, as strict as its documentation."""

import json
from itertools import pairwise

from tests.dialects.billing import terms_for
from tests.dialects.model import Block, canonical, check_pairs, demand, pieces, result, spoken
from tests.support import openai_schema

_NEWER_THAN_THE_SCHEMA = ("configuration_update", "reasoning_deadline")


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", part["type"]) for part in content)


def _tools(tools):
    for tool in tools:
        if tool["type"] == "namespace":
            yield from _tools(tool["tools"])
        else:
            yield Block("tool", canonical(tool.get("parameters")), name=tool.get("name", ""))


def _with_defaults(item):
    """OpenAI's own clients leave out fields that the schema requires and the provider does not."""
    if item.get("role") == "assistant" and isinstance(item.get("content"), list):
        content = [{"annotations": [], "logprobs": [], **part} for part in item["content"]]
        return {"status": "completed", **item, "content": content}
    return {key: value for key, value in item.items() if value is not None}


def _check_reasoning(items, stored):
    """The ids say which belong together: `rs_N` led to the item whose id ends in `_N_led`."""
    for item, after in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "reasoning":
            follower = item["id"].removeprefix("rs") + "_led"
            by_model = after.get("type") == "function_call" or after.get("role") == "assistant"
            demand(
                by_model and after.get("id", follower).endswith(follower),
                f"Item '{item['id']}' of type 'reasoning' was provided without its required following item.",
            )
            sealed = item.get("encrypted_content")
            demand(stored or sealed is not None, f"Item with id '{item['id']}' not found: `store` is false.")
            demand(sealed in (None, f"sealed:{item['id']}"), "The encrypted content could not be verified.")
    for before, item in zip([{}, *items], items, strict=False):
        led = (item.get("id") or "").endswith("_led")
        demand(not led or before.get("type") == "reasoning", f"{item.get('id')} lacks its required 'reasoning' item.")


def check_markers(body, items):
    """Only newer GPT models know breakpoints, and a gateway to Claude passes on four markers at most."""
    text, scheme = canonical([body.get("tools"), items]), terms_for(body["model"], False).scheme
    explicit, own = text.count('"prompt_cache_breakpoint"'), text.count('"cache_control"') + ("cache_control" in body)
    demand(scheme != "automatic" or not explicit, "Unknown parameter: 'prompt_cache_breakpoint'.")
    demand(scheme != "anthropic" or explicit + own <= 4, "A maximum of 4 blocks with cache_control may be provided.")
    for item in items:
        marked = '"prompt_cache_breakpoint"' in canonical(item)
        demand(not marked or item.get("type") != "additional_tools", "additional_tools cannot carry a breakpoint.")


def read(body, headers):
    """The prompt that the model sees. Raises `Refused`."""
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    kinds = [item.get("type") for item in items]
    demand(("configuration_update",) * 2 not in pairwise(kinds), "Two configuration_update items may not be adjacent.")
    check_markers(body, items)
    listed = [item for item in items if item.get("type") not in _NEWER_THAN_THE_SCHEMA]
    for name, values in (("InputItem", map(_with_defaults, listed)), ("Tool", body.get("tools") or [])):
        for value in values:
            demand(not (problem := openai_schema.problem(name, value)), problem)
    _check_reasoning(items, body.get("store") is not False)
    programs = {item["call_id"] for item in items if item.get("type") == "program"}
    callers = {item["caller"].get("caller_id") for item in items if item.get("caller")} - {None}
    demand(callers <= programs, f"No program was found for the calls of {callers - programs}.")
    ids = [item["id"] for item in items if item.get("id")]
    demand(len(ids) == len(set(ids)), "Duplicate item found.")
    blocks = list(_tools(body.get("tools") or []))
    blocks += [Block("system", body["instructions"])] if body.get("instructions") else []
    for item in items:
        kind = item.get("type", "message")
        if kind == "message":
            blocks += spoken(item["role"].replace("developer", "system"), item["content"])
        elif kind == "function_call":
            arguments = canonical(json.loads(item["arguments"]))
            blocks.append(Block("call", arguments, item["call_id"], item["name"], open=bool(item.get("async"))))
        elif kind == "function_call_output":
            blocks.append(result(item["call_id"], item["output"], item))
        elif kind == "reasoning":
            blocks.append(Block("thinking", _text(item["summary"]), item["id"]))
        elif kind == "additional_tools":
            blocks += _tools(item["tools"])
        else:
            blocks.append(Block("assistant", canonical(item)))
    if not body.get("previous_response_id"):
        check_pairs(blocks)
    return blocks


def only_warms(body):
    return bool((body.get("prompt_cache_options") or {}).get("prewarm"))


def reply(exchange, say):
    body, number, output = exchange.body, exchange.number, []
    background = [tool["name"] for tool in body.get("tools") or [] if tool.get("async")]
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": [], "logprobs": []}
        message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]}
        output.append({**message, "status": "completed", "phase": "commentary" if say.calls else "final_answer"})
    for at, (name, arguments) in enumerate(say.calls):
        call = {"type": "function_call", "id": f"fc{at}_{number}", "call_id": f"call_{number}_{at}", "name": name}
        call |= dict(zip(("namespace", "name"), name.split("."), strict=True)) if "." in name else {}
        # Where a tool may run in the background, the model lets the third of its calls do so.
        call |= {"async": True} if at == 2 and name in background else {}
        output.append({**call, "arguments": json.dumps(arguments), "status": "completed"})
    if say.thinking is not None:
        output[0]["id"] += "_led"
        summary = [{"type": "summary_text", "text": say.thinking}] if say.thinking else []
        output.insert(0, {"type": "reasoning", "id": f"rs_{number}", "summary": summary})
        if "reasoning.encrypted_content" in (body.get("include") or []):
            output[0]["encrypted_content"] = f"sealed:rs_{number}"
    usage = {
        "input_tokens": exchange.tokens,
        "input_tokens_details": {"cached_tokens": exchange.cached, "cache_write_tokens": exchange.reported_writes},
        "output_tokens": say.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": exchange.tokens + say.output_tokens,
    }
    return {
        **dict.fromkeys(("error", "incomplete_details", "metadata", "temperature", "top_p")),
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1_800_000_000 + number,
        "status": "completed",
        "model": body["model"],
        "instructions": body.get("instructions"),
        "tools": body.get("tools") or [],
        "tool_choice": body.get("tool_choice", "auto"),
        "parallel_tool_calls": True,
        "output": output,
        "usage": usage,
    }


def _item_events(item):
    """The item as it is announced, and the events that fill it."""
    if item["type"] == "function_call":
        filling = [("function_call_arguments.delta", {"delta": piece}) for piece in pieces(item["arguments"])]
        filling.append(("function_call_arguments.done", {"arguments": item["arguments"], "name": item["name"]}))
        return {**item, "arguments": "", "status": "in_progress"}, filling
    key, part_name, text_name, extra = {
        "message": ("content", "content_part", "output_text", {"logprobs": []}),
        "reasoning": ("summary", "reasoning_summary_part", "reasoning_summary_text", {}),
    }[item["type"]]
    filling = []
    for at, part in enumerate(item[key]):
        where = {f"{key}_index": at}
        filling.append((f"{part_name}.added", {**where, "part": {**part, "text": ""}}))
        filling += [(f"{text_name}.delta", {**where, **extra, "delta": piece}) for piece in pieces(part["text"])]
        filling.append((f"{text_name}.done", {**where, **extra, "text": part["text"]}))
        filling.append((f"{part_name}.done", {**where, "part": part}))
    return {**{name: value for name, value in item.items() if name != "encrypted_content"}, key: []}, filling


def events(response):
    opening = {**{key: item for key, item in response.items() if key != "usage"}, "output": [], "status": "in_progress"}
    stream = [("created", {"response": opening}), ("in_progress", {"response": opening})]
    for index, item in enumerate(response["output"]):
        announced, filling = _item_events(item)
        stream.append(("output_item.added", {"output_index": index, "item": announced}))
        stream += [(kind, {"output_index": index, "item_id": item["id"], **rest}) for kind, rest in filling]
        stream.append(("output_item.done", {"output_index": index, "item": item}))
    stream.append(("completed", {"response": response}))
    return [{"type": f"response.{kind}", "sequence_number": at, **rest} for at, (kind, rest) in enumerate(stream)]


def error(message, code=None):
    return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": code}}


def too_long(size, limit):
    return error("Your input exceeds the context window of this model.", "context_length_exceeded")


def assemble(stream):
    """The response that a stream spells. Fails unless the stream is well formed."""
    assert [event["sequence_number"] for event in stream] == list(range(len(stream)))
    wholes = [event for event in stream if "response" in event]
    assert [event["type"][9:] for event in wholes] == ["created", "in_progress", "completed"]
    assert stream[0] is wholes[0] and stream[-1] is wholes[-1]
    assert len({event["response"]["id"] for event in wholes}) == 1
    done, current = [], None
    for event in stream:
        assert not openai_schema.problem("ResponseStreamEvent", event)
        if "response" in event:
            continue
        assert event["output_index"] == len(done)
        if event["type"] == "response.output_item.added":
            assert current is None
            current = event["item"]["id"]
        assert current == event.get("item_id", event.get("item", {}).get("id"))
        if event["type"] == "response.output_item.done":
            done, current = [*done, event["item"]], None
    assert current is None and stream[-1]["response"]["output"] == done
    return stream[-1]["response"]
