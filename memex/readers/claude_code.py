"""Claude Code's logs, from `~/.claude/projects`: a line for each block, linked by `parentUuid`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from memex.dialects.replies import as_object, number
from memex.readers.blocks import Builder, as_blocks
from memex.readers.conversation import Conversation, Json, Skipped, seconds

_PROMPT_USAGE = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def knows(record: Json) -> bool:
    return "sessionId" in record and "parentUuid" in record


def read(records: Iterable[Json], skipped: Skipped) -> Iterator[Conversation]:
    """Read the main thread and each subagent's. A conversation ends at a compaction, and where the user went back."""
    threads = defaultdict[str, _Thread](lambda: _Thread(skipped))
    main = threads[""]
    for record in records:
        data = as_object(record.get("data"))
        if data.get("type") == "agent_progress":
            threads[str(data.get("agentId"))].take(as_object(data.get("message")))
        elif "sessionId" in record or "messageId" in record or "leafUuid" in record:
            threads[str(record.get("agentId", "sidechain")) if record.get("isSidechain") else ""].take(record)
        else:
            skipped["of an unknown kind"] += 1
        while len(main.parts) > 1:
            yield main.parts.pop(0).build()
    for agent, thread in threads.items():
        yield from (part.build(agent and f"subagent {agent}") for part in thread.parts)


class _Thread:
    def __init__(self, skipped: Skipped) -> None:
        self._skipped = skipped
        self.parts = [Builder()]
        """The stretches between compactions. Only the last one still grows."""
        self._lengths: dict[str, int] = {}
        """For each log line of the newest part, by its id, the number of messages that the part had after it."""
        self._seen: set[str] = set()
        self._reply = ""
        self._queued: list[str] = []
        self._interjected: list[str] = []
        """What the user typed while the agent ran. It reaches the model beside the next results."""

    def take(self, line: Json) -> None:
        kind, key, message = line.get("type"), str(line.get("uuid") or ""), as_object(line.get("message"))
        if key in self._seen:
            return
        time, attachment = seconds(line.get("timestamp")), as_object(line.get("attachment"))
        if kind == "user":
            self._user(line, as_blocks(message.get("content")), time)
        elif kind == "assistant" and not line.get("isApiErrorMessage"):
            self._assistant(message, time)
        elif kind == "queue-operation":
            self._queue(str(line.get("operation")), str(line.get("content") or ""))
        elif attachment.get("type") == "queued_command":
            self._interjected += [str(b["text"]) for b in as_blocks(attachment.get("prompt")) if "text" in b]
        elif attachment:
            self._skipped[
                "a note that Claude Code adds by itself, such as a reminder or a file that was mentioned"
            ] += 1
        elif message.get("content") and kind != "assistant":
            self._skipped["of an unknown kind"] += 1
        elif line.get("subtype") == "compact_boundary":
            self.parts.append(self.parts[-1].fork(0))
            self._lengths.clear()
        if key:
            self._seen.add(key)
            self._lengths[key] = len(self.parts[-1].messages)

    def _user(self, line: Json, blocks: list[Json], time: float | None) -> None:
        part, length = self.parts[-1], self._lengths.get(str(line.get("parentUuid")))
        typed = not line.get("isMeta") and all(block.get("type") != "tool_result" for block in blocks)
        if typed and length is not None and length + 1 < len(part.messages):
            self.parts.append(part := part.fork(length))
            self._lengths = {key: at for key, at in self._lengths.items() if at <= length}
        texts = [block.get("text") for block in blocks]
        self._queued = [text for text in self._queued if text not in texts]
        self._interjected = [text for text in self._interjected if text not in texts]
        part.add("user", blocks, time)

    def _assistant(self, message: Json, time: float | None) -> None:
        part, reply, usage = self.parts[-1], str(message.get("id")), as_object(message.get("usage"))
        if reply == self._reply and len(part.messages) > 1 and part.messages[-1]["role"] == "user":
            # A tool starts while the reply is still streaming, so its result can be logged ahead of the next call.
            earlier = part.messages[-2]
            part.messages[-2] = {**earlier, "content": [*earlier["content"], *as_blocks(message.get("content"))]}
            return
        if reply != self._reply:
            for text in dict.fromkeys(self._interjected):
                part.add("user", text, part.times[-1] if part.times else time)
            self._interjected.clear()
        part.long_cache |= bool(as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"))
        part.answered(message.get("model"), sum(number(usage.get(key)) or 0 for key in _PROMPT_USAGE))
        part.add("assistant", message.get("content"), time)
        # A blank block adds no message, and the reply's next block must not be taken for a late part of the one before.
        if part.messages and part.messages[-1]["role"] == "assistant":
            self._reply = reply

    def _queue(self, operation: str, text: str) -> None:
        if operation == "enqueue" and text and not text.startswith("<"):  # The client's own notices are tagged.
            self._queued.append(text)
        elif operation == "remove" and self._queued and (not text or text in self._queued):
            self._interjected.append(self._queued.pop(self._queued.index(text) if text else 0))
