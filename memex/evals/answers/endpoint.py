"""The model under test, and a journal of its answers so that a broken run goes on where it stopped."""

import hashlib
import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
from tenacity import Retrying, retry_if_result, stop_after_attempt, wait_exponential

from memex.config.schema import Config, Policy
from memex.dialects import DIALECTS, wire
from memex.errors import BadInput, UpstreamError
from memex.evals.harness.rig import run_proxy
from memex.readers.conversation import Json

_ATTEMPTS = 5
_TRANSIENT = (408, 429, 500, 502, 503, 504, 529)


class Journal:
    """Replies by a hash of their request, one JSON line each. Without a path they last for this run only."""

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._lock = path, threading.Lock()
        self._replies: dict[str, Json] = {}
        if path is None:
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a+b") as file:
                file.seek(0)
                kept = file.read()
                # A crash may have cut the last line short.
                file.write(b"\n" if kept and not kept.endswith(b"\n") else b"")
        except OSError as error:
            raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
        for line in kept.splitlines():
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                self._replies[entry["request"]] = dict(entry["reply"])

    def get(self, key: str) -> Json | None:
        return self._replies.get(key)

    def put(self, key: str, reply: Json) -> None:
        with self._lock:
            self._replies[key] = reply
            if self._path:
                with self._path.open("a", encoding="ascii") as file:
                    file.write(json.dumps({"request": key, "reply": reply}) + "\n")


@dataclass
class Endpoint:
    """The model that an evaluation asks. Thread-safe."""

    http: httpx.Client
    journal: Journal
    params: Mapping[str, Any] = field(default_factory=dict)
    """Fields for every request, such as `temperature`."""
    first_wait_s: float = 2

    def complete(self, body: Json, dialect: str = "chat", *, sample: int = 0) -> Json:
        """Ask the model, or return the journal's reply to the same request. A new `sample` number forces a new one."""
        content = wire.dumps({**body, **self.params})
        key = hashlib.sha256(b"%s %d %s" % (dialect.encode(), sample, content)).hexdigest()
        if (reply := self.journal.get(key)) is None:
            reply = self._post(f"/v1/{DIALECTS[dialect].route}", content)
            self.journal.put(key, reply)
        return reply

    def _post(self, route: str, content: bytes) -> Json:
        retrying = Retrying(
            retry=retry_if_result(lambda response: response.status_code in _TRANSIENT),
            stop=stop_after_attempt(_ATTEMPTS),
            wait=wait_exponential(self.first_wait_s),
            retry_error_callback=lambda state: state.outcome.result() if state.outcome else None,
        )
        response: httpx.Response = retrying(self.http.post, route, content=content)
        with suppress(ValueError):
            reply = response.json()
            if response.is_success and isinstance(reply, dict) and reply.keys() & {"choices", "content", "output"}:
                return reply
        raise UpstreamError(f"The endpoint answered {response.status_code}: {response.text[:400]}")


def said(reply: Json) -> str:
    """What a reply in any dialect says, with any tool calls written out."""
    if "choices" in reply:
        message = (reply["choices"] or [{}])[0].get("message") or {}
        parts = [{"text": message.get("content")}, *(call["function"] for call in message.get("tool_calls") or ())]
    else:
        items = reply.get("output") or reply.get("content") or ()
        parts = [part for item in items if item.get("type") != "reasoning" for part in item.get("content") or [item]]
    calls = (f"{p['name']}({p.get('arguments') or json.dumps(p.get('input'))})" for p in parts if "name" in p)
    texts = [text for part in parts if isinstance(text := part.get("text"), str)]
    return "\n".join([*texts, *calls]).strip()


@contextmanager
def open_endpoint(
    config: Config, policy: Policy, key: str | None, params: Mapping[str, Any], journal: Journal
) -> Iterator[Endpoint]:
    """Open the endpoint through a proxy in mode `off`, so that every upstream, key and route works as in `serve`."""
    if not config.upstreams:
        raise BadInput("Name the endpoint with --upstream URL or a --config that has one, or try --dry-run.")
    defaults = {"mode": "off", "upstream": policy.upstream, "routes": policy.routes}
    settings = {"upstreams": config.upstreams, "defaults": defaults, "index": {"encoder": None}}
    with run_proxy("", settings) as rig:
        rig.http.headers["content-type"] = "application/json"
        rig.http.headers["anthropic-version"] = "2023-06-01"
        if key:
            rig.http.headers["authorization"] = f"Bearer {key}"
        yield Endpoint(rig.http, journal, params)
