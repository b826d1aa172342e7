"""One short conversation, as each program saves it."""

import json

START = 1_750_000_000
ASKED, SAID, THANKED = "Wo liegt 长城?", "In China.", "Thanks."


def iso(seconds):
    return f"2025-06-15T15:{6 + (40 + seconds) // 60:02d}:{(40 + seconds) % 60:02d}.000Z"


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def claude_line(number, kind, content, **more):
    message = {"role": kind, "content": content, "id": f"m{number}"}
    line = {"type": kind, "uuid": f"u{number}", "parentUuid": f"u{number - 1}", "sessionId": "s", "message": message}
    return {**line, "timestamp": iso(number), **more}


def codex_line(number, role, text):
    part = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
    item = {"type": "message", "role": role, "content": [part]}
    return {"timestamp": iso(number), "type": "response_item", "payload": item}


TURNS = list(enumerate([("user", ASKED), ("assistant", SAID), ("user", THANKED)]))
CLAUDE_CODE = [claude_line(n, role, text) for n, (role, text) in TURNS]
CODEX = [{"type": "session_meta", "payload": {"id": "s"}}, *(codex_line(n, *turn) for n, turn in TURNS)]
PI = [
    {"type": "session", "cwd": "/work"},
    *({"type": "message", "timestamp": iso(n), "message": {"role": r, "content": t}} for n, (r, t) in TURNS),
]


def _chatgpt():
    nodes = {"-1": {"message": None, "parent": None}}
    for n, (role, text) in [*TURNS, (9, ("assistant", "A reply that was thrown away."))]:
        message = {"author": {"role": role}, "content": {"parts": [text]}, "create_time": START + n}
        nodes[str(n)] = {"message": message, "parent": str(0 if n == 9 else n - 1)}
    return [{"title": "Wall", "mapping": nodes, "current_node": "2"}]


def _claude_ai():
    senders = {"user": "human", "assistant": "assistant"}
    messages = [{"uuid": str(n), "sender": senders[r], "text": t, "created_at": iso(n)} for n, (r, t) in TURNS]
    return [{"name": "Wall", "chat_messages": messages}]


def _open_webui():
    nodes = {
        str(n): {"id": str(n), "parentId": str(n - 1), "role": role, "content": text, "timestamp": START + n}
        for n, (role, text) in TURNS
    }
    return [{"title": "Wall", "chat": {"history": {"messages": nodes, "currentId": "2"}}}]


def opencode_message(number, role, *parts, **more):
    info = {"id": f"msg_{number:02}", "role": role, "time": {"created": (START + number) * 1000}, **more}
    return {"info": info, "parts": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]}


OPENCODE = {"info": {"id": "ses_1"}, "messages": [opencode_message(n, *turn) for n, turn in TURNS]}
CLINE = [{"role": role, "content": [{"type": "text", "text": t}], "ts": (START + n) * 1000} for n, (role, t) in TURNS]
FILES = {
    "opencode.json": json.dumps(OPENCODE, indent=2),
    "cline.json": json.dumps(CLINE),
    "claude-code.jsonl": lines(CLAUDE_CODE),
    "codex.jsonl": lines(CODEX),
    "pi.jsonl": lines(PI),
    "chatgpt.json": json.dumps(_chatgpt()),
    "claude-ai.json": json.dumps(_claude_ai(), indent=2),
    "open-webui.json": json.dumps(_open_webui()),
}
