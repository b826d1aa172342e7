"""Anthropic's Messages: requests and messages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from memex.config.model_specs import ModelSpec
from memex.dialects import alternation, documents, gaps, media, wire
from memex.dialects.anthropic import breakpoints, order, thinking
from memex.dialects.anthropic.relay import MessagesRelay, read_call
from memex.dialects.anthropic.threads import ThreadNotKept
from memex.dialects.base import Answer, Changes, Outbound, Relay, Request
from memex.dialects.replies import Json, as_object, objects, parse
from memex.errors import BadInput, MemexError
from memex.policies.messages import Media, Message, Result, Role, ToolCall
from memex.policies.views import Edit

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}
_LASTING = ("tool_addition", "tool_removal", "tool_reference", "compaction")
_EXCLUSIVE = ("search_result", "tool_reference")
_SAID = ("text", "image", "document", "search_result")
# Claude Code opens its system prompt with this block, whose text may differ in every request.
_ATTRIBUTION = "x-anthropic-billing-header:"
_SESSION_SUFFIX = re.compile(r"(?<=_account_)([0-9a-f-]*)_session_[0-9a-f-]+$")


class Messages:
    """The dialect of `/v1/messages`."""

    name = "messages"
    route = "messages"
    history_field = "messages"
    results_hold_media = True

    def parse(self, body: bytes) -> Request:
        fields = wire.split_object(body)
        messages = wire.history(fields, "messages")
        system = wire.field(fields, "system")
        _Content().read(system, "system")
        listed = wire.field(fields, "tools", list) or []
        tools = [wire.expect(tool, dict, f"tools[{at}]") for at, tool in enumerate(listed)]
        output = wire.field(fields, "output_config", dict) or {}
        fixed_format = output.get("format") or wire.field(fields, "output_format")
        # Clients move their cache markers, and that is no change of tools.
        unmarked = [{key: item for key, item in tool.items() if key != "cache_control"} for tool in tools]
        return Request(
            body=body,
            fields=fields,
            model=wire.field(fields, "model", str) or "",
            system=(b'{"role":"system","content":%s}' % fields["system"],) if system else (),
            messages=messages,
            tools=wire.joined([wire.dumps(schema) for schema in (unmarked, fixed_format) if schema]),
            tool_names=tuple(str(tool.get("name", "")) for tool in tools),
            takes_tools=(wire.field(fields, "tool_choice", dict) or {}).get("type", "auto") == "auto"
            and not fixed_format,
            stream=bool(wire.field(fields, "stream", bool)),
            output_tokens=max(wire.field(fields, "max_tokens", int) or 0, 0) or None,
            user=_end_user(wire.field(fields, "metadata", dict) or {}),
            stateful="thread" if wire.field(fields, "thread") else None,
            compacted=b'"compaction"' in messages[0] and "compaction" in _block_types(messages[0]),
        )

    def read(self, raw: bytes) -> Message:
        value = wire.message(raw)
        role = _ROLES.get(wire.expect(value.get("role"), str, "role"), "assistant")
        if value.get("content") is None and role != "system":
            raise BadInput("'content' is required.", param="content")
        content = _Content().read(value.get("content"), "content")
        if role == "system" and isinstance(value.get("content"), list):
            value["content"] = [b for b in value["content"] if not str(b.get("text")).startswith(_ATTRIBUTION)]
        summary = next(filter(order.is_summary, objects(value.get("content"))), {})
        return Message(
            role="tool" if content.results else role,
            text="\n".join(content.texts),
            calls=tuple(content.calls),
            results=tuple(content.results),
            media=tuple(content.media),
            thinking="".join(content.thinking),
            extra=" ".join(content.extra),
            # A paused turn continues in a second assistant message, which may hold the result of a server tool.
            joins=role == "assistant",
            lasting=content.lasting or (role == "system" and bool(value.get("output_config"))),
            setting="compaction" if summary else "",
            opens=bool(summary.get("signature")),
            ties=tuple(content.ties),
            content_hash=wire.content_hash(value),
            raw=raw,
        )

    def edit(self, raw: bytes, edit: Edit) -> bytes:
        value = wire.loads(raw)
        blocks = breakpoints.blocks(value)
        results = [block for block in blocks if block.get("type") == "tool_result"]
        for at, stand_in in edit.results:
            results[at]["content"] = stand_in
        if edit.text is not None or (edit.results and edit.replaces_all(self.read(raw))):
            blocks = [block for block in blocks if block.get("type") not in _SAID]
        if edit.words_only:
            blocks = [block for block in blocks if block.get("type") != "tool_result"]
        elif results and edit.append and not _is_exclusive(results[-1]):
            results[-1]["content"] = [*breakpoints.blocks(results[-1]), {"type": "text", "text": edit.append}]
            edit = replace(edit, append="")
        if edit.strip_thinking:
            blocks = thinking.without(blocks)
        # New text goes after the tool results, which must come first in the message.
        blocks += [{"type": "text", "text": text} for text in (edit.text, edit.append) if text]
        return wire.dumps({**value, "content": blocks})

    def note(self, role: Role, text: str, spec: ModelSpec) -> bytes:
        return wire.dumps({"role": role, "content": [{"type": "text", "text": text}]})

    def results(self, answers: Sequence[Answer]) -> tuple[bytes, ...]:
        blocks = [{"type": "tool_result", "tool_use_id": a.call.id, "content": _answered(a)} for a in answers]
        return (wire.dumps({"role": "user", "content": blocks}),) if blocks else ()

    def render(self, request: Request, messages: Sequence[bytes], changes: Changes) -> Outbound:
        fields, headers = dict(request.fields), {}
        if changes.tools:
            ours = ({"name": t.name, "description": t.description, "input_schema": t.parameters} for t in changes.tools)
            fields["tools"] = wire.extended(fields.get("tools"), ours)
        if changes.last_round:
            fields["tool_choice"] = b'{"type":"none"}'
        if changes.loose_thinking and (setting := thinking.forgiving(fields, changes)):
            fields["thinking"], headers = setting, thinking.HEADERS
        elif changes.loose_thinking:
            strip = Edit(strip_thinking=True)
            messages = [self.edit(raw, strip) if b'thinking"' in raw else raw for raw in messages]
        placed = order.ordered(messages, changes.gaps, changes.prefix_messages)
        view = [message.raw for message in placed]
        if changes.cache_markers and changes.spec.cache_breakpoints:
            view = breakpoints.place(view, fields, self.name, changes, changes.heads(placed))
        if not changes.spec.any_role_order:
            view = alternation.alternating(gaps.respelled(placed, view), self, changes.spec, "text")
        return Outbound(wire.join_object({**fields, "messages": view}), headers)

    def relay(self, request: Request, hidden: frozenset[str]) -> Relay:
        return MessagesRelay(hidden)

    def error(self, error: MemexError) -> bytes:
        kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
        details = {"details": {"error_code": error.code}} if isinstance(error, ThreadNotKept) else {}
        return wire.dumps({"type": "error", "error": {"type": kind, "message": str(error), **details}})


@dataclass
class _Content:
    """The blocks of one message or one result, sorted by what they are."""

    texts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    media: list[Media] = field(default_factory=list)
    thinking: list[str] = field(default_factory=list)
    extra: list[str] = field(default_factory=list)
    ties: list[str] = field(default_factory=list)
    lasting: bool = False

    def read(self, content: object, param: str) -> "_Content":
        if isinstance(content, str):
            self.texts.append(content)
        elif isinstance(content, list):
            for at, block in enumerate(content):
                self._block(wire.expect(block, dict, f"{param}[{at}]"), f"{param}[{at}]")
        elif content is not None:
            raise BadInput(f"'{param}' must be a string or an array of blocks.", param=param)
        return self

    def _block(self, block: Json, param: str) -> None:
        kind, source = wire.expect(block.get("type"), str, f"{param}.type"), as_object(block.get("source"))
        self.lasting |= kind in _LASTING
        if kind == "text":
            self.texts.append(wire.expect(block.get("text"), str, f"{param}.text"))
        elif kind == "tool_use":
            wire.expect(block.get("id"), str, f"{param}.id")
            self.calls.append(read_call(block))
            self.ties += [str(program)] if (program := as_object(block.get("caller")).get("tool_id")) else []
        elif kind == "tool_result":
            self._result(block, param)
        elif kind in thinking.BLOCKS:
            # The visible thinking may be a summary or empty. The model reads the full text sealed in the signature.
            shown, sealed = str(block.get("thinking") or ""), media.sealed(block.get("signature") or block.get("data"))
            self.thinking.append(shown if len(shown) > 2 * len(sealed) else sealed)
        elif kind == "image":
            self.media.append(media.image(str(source.get("data") or "")))
        elif kind == "document" and source.get("type") in ("text", "content"):
            self.read(source.get("data") or source.get("content"), f"{param}.source")
        elif kind == "document":
            self.media.append(documents.document(block))
        elif kind in ("search_result", "compaction"):
            self.read(block.get("content"), f"{param}.content")
        else:
            self.extra.append(wire.text(_unsealed(block)))
            # A server tool's result may come a message later than its call.
            self.ties += [str(block[key]) for key in ("id", "tool_use_id") if block.get(key)]
            self.lasting |= "tool_reference" in self.extra[-1] and kind.endswith("_result")

    def _result(self, block: Json, param: str) -> None:
        call_id, status = wire.expect(block.get("tool_use_id"), str, f"{param}.tool_use_id"), block.get("status")
        inner = _Content(media=self.media, extra=self.extra).read(block.get("content"), f"{param}.content")
        failed = status == "failed" if status in ("completed", "failed") else wire.flag(block.get("is_error"))
        self.results.append(Result(call_id, "\n".join(inner.texts), failed, status == "running", _is_exclusive(block)))
        self.ties += [call_id] if status == "running" else []
        self.lasting |= inner.lasting


def _is_exclusive(result: Json) -> bool:
    return any(block.get("type") in _EXCLUSIVE for block in objects(result.get("content")))


def _answered(answer: Answer) -> str | list[Json]:
    def image(url: str) -> Json:
        kind, inline, data = url.removeprefix("data:").partition(";base64,")
        source = {"type": "base64", "media_type": kind, "data": data} if inline else {"type": "url", "url": url}
        return {"type": "image", "source": source}

    attached = [*map(image, answer.images), *answer.documents]
    return [{"type": "text", "text": answer.text}, *attached] if attached else answer.text


def _unsealed(value: object) -> object:
    """A server tool's block for counting: its ciphertext and files are replaced by filler of equal token cost."""
    if isinstance(value, dict):
        opaque = ("encrypted_content", "data") if value.get("type") == "base64" else ("encrypted_content",)
        return {key: media.sealed(item) if key in opaque else _unsealed(item) for key, item in value.items()}
    return [_unsealed(item) for item in value] if isinstance(value, list) else value


def _block_types(raw: bytes) -> list[object]:
    return [block.get("type") for block in objects(as_object(wire.loads(raw)).get("content"))]


def _end_user(metadata: Json) -> str:
    """The request's `user_id` without the session id that Claude Code embeds in it.

    With the session id left in, every session would look like another user, and none would share a workspace.
    """
    user = wire.expect(metadata.get("user_id") or "", str, "metadata.user_id")
    if parts := parse(user.encode("utf-8", "surrogatepass")):
        return wire.text({key: item for key, item in sorted(parts.items()) if not key.endswith("session_id")})
    return _SESSION_SUFFIX.sub(r"\1", user)
