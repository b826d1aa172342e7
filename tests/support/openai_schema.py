"""OpenAI's published schema. Without a copy beside the repository, only the providers' other rules are enforced."""

import json
import warnings
from functools import cache, lru_cache
from pathlib import Path

from jsonschema import Draft202012Validator

PATH = Path(__file__).parents[3] / "shared/data/openai-openapi/openapi.json"


def _normal(node):
    """Spell `nullable` as JSON Schema does, and let alternatives overlap, as the provider's do."""
    if isinstance(node, list):
        return [_normal(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {"anyOf" if key == "oneOf" else key: _normal(value) for key, value in node.items()}
    return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") is True else node


@cache
def _components():
    return _normal(json.loads(PATH.read_text("utf-8"))["components"])


def _alternatives(name, kind):
    """The members of a union that could have this `type`. Trying all of them is slow."""
    schema = _components()["schemas"][name]
    if "anyOf" in schema:
        return [found for member in schema["anyOf"] for found in _alternatives(member["$ref"].split("/")[-1], kind)]
    allowed = schema.get("properties", {}).get("type", {}).get("enum", [])
    return [name] if kind in allowed else []


@lru_cache(maxsize=16384)
def _problem(name, text):
    value = json.loads(text)
    members = _alternatives(name, value.get("type", "message"))
    schema = {"components": _components(), "anyOf": [{"$ref": f"#/components/schemas/{m}"} for m in members]}
    # Types that the schema does not know yet are the provider's business.
    return f"Not a valid {name}: {text[:600]}" if members and not Draft202012Validator(schema).is_valid(value) else None


def problem(name, value):
    """Why `value` is no member of the named union, if it is not."""
    return _problem(name, json.dumps(value)) if _is_there() else None


def chat_problems(body):
    """Why `body` is no Chat Completions request, if it is not."""
    return [problem.message[:200] for problem in _chat().iter_errors(body)] if _is_there() else []


@cache
def _chat():
    return Draft202012Validator(
        {"$ref": "#/components/schemas/CreateChatCompletionRequest", "components": _components()}
    )


@cache
def _is_there():
    if not PATH.exists():
        warnings.warn("OpenAI's schema is not beside the repository, so requests are not checked by it.", stacklevel=1)
    return PATH.exists()
