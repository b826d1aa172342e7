"""Clients that use all that their API allows between the user's messages, and never break one of its rules."""

from tests.dialects.conversation import READ


class Client:
    """Adds the next turn to a conversation. `state` has what must be in every request from now on."""

    def __init__(self, world, chat):
        self.world, self.chat, self.rng = world, chat, world.rng
        self.state, self.number = {}, 0

    def chance(self, share):
        return self.rng.random() < share

    def mark(self, setting=None):
        """A new word that must stay in view, until the same setting gets another."""
        self.number += 1
        word = self.state[setting or self.number] = f"mark{self.number}x"
        return word

    def speak(self):
        self.world.speak(self.chat)


class ChatClient(Client):
    def speak(self):
        history, answers = self.chat.history, bool(self.chat.calls)
        if history and not answers and self.chance(0.15):
            history.append({"role": "developer", "content": self.world.text(20)})
        super().speak()
        if self.chance(0.15):
            self.chat.user(f"No, do it another way. {self.world.text(10)}")
        if self.chance(0.25):
            history.append({"role": "system", "content": self.world.text(20)})


class MessagesClient(Client):
    def __init__(self, world, chat):
        super().__init__(world, chat)
        self.running = []

    def speak(self):
        history, answers = self.chat.history, bool(self.chat.calls)
        if len(history) > 30 and not answers and self.chance(0.1):
            self._compact()
        super().speak()
        if answers:
            self._vary_results(history[-1]["content"])
        if self.chance(0.1):
            self.chat.user(f"No, do it another way. {self.world.text(10)}")
        if len(history) == 1 or self.chance(0.35):
            history.append({"role": "system", **self._system()})

    def _compact(self):
        self.state.clear()
        self.running.clear()
        block = {"type": "compaction", "content": f"So far: {self.mark()}.", "signature": "c2ln"}
        self.chat.history[:] = [{"role": "assistant", "content": [block]}]

    def _vary_results(self, blocks):
        late = self.running.pop(0) if self.running and self.chance(0.15) else None
        if self.chance(0.15):
            blocks[0]["status"] = "running"
            self.running.append(blocks[0]["tool_use_id"])
        elif self.chance(0.2):
            found = [{"type": "text", "text": blocks[-1]["content"]}]
            blocks[-1]["content"] = [{"type": "search_result", "source": "s", "title": "t", "content": found}]
        if late:
            blocks.append({"type": "tool_result", "tool_use_id": late, "content": "Done.", "status": "completed"})
        if self.chance(0.2):
            blocks.append({"type": "text", "text": f"Stop, use the other file. {self.world.text(10)}"})

    def _system(self):
        kind, text = self.rng.randrange(6), [{"type": "text", "text": self.world.text(20)}]
        if kind == 0:
            return {"content": [{"type": "tool_addition", "tool": {"type": "tool_reference", "name": self.mark()}}]}
        if kind == 1:
            return {"content": text, "output_config": {"effort": self.mark("effort")}}
        return {"content": text, **({"clear_at": "next_user_message"} if kind < 4 else {})}


class ResponsesClient(Client):
    def __init__(self, world, chat):
        super().__init__(world, chat)
        self.running = []
        chat.fields["tools"][0]["async"] = True

    def speak(self):
        history, calls = self.chat.history, self.chat.calls
        if calls and history[-1].get("async") and len(calls) > 1:
            self.running.append(calls.pop()[0])
        super().speak()
        if self.running and self.chance(0.15):
            history.append({"type": "function_call_output", "call_id": self.running.pop(0), "output": "Done."})
        if self.chance(0.1):
            self.chat.user(f"No, do it another way. {self.world.text(10)}")
        if self.chance(0.35):
            history.append(self._setting())

    def _setting(self):
        kind = self.rng.randrange(6)
        if kind == 0:
            tool = {"type": "function", "name": self.mark(), "parameters": READ, "strict": False}
            return {"type": "additional_tools", "role": "developer", "tools": [tool]}
        if kind == 1:
            return {"type": "reasoning_deadline", "id": self.mark("deadline"), "deadline": "2030-01-01T00:00:00Z"}
        if kind == 2:
            return {"type": "configuration_update", "reasoning": {"effort": self.mark("effort")}}
        if kind == 3:
            return {"type": "configuration_update", "tools": {"remove": [self.mark()]}}
        return {"role": "developer", "content": self.world.text(20)}
