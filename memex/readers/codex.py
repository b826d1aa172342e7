"""Codex's logs, from `~/.codex/sessions`: Responses items among events. Each subagent has its own file."""

from collections.abc import Iterable, Iterator

from memex.dialects.replies import as_object, number, objects
from memex.readers.conversation import Conversation, Json, Skipped, seconds, unlogged

_NEVER_SENT = ("ghost_snapshot", "other")


def knows(record: Json) -> bool:
    return record.get("type") in ("session_meta", "response_item") and "payload" in record


def read(records: Iterable[Json], skipped: Skipped) -> Iterator[Conversation]:
    """Read one log. Each compaction starts a new conversation, which begins with the compacted history."""
    system: list[Json] = []
    items: list[Json] = []
    times: list[float | None] = []
    fields: Json = {}
    inherited, missing = 0, None

    def conversation() -> Conversation:
        stamps = [*(None for _ in system), *times]
        return Conversation("", [*system, *items], dict(fields), "responses", stamps, inherited, missing or 0)

    for record in records:
        kind, payload, time = record.get("type"), as_object(record.get("payload")), seconds(record.get("timestamp"))
        if "payload" not in record or ("role" in payload and kind not in ("response_item", "event_msg")):
            skipped["of an unknown kind"] += 1
        elif kind == "response_item" and payload.get("type") not in _NEVER_SENT:
            items.append({key: value for key, value in payload.items() if not key.startswith("internal_")})
            times.append(time)
        elif kind == "session_meta" and (prompt := as_object(payload.get("base_instructions")).get("text")):
            system = [{"role": "system", "content": prompt}]
        elif kind == "turn_context" and payload.get("model"):
            fields.setdefault("model", payload["model"])
        elif kind == "compacted":
            yield conversation()
            items = objects(payload.get("replacement_history")) or [{"role": "user", "content": payload.get("message")}]
            times, inherited = [time] * len(items), len(system) + len(items)
        elif payload.get("type") == "token_count" and missing is None:
            usage = as_object(as_object(payload.get("info")).get("last_token_usage"))
            if (size := number(usage.get("input_tokens"))) and (ends := conversation().request_ends()):
                missing = unlogged("responses", [*system, *items][: ends[0]], size)
    yield conversation()
