"""Building a Messages history from a log that holds it a block or a result at a time."""

from dataclasses import dataclass, field, replace

from memex.dialects.replies import objects
from memex.readers.conversation import Conversation, Json, unlogged


@dataclass(slots=True)
class Builder:
    """One conversation, as its client would have sent it."""

    messages: list[Json] = field(default_factory=list)
    times: list[float | None] = field(default_factory=list)
    model: str = ""
    inherited: int = 0
    unlogged_tokens: int | None = None
    long_cache: bool = False

    def add(self, role: str, content: object, time: float | None) -> None:
        """Append content. It joins the last message if the role is the same, with tool results placed first."""
        blocks = as_blocks(content)
        if not blocks:
            return
        if self.messages and self.messages[-1]["role"] == role:
            blocks = [*self.messages.pop()["content"], *blocks]
            self.times.pop()
        self.messages.append({"role": role, "content": sorted(blocks, key=lambda b: b.get("type") != "tool_result")})
        self.times.append(time)

    def answered(self, model: object, prompt_tokens: int) -> None:
        """Record the model and usage of a reply that is about to be added.

        The first reply's usage shows the size of the system prompt and tools, which logs leave out.
        """
        if prompt_tokens and self.unlogged_tokens is None:
            self.model, self.unlogged_tokens = str(model or ""), unlogged("messages", self.messages, prompt_tokens)

    def fork(self, length: int) -> "Builder":
        """A conversation that goes on from this one's first messages."""
        return replace(self, messages=self.messages[:length], times=self.times[:length], inherited=length)

    def build(self, name: str = "") -> Conversation:
        fields = {"model": self.model} if self.model else {}
        return Conversation(
            name,
            self.messages,
            fields,
            "messages",
            self.times,
            self.inherited,
            self.unlogged_tokens or 0,
            self.long_cache,
        )


def as_blocks(content: object) -> list[Json]:
    """Content as a list of blocks, less the blank texts that the API refuses."""
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)
    return [block for block in blocks if block.get("type") != "text" or str(block.get("text") or "").strip()]


def media_block(mime: object, data: object) -> Json:
    """An image or a PDF, from its base64."""
    kind = "document" if mime == "application/pdf" else "image"
    return {"type": kind, "source": {"type": "base64", "media_type": mime, "data": data}}
