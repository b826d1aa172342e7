"""Putting questions after a history: with its recent tail only, with all of it, or through the real proxy."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from memex.dialects import DIALECTS, wire
from memex.errors import MemexError
from memex.evals.answers.endpoint import Endpoint, said
from memex.evals.answers.fidelity import Checker, Fault
from memex.evals.harness.cost import Meter
from memex.evals.harness.rig import Rig, stage
from memex.evals.harness.scripted import Say, ScriptedUpstream, Seen, tool_call
from memex.policies import tokens, tuning
from memex.readers.conversation import Json

T = TypeVar("T")
R = TypeVar("R")
_ASKING = "x-question"
_SEARCH = "memory_search"


@dataclass
class Answer:
    """The model's answer to one question, with the requests that led to it."""

    text: str = ""
    requests: list[Json] = field(default_factory=list)
    """What the model got: more than one where it used the memory tools."""
    faults: list[Fault] = field(default_factory=list)

    @property
    def shown(self) -> str:
        """All the text before the model when it answered."""
        return "\n".join(wire.text(message.get("content")) for message in self.requests[-1]["messages"])

    def measures(self) -> Json:
        """What every evaluation records of an answer."""
        return {
            "requests": len(self.requests),
            "prompt_tokens": sum(Meter().charge(wire.dumps(request)).tokens for request in self.requests),
            "faults": [f"{fault.check}: {fault.detail}" for fault in self.faults],
        }


def overall(rows: Sequence[Json]) -> Json:
    """The summary of several answers' `measures`."""
    broken = sum(bool(row["faults"]) for row in rows)
    mean = round(fmean(row["prompt_tokens"] for row in rows))
    return {"prompt_tokens": mean, "tail_order": f"{broken} views wrong" if broken else "ok"}


class _Relayed(Response):
    """The endpoint's reply, fetched off the event loop so that several questions can wait at once."""

    def __init__(self, fetch: Callable[[], Response]) -> None:
        self._fetch = fetch

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await run_in_threadpool(self._fetch))(scope, receive, send)


def in_parallel(work: Callable[[T], R], items: Sequence[T], workers: int) -> list[R]:
    """Run `map` in threads. The first item goes alone, to warm the cache and to fail early on a wrong setting."""
    first, pool = [work(item) for item in items[:1]], ThreadPoolExecutor(workers)
    try:
        return [*first, *pool.map(work, items[1:])]
    finally:
        pool.shutdown(cancel_futures=True)


def size(message: Json) -> int:
    return tokens.count_message(DIALECTS["chat"].read(wire.dumps(message)))


