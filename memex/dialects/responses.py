"""OpenAI's Responses: requests and input items. Each item is one message."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from memex.config.model_specs import ModelSpec
from memex.dialects import alternation, caching, documents, gaps, media, reasoning, wire
from memex.dialects.anthropic import breakpoints
from memex.dialects.base import Answer, Changes, Outbound, Relay, Request
from memex.dialects.chat import end_user, openai_error
from memex.dialects.replies import Json, as_object, objects
from memex.dialects.responses_relay import ResponsesRelay, read_call
from memex.errors import BadInput, MemexError
from memex.policies import tokens
from memex.policies.messages import Media, Message, Result, Role, ToolCall
from memex.policies.views import Edit

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user"}
_STATEFUL = ("previous_response_id", "conversation", "background")
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_LASTING = ("configuration_update", "tool_search_output", "compaction", "additional_tools", "reasoning_deadline")
_BOOKKEEPING = ("type", "id", "status", "call_id")


class Responses:
    """The dialect of `/v1/responses`."""

    name = "responses"
    route = "responses"
    history_field = "input"
    results_hold_media = True

    def parse(self, body: bytes) -> Request:
        fields = wire.split_object(body)
        stateful = next((key for key in _STATEFUL if wire.field(fields, key)), None)
        if fields.get("input", b"null") in (b"null", b"[]") and (stateful or wire.field(fields, "prompt")):
            items, stateful = [], stateful or "prompt"
        else:
            items = _items(fields)
        start = next((at for at, raw in enumerate(items) if not gaps.is_system(raw)), len(items))
        tools = wire.field(fields, "tools", list) or []
        for at, tool in enumerate(tools):
            wire.expect(tool, dict, f"tools[{at}]")
        added = [raw for raw in items if _is(raw, "additional_tools")]
        text_format = as_object((wire.field(fields, "text", dict) or {}).get("format"))
        fixed_format = text_format.get("type", "text") != "text"
        schemas = [fields["tools"]] if tools else []
        schemas += [wire.dumps(text_format)] if fixed_format else []
        instructions = wire.field(fields, "instructions", str)
        if any(map(reasoning.is_void, items)):
            body = wire.join_object({**fields, "input": reasoning.without_void(items)})
        return Request(
            body=body,
            fields=fields,
            model=wire.field(fields, "model", str) or "",
            system=(
                *([wire.dumps({"role": "system", "content": instructions})] if instructions else []),
                *items[:start],
            ),
            messages=items[start:],
            tools=wire.joined(schemas),
            tool_names=tuple(_names([*tools, *map(wire.loads, added)])),
            takes_tools=wire.field(fields, "tool_choice") in (None, "auto") and not fixed_format,
            stream=bool(wire.field(fields, "stream", bool)),
            output_tokens=max(wire.field(fields, "max_output_tokens", int) or 0, 0) or None,
            user=end_user(fields),
            stateful=stateful or next(("item_reference" for raw in items if _is_reference(raw)), None),
            compacted=_just_compacted(items),
        )

    def read(self, raw: bytes) -> Message:
        item = wire.message(raw)
        kind = wire.expect(item.get("type") or "message", str, "type")
        # Clients differ in which ids and statuses they send back, so the message hash ignores them. A reasoning item
        # keeps its id, which may be all that identifies it.
        ignored = ("status",) if kind == "reasoning" else ("status", "id")
        normal = {**{key: value for key, value in item.items() if key not in ignored}, "type": kind}
        message = _read(item, kind)
        joins, lasting = message.role == "assistant", kind in _LASTING
        program = as_object(item.get("caller")).get("caller_id")
        return replace(
            message,
            joins=joins,
            lasting=lasting,
            setting=_setting(item, kind),
            ties=(str(program),) if program else (),
            content_hash=wire.content_hash(normal),
            raw=raw,
        )

    def edit(self, raw: bytes, edit: Edit) -> bytes:
        item = wire.loads(raw)
        if edit.strip_thinking and reasoning.is_reasoning(item):
            item = reasoning.voided(item)
        if edit.results and item.get("type") == "shell_call_output":
            for at, output in enumerate(objects(item.get("output"))):
                output |= {"stdout": "" if at else edit.results[0][1], "stderr": ""}
        elif edit.results and (item.get("type") in _TEXT_OUTPUTS or isinstance(item.get("output"), str)):
            item["output"] = edit.results[0][1]
        if edit.text is not None:
            typed = isinstance(item.get("content"), list)
            item["content"] = [{"type": "input_text", "text": edit.text}] if typed else edit.text
        holder, key = item, "output" if "output" in item else "content"
        if item.get("type") == "shell_call_output":
            holder, key = (objects(item.get("output")) or [{}])[-1], "stdout"
        if edit.append and key == "content" and item.get(key) and isinstance(item[key], str):
            # The user's own words stay a part of their own, since a cached prefix can end only where a part does.
            item[key] = [{"type": "input_text", "text": item[key]}]
        if edit.append and isinstance(holder.get(key), list):
            holder[key].append({"type": "input_text", "text": edit.append})
        elif edit.append:
            holder[key] = f"{holder.get(key) or ''}\n\n{edit.append}"
        return wire.dumps(item)

    def note(self, role: Role, text: str, spec: ModelSpec) -> bytes:
        return wire.dumps({"type": "message", "role": role, "content": text})

    def results(self, answers: Sequence[Answer]) -> tuple[bytes, ...]:
        outputs = ({"type": "function_call_output", "call_id": a.call.id, "output": _answered(a)} for a in answers)
        return tuple(map(wire.dumps, outputs))

    def render(self, request: Request, messages: Sequence[bytes], changes: Changes) -> Outbound:
        fields = dict(request.fields)
        head = list(leading_items(request))
        ours = [
            {
                "type": "function",
                "name": t.name,
                "description": t.description,
                "parameters": t.parameters,
                "strict": False,
            }
            for t in changes.tools
        ]
        holder = next((at for at, raw in enumerate(head) if _is(raw, "additional_tools")), None)
        if ours and holder is not None and "tools" not in fields:
            item = wire.split_object(head[holder])
            head[holder] = wire.join_object({**item, "tools": wire.extended(item.get("tools"), ours)})
        elif ours:
            fields["tools"] = wire.extended(fields.get("tools"), ours)
        if changes.last_round:
            fields["tool_choice"] = b'"none"'
        view = _ordered(list(_with_unique_ids(messages, set(request.messages))), changes.gaps)
        items, spec = [*head, *(item.raw for item in view)], changes.spec
        heads = changes.heads(view, len(head))
        if changes.cache_markers and spec.cache_breakpoints:
            # Some gateways to Claude read only a top-level `cache_control`, and others only a part's, so set both.
            own = sum(raw.count(b'"cache_control"') for raw in (fields.get("tools", b""), *head))
            if own < spec.cache_breakpoints and not wire.field(fields, "cache_control"):
                fields["cache_control"] = wire.dumps(changes.marker or breakpoints.USUAL)
            items = breakpoints.place(items, fields, self.name, changes, heads)
        elif changes.cache_markers and spec.explicit_cache:
            items = caching.with_breakpoints(items, fields, heads, "input_text", request.body)
        if not spec.any_role_order:
            view = gaps.respelled(view, items[len(head) :])
            items[len(head) :] = alternation.alternating(view, self, spec, "input_text")
        return Outbound(wire.join_object({**fields, "input": reasoning.without_void(items)}))

    def relay(self, request: Request, hidden: frozenset[str]) -> Relay:
        stored = wire.field(request.fields, "store") is not False
        # Codex names itself in this field.
        return ResponsesRelay(
            hidden, stored=stored, keeps_closed_items=b"codex" in request.fields.get("client_metadata", b"")
        )

    def error(self, error: MemexError) -> bytes:
        return openai_error(error)


def leading_items(request: Request) -> Sequence[bytes]:
    """The system messages that open the input. Unlike `instructions`, they carry over to a chained follow-up."""
    return request.system[1:] if wire.field(request.fields, "instructions") else request.system


def _items(fields: dict[str, bytes]) -> list[bytes]:
    value = fields.get("input", b"[")
    if value.startswith(b'"'):
        return [b'{"role":"user","content":%s}' % value]
    if not value.startswith(b"["):
        raise BadInput("'input' must be a string or an array of items.", param="input")
    return wire.history(fields, "input")


def _answered(answer: Answer) -> str | list[Json]:
    images: list[Json] = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in answer.images]
    attached = [*images, *answer.documents]
    return [{"type": "input_text", "text": answer.text}, *attached] if attached else answer.text


def _ordered(items: Sequence[bytes], after_gap: Collection[int]) -> list[gaps.Placed]:
    """Repair the order at gaps: the provider refuses two configuration updates in a row, so a notice parts them."""
    view: list[gaps.Placed] = []
    for item in gaps.placed(items, after_gap):
        if item.after_gap and view and all(_is(one.raw, "configuration_update") for one in (view[-1], item)):
            notice = wire.dumps({"type": "message", "role": "user", "content": gaps.NOTICE})
            view.append(gaps.Placed(notice, item.source, item.after_gap))
        view.append(item)
    return view


def _with_unique_ids(items: Sequence[bytes], sent: set[bytes]) -> Iterator[bytes]:
    """Drop the id from an archived message if a later item has the same one.

    A client that compacts may send a message again under its old id, and both copies may then be in the view.
    """
    for at, raw in enumerate(items):
        fields = wire.split_object(raw) if raw not in sent and b'"role"' in raw and b'"id"' in raw else {}
        name = fields.pop("id", b"") if "role" in fields else b""
        yield wire.join_object(fields) if name and any(name in later for later in items[at + 1 :]) else raw


def _is(raw: bytes, kind: str) -> bool:
    return b'"%s"' % kind.encode() in raw and as_object(wire.loads(raw)).get("type") == kind


def _is_reference(raw: bytes) -> bool:
    """Whether an item only names one that the upstream holds. Its type may be left out."""
    if len(raw) > 512 or b'"role"' in raw or b'"call_id"' in raw:
        return False
    item = as_object(wire.loads(raw))
    return "id" in item and item.get("type") in (None, "item_reference")


def _just_compacted(items: Sequence[bytes]) -> bool:
    """Whether the model has said nothing since a compaction item."""
    for raw in reversed(items):
        item = as_object(wire.loads(raw))
        if item.get("role") not in ("system", "developer", "user"):
            return item.get("type") == "compaction"
    return False


def _names(tools: Sequence[Json]) -> Iterator[str]:
    for tool in tools:
        if isinstance(tool.get("tools"), list):
            yield from _names(objects(tool["tools"]))
        else:
            yield str(tool.get("name", ""))


def _setting(item: Json, kind: str) -> str:
    """A key for the setting that an item changes, such that a later item with the same key replaces it.

    A change of tools has no key, because it builds on the earlier ones and replaces none.
    """
    if kind == "configuration_update" and not item.get("tools"):
        groups = sorted(key for key, value in item.items() if value and key not in _BOOKKEEPING)
        return " ".join(f"{group}({','.join(sorted(as_object(item[group])))})" for group in groups)
    return kind if kind == "reasoning_deadline" else ""


def _read(item: Json, kind: str) -> Message:
    if kind == "message":
        role = _ROLES.get(wire.expect(item.get("role"), str, "role"), "assistant")
        text, found, extra = _content(item.get("content"), "content")
        return Message(role, text, media=found, extra=extra)
    if kind == "reasoning":
        shown = "".join(str(part.get("text", "")) for part in objects(item.get("content") or item.get("summary")))
        sealed = media.sealed(item.get("encrypted_content"))
        return Message("assistant", thinking=shown if len(shown) > 2 * len(sealed) else sealed)
    if kind.endswith("_output") or kind == "mcp_approval_response":
        return _read_result(item, kind)
    if kind in ("function_call", "custom_tool_call"):
        wire.expect(item.get("call_id"), str, "call_id")
    if call := read_call(item):
        return Message("assistant", calls=(call,))
    if kind == "program":
        return Message(
            "assistant", calls=(ToolCall(str(item.get("call_id") or ""), kind, str(item.get("code") or "")),)
        )
    if kind == "image_generation_call":
        return Message("assistant", media=(media.image(str(item.get("result") or "")),))
    if kind == "mcp_call":
        return Message("assistant", wire.text(item.get("output") or ""), extra=_rest(item, "output"))
    if kind == "compaction":
        return Message("assistant", extra=media.sealed(item.get("encrypted_content")))
    return Message(
        "system" if kind in ("additional_tools", "compaction_trigger", "configuration_update") else "assistant",
        extra=_rest(item),
    )


def _read_result(item: Json, kind: str) -> Message:
    """Parse a tool's output. It counts as the result's text only if `edit` is able to replace it with a receipt."""
    call_id = str(item.get("call_id") or item.get("approval_request_id") or item.get("id") or "")
    output = item.get("output")
    if kind in _TEXT_OUTPUTS or isinstance(output, str):
        text, found, extra = _content(output, "output")
        return Message("tool", results=(Result(call_id, text, _failed(item, kind)),), media=found, extra=extra)
    if kind == "shell_call_output":
        streams = (wire.text(part[key]) for part in objects(output) for key in ("stdout", "stderr") if part.get(key))
        return Message("tool", results=(Result(call_id, "\n".join(streams), _failed(item, kind)),))
    extra = _rest(item)
    if kind == "computer_call_output":
        screenshot = media.image(str(as_object(output).get("image_url") or ""))
        extra = media.filler(tokens.count_media(screenshot, ModelSpec.model_validate({})))
    return Message("tool", results=(Result(call_id, "", _failed(item, kind)),), extra=extra)


def _failed(item: Json, kind: str) -> bool | None:
    """Whether a tool failed, or None if its output does not say.

    Only shell and patch outputs report success. On other items, `completed` only means that the item is whole.
    """
    status = item.get("status")
    if kind == "shell_call_output":
        outcomes = [as_object(part.get("outcome")) for part in objects(item.get("output"))]
        if any(outcome.get("type") == "timeout" or outcome.get("exit_code") for outcome in outcomes):
            return True
        return False if outcomes and all(outcome.get("exit_code") == 0 for outcome in outcomes) else None
    if kind == "apply_patch_call_output" and status == "completed":
        return False
    return True if status == "failed" else None


def _rest(item: Json, *read: str) -> str:
    return wire.text({key: value for key, value in item.items() if key not in (*_BOOKKEEPING, *read)})


def _content(content: object, param: str) -> tuple[str, tuple[Media, ...], str]:
    """Text, media, and the JSON of any part that is neither."""
    if content is None or isinstance(content, str):
        return content or "", (), ""
    if not isinstance(content, list):
        raise BadInput(f"'{param}' must be a string or an array of parts.", param=param)
    texts, found, unknown = [], [], []
    for at, item in enumerate(content):
        part: Json = wire.expect(item, dict, f"{param}[{at}]")
        kind = part.get("type")
        if kind in ("input_text", "output_text", "text", "refusal"):
            key = "refusal" if kind == "refusal" else "text"
            texts.append(wire.expect(part.get(key), str, f"{param}[{at}].{key}"))
        elif kind == "input_image":
            found.append(media.image(str(part.get("image_url") or ""), low_detail=part.get("detail") == "low"))
        elif kind == "input_file":
            found.append(documents.document(part))
        elif kind == "input_audio":
            found.append(Media("audio", len(wire.text(part)) * 3 // 4))
        else:
            unknown.append(wire.text(part))
    return "\n".join(texts), tuple(found), " ".join(unknown)
