"""One client for all three APIs. It keeps its history as each API's own clients do."""

import json

from tests.dialects.provider import APIS, ROUTES, unframe

MODELS = {"chat": "gpt-5", "responses": "gpt-5", "messages": "claude-opus-5-5"}
READ = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


class Conversation:
    def __init__(self, dialect, *, stream=False, system="You are careful.", tools=True, **fields):
        self.dialect, self.stream, self.history = dialect, stream, []
        self.route = f"/v1/{ROUTES[dialect]}"
        self.headers = {"anthropic-version": "2023-06-01"} if dialect == "messages" else {}
        self.headers |= {"content-type": "application/json"}
        self._head = [{"role": "system", "content": system}] if dialect == "chat" else []
        function = {"name": "read", "description": "Read a file."}
        own = {
            "chat": {"tools": [{"type": "function", "function": {**function, "parameters": READ}}]},
            "responses": {
                "instructions": system,
                "store": False,
                "include": ["reasoning.encrypted_content"],
                "tools": [{"type": "function", **function, "parameters": READ, "strict": False}],
            },
            "messages": {"system": system, "max_tokens": 1000, "tools": [{**function, "input_schema": READ}]},
        }[dialect]
        if not tools:
            del own["tools"]
        self.fields = {"model": MODELS[dialect], **own, **({"stream": True} if stream else {}), **fields}
        self.text, self.calls, self.reply = "", [], None

    @property
    def body(self):
        return {**self.fields, "input" if self.dialect == "responses" else "messages": [*self._head, *self.history]}

    @property
    def raw(self):
        return json.dumps(self.body).encode()

    def user(self, text):
        self.history.append({"role": "user", "content": text})
        return self

    def results(self, *texts):
        """Answer the calls of the newest reply."""
        pairs = list(zip((call_id for call_id, _, _ in self.calls), texts, strict=True))
        if self.dialect == "messages":
            blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": text} for call_id, text in pairs]
            self.history.append({"role": "user", "content": blocks})
        elif self.dialect == "responses":
            self.history += [{"type": "function_call_output", "call_id": key, "output": text} for key, text in pairs]
        else:
            self.history += [{"role": "tool", "tool_call_id": call_id, "content": text} for call_id, text in pairs]
        return self

    def post(self, http, **headers):
        return http.post(self.route, content=self.raw, headers=self.headers | headers)

    def send(self, http, **headers):
        """Make a request, and add the reply to the history."""
        response = self.post(http, **headers)
        assert response.status_code == 200, response.text
        self.take(response.content)
        return response

    def take(self, content):
        """Add a reply to the history. `calls` gets each call's id, name and arguments."""
        self.reply = reply = APIS[self.dialect].assemble(unframe(content)) if self.stream else json.loads(content)
        if self.dialect == "messages":
            self.history.append({"role": "assistant", "content": reply["content"]})
            self.text = "".join(block.get("text", "") for block in reply["content"])
            self.calls = [(b["id"], b["name"], b["input"]) for b in reply["content"] if b["type"] == "tool_use"]
        elif self.dialect == "responses":
            self.history += reply["output"]
            self.text = "".join(part["text"] for item in reply["output"] for part in item.get("content", []))
            self.calls = [(i["call_id"], i["name"], json.loads(i["arguments"])) for i in reply["output"] if "name" in i]
        else:
            self.history.append(message := reply["choices"][0]["message"])
            self.text = message["content"] or ""
            listed = [(call["id"], call["function"]) for call in message.get("tool_calls", [])]
            self.calls = [(call_id, spec["name"], json.loads(spec["arguments"])) for call_id, spec in listed]