@dataclass
class Arms:
    """The ways to put a question that are compared. Without an `endpoint`, requests are measured and none is sent."""

    rig: Rig
    upstream: ScriptedUpstream
    endpoint: Endpoint | None
    model: str
    concurrency: int = 1
    force_search: bool = False
    """Whether the first round must be a search, for a model that calls no tool by itself."""
    advance: Callable[[], None] = lambda: None

    def tail_start(self, history: Sequence[Json], questions: Sequence[str]) -> int:
        """Where the longest run of whole turns begins that fits the window with the system prompt and any question."""
        services, lead = self.rig.services, history[0]["role"] == "system"
        window = services.settings.config.defaults.window_tokens or tuning.NOMINAL_WINDOW_TOKENS
        room = window / services.settings.spec(self.model).token_ratio
        room -= max(size(_user(question)) for question in questions) + (size(history[0]) if lead else 0)
        start = len(history)
        for at in range(len(history) - 1, lead - 1, -1):
            if (room := room - size(history[at])) < 0:
                break
            start = at if history[at]["role"] == "user" else start
        return start

    def tail(self, history: Sequence[Json], questions: Sequence[str]) -> list[Answer]:
        """What a client that truncates would send."""
        system = [message for message in history[:1] if message["role"] == "system"]
        return self._checked(
            history, questions, self.full([*system, *history[self.tail_start(history, questions) :]], questions)
        )

    def full(self, history: Sequence[Json], questions: Sequence[str]) -> list[Answer]:
        def ask(question: str) -> Answer:
            answer = Answer()
            answer.text = said(self._complete(self._body([*history, _user(question)]), question, answer))
            self.advance()
            return answer

        return in_parallel(ask, questions, self.concurrency)

    def memex(self, history: Sequence[Json], questions: Sequence[str], *, by_turn: bool) -> list[Answer]:
        """Ask each question through Memex, on a branch of its own. The history arrives `by_turn`, or all at once."""
        self._archive(history, by_turn)
        answers, failures = [Answer() for _ in questions], list[MemexError]()

        def fetch(seen: Seen) -> Response:
            number = int(seen.headers[_ASKING])
            try:
                reply = self._complete(seen.json, questions[number], answers[number])
            except MemexError as error:
                failures.append(error)
                return Response(status_code=424)
            # Usage would teach the proxy a token ratio, and a view would then depend on what was asked before.
            return Response(wire.dumps({**reply, "usage": None}), media_type="application/json")

        def ask(number: int) -> None:
            try:
                answers[number].text = said(self._send([*history, _user(questions[number])], {_ASKING: str(number)}))
            except MemexError as error:
                raise (failures or [error])[0] from None
            self.advance()

        self.upstream.script = lambda seen: _Relayed(lambda: fetch(seen))
        in_parallel(ask, range(len(questions)), self.concurrency)
        return self._checked(history, questions, answers)

    def _archive(self, history: Sequence[Json], by_turn: bool) -> None:
        """Send a history through the proxy with scripted replies, so that only the questions cost tokens."""
        self.upstream.script = lambda _: Say()
        ends = [at for at, message in enumerate(history) if message["role"] == "assistant"] if by_turn else []
        for messages in [history[:end] for end in ends] or [[*history, _user("Thanks.")]]:
            self._send(messages)
            self.rig.wait_for_search()

    def _body(self, messages: Sequence[Json]) -> Json:
        return {"model": self.model, "messages": messages}

    def _send(self, messages: Sequence[Json], headers: Mapping[str, str] | None = None) -> Json:
        response = self.rig.chat(self._body(messages), headers)
        self.upstream.seen.clear()
        if response.headers["x-memex-action"] == "degraded":
            raise MemexError("The proxy is degraded, so the figures would mislead. The warning above says why.")
        return dict(response.json())

    def _complete(self, body: Json, question: str, answer: Answer) -> Json:
        may_search = bool(body.get("tools")) and not answer.requests
        if may_search and self.force_search:
            body = {**body, "tool_choice": {"type": "function", "function": {"name": _SEARCH}}}
        answer.requests.append(body)
        if self.endpoint:
            return self.endpoint.complete(body)
        calls = {"tool_calls": [tool_call("call_1", _SEARCH, {"query": question})]} if may_search else {}
        choice = {"index": 0, "message": {"role": "assistant", "content": "", **calls}}
        return {"choices": [choice | {"finish_reason": "tool_calls" if calls else "stop"}]}

    @staticmethod
    def _checked(history: Sequence[Json], questions: Sequence[str], answers: list[Answer]) -> list[Answer]:
        for question, answer in zip(questions, answers, strict=True):
            answer.faults = Checker([*history, _user(question)]).check(answer.requests[0]["messages"])
        return answers


def _user(text: str) -> Json:
    return {"role": "user", "content": text}


@contextmanager
def open_arms(settings: Mapping[str, Any], endpoint: Endpoint | None, model: str, **options: Any) -> Iterator[Arms]:
    """Start the proxy under test. `settings` are in the configuration file's shape."""
    index = {**settings.get("index", {}), "cpu_share": 1, "embed_after_tokens": 0}
    with stage({**settings, "index": index}) as (upstream, rig):
        yield Arms(rig, upstream, endpoint, model, **options)
