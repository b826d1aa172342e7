"""Finds the times of older Cline tasks. Their list of messages has none, so they come from the chat panel's log."""

from dataclasses import replace
from typing import cast

from memex.readers.conversation import Conversation, Skipped, seconds
from memex.readers.records import Records
from memex.readers.sources import Entry, readable


def with_times(conversation: Conversation, file: Entry) -> Conversation:
    """Each message gets the time of the first thing that the panel showed once the history held that message."""
    if file.name != "api_conversation_history.json" or any(conversation.times):
        return conversation
    if not (panel := cast(Entry, file.parent) / "ui_messages.json").is_file():
        return conversation
    times: list[float | None] = []
    with readable(), panel.open("rb") as stream:
        for shown in Records(stream, Skipped()):
            newest = shown.get("conversationHistoryIndex")
            held = min(newest + 1, len(conversation.messages)) if isinstance(newest, int) else 0
            times += [seconds(shown.get("ts"))] * (held - len(times))
    last = times[-1] if times else None
    return replace(conversation, times=times + [last] * (len(conversation.messages) - len(times)))
