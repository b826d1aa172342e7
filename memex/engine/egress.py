"""Taking deleted text out of a request's body just before it leaves, whatever made that body."""

from memex.dialects import DIALECTS, wire
from memex.errors import BadInput
from memex.policies.deletion.screen import Screen


def screened(screen: Screen, route: str, body: bytes, session: str) -> bytes:
    """The body without the screen's pages. It is the same object where it holds none of them, or is no JSON object."""
    try:
        fields = wire.split_object(body)
    except BadInput:
        return body
    dialect = next((one for one in DIALECTS.values() if f"{route}/".startswith(f"{one.route}/")), None)

    def clean(key: str, raw: bytes) -> bytes:
        if dialect and key == dialect.history_field and raw.startswith(b"["):
            messages = wire.split_array(raw, key)
            replaced = screen.history(dialect.name, messages, session)
            return wire.join_array(replaced.get(at, one) for at, one in enumerate(messages)) if replaced else raw
        return raw if key == "model" else screen.field(raw)

    try:
        cleaned = {key: clean(key, raw) for key, raw in fields.items()}
    except RecursionError:
        raise BadInput("The body is nested too deeply to be checked for deleted text. Nothing was sent.") from None
    return body if all(cleaned[key] is raw for key, raw in fields.items()) else wire.join_object(cleaned)
