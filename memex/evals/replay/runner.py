"""Sending saved conversations through the engine, as their clients did, with a temporary archive."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from memex.config.loader import build_config
from memex.config.model_specs import resolve_spec
from memex.config.schema import DEFAULT_TENANT, Config
from memex.dialects import media, wire
from memex.engine.engine import Engine
from memex.engine.rendering import Rendered, render
from memex.engine.turn import Call
from memex.errors import BadInput
from memex.evals.replay import figures
from memex.evals.replay.baselines import BASELINES
from memex.evals.replay.compacting import Compactor
from memex.evals.replay.figures import Replay
from memex.evals.replay.grading import Grade, Grader
from memex.evals.replay.recording import Asked, Recording
from memex.policies.views import View
from memex.readers.conversation import Conversation
from memex.store.tree.matching import Match

DEFAULT_MODEL = "gpt-4o"
MEMEX, COMPACTION = "memex", "compaction"
Lane = tuple[str, int | None]
"""A policy's name and its window. A baseline follows Memex's lane of the same window, whose budget it takes."""

_MESSAGES_PER_ARCHIVE = 2000
"""How many messages share one temporary archive. Opening one is slow, and a single one would grow without end."""


class Replayer:
    """Replays one conversation. The model's replies are read from the file."""

    def __init__(self, engine: Engine, config: Config, conversation: Conversation) -> None:
        self._engine, self._config, self._conversation = engine, config, conversation
        fields = {"model": DEFAULT_MODEL, **conversation.fields}
        self._model, spec = str(fields["model"]), resolve_spec(str(fields["model"]), config.models)
        self._recording = Recording(conversation, spec.with_long_cache() if conversation.long_cache else spec)
        self._fields, self._session = {key: wire.dumps(value) for key, value in fields.items()}, ""
        self._user = secrets.token_hex(8)
        """An end user of its own keeps it apart from the other conversations in the archive."""
        self._graders: dict[Lane, Grader] = {}
        self._views: dict[Lane, View] = {}
        if conversation.unlogged_tokens:
            filler = media.filler(int(conversation.unlogged_tokens / spec.token_ratio))
            self._fields["system" if conversation.dialect == "messages" else "instructions"] = wire.dumps(filler)

    def run(self, lanes: Sequence[Lane] = (), on_step: Callable[[], None] = lambda: None) -> list[Replay]:
        """A replay for each lane, or for Memex as it is configured."""
        lanes, recording = lanes or [(MEMEX, self._config.defaults.window_tokens)], self._recording
        self._graders = {lane: Grader(recording) for lane in lanes if lane[0] != COMPACTION}
        clients = {lane: Compactor(recording, lane[1]) for lane in lanes if lane[0] == COMPACTION and lane[1]}
        steps: dict[Lane, list[Grade]] = {lane: [] for lane in lanes}
        ends = self._conversation.request_ends()
        # A branch goes on from a request that another conversation was billed for, and finds that one cached.
        earlier = [end for end in replace(self._conversation, inherited=0).request_ends() if end < ends[0]]
        for end in (*earlier[-1:], *ends):
            call, match = self._arrive(recording.raws[:end], self._conversation.time_at(end))
            asked = recording.ask(end, call.request)
            graded = self._grade(call, match, asked) | {lane: client.grade(asked) for lane, client in clients.items()}
            for lane, step in graded.items() if end >= ends[0] else ():
                steps[lane].append(step)
            on_step()
        equal = self._engine.archive.transcript(DEFAULT_TENANT, self._session).messages == list(call.request.messages)
        return [self._result(lane, steps[lane], equal) for lane in lanes]

    def view(self, number: int) -> Rendered:
        """The view of the request with this number, counted from 1."""
        ends = self._conversation.request_ends()
        if number > len(ends):
            raise BadInput(f"{self._conversation.name} has {len(ends)} requests, so there is no request {number}.")
        for end in ends[:number]:
            call, match = self._arrive(self._recording.raws[:end], self._conversation.time_at(end))
            rendered = self._view(call, match, self._config.defaults.window_tokens)
        return rendered

    def ask(self, question: str) -> Rendered:
        """The view for a question put after the whole conversation, on a branch of its own."""
        raws = [*self._recording.raws, wire.dumps({"role": "user", "content": question})]
        return self._view(*self._arrive(raws, None), self._config.defaults.window_tokens)

    def _grade(self, call: Call, match: Match, asked: Asked) -> dict[Lane, Grade]:
        planned = {window: self._view(call, match, window) for name, window in self._graders if name == MEMEX}
        steps = {}
        for lane, grader in self._graders.items():
            rendered = planned[lane[1]]
            if baseline := BASELINES.get(lane[0]):
                turn = rendered.turn
                view = self._views[lane] = baseline(match.history, turn.context.budget, self._views.get(lane))
                rendered = render(call, replace(turn, plan=replace(turn.plan, view=view)))
            paged = not rendered.turn.plan.view.untouched
            sent = call.dialect.parse(rendered.outbound().body) if paged else call.request
            steps[lane] = grader.grade(
                asked, sent, paged=paged, budget=f"over; {rendered.over}" if rendered.over else "ok"
            )
        return steps

    def _result(self, lane: Lane, steps: list[Grade], equal: bool) -> Replay:
        problems = sorted({problem for step in steps for problem in step.problems})
        name, prices, sums = self._conversation.name, self._recording.prices, figures.sums(steps, lane[1])
        return Replay(name, *lane, self._model, prices, sums, problems, equal, steps)

    def _arrive(self, raws: list[bytes], sent_at: float | None) -> tuple[Call, Match]:
        fields, config, dialect = dict(self._fields), self._config, self._recording.dialect
        if dialect.name == "messages" and self._conversation.messages[0]["role"] == "system":
            fields["system"], raws = wire.dumps(self._conversation.messages[0]["content"]), raws[1:]
        try:
            request = dialect.parse(wire.join_object({**fields, dialect.history_field: raws}))
            when, key, request = sent_at or time.time(), secrets.token_hex(12), replace(request, user=self._user)
            call = Call(key, when, config, DEFAULT_TENANT, config.defaults, dialect, request, self._recording.spec)
            match = self._engine.planner.match(call)
        except BadInput as error:
            raise BadInput(f"{self._conversation.name}: {error}") from None
        self._session = match.branch.id
        return call, match

    def _view(self, call: Call, match: Match, window: int | None) -> Rendered:
        policy = call.policy.model_copy(update={"window_tokens": window})
        turn = self._engine.planner.plan(call, match, policy, lane=f"window {window}")
        if self._config.index.encoder:
            turn.saved.result()
            self._engine.memory.index.observe(turn.pool, paged=not turn.plan.view.untouched)
            while self._engine.memory.index.status()["index_backlog"]:
                time.sleep(0.02)
        return render(call, turn)


@contextmanager
def _temporary(settings: Mapping[str, Any]) -> Iterator[Callable[[Conversation], Replayer]]:
    with TemporaryDirectory(prefix="memex-") as folder:
        config = build_config({**settings, "data_dir": Path(folder)})
        with closing(Engine(config)) as engine:
            if config.index.encoder:
                engine.memory.index.start()
            yield lambda conversation: Replayer(engine, config, conversation)


@contextmanager
def replayer(conversation: Conversation, settings: Mapping[str, Any]) -> Iterator[Replayer]:
    """Make a replayer. `settings` are in the configuration file's shape, without a data folder."""
    with _temporary(settings) as start:
        yield start(conversation)


def replay_all(
    conversations: Iterable[Conversation], settings: Mapping[str, Any], lanes: Sequence[Lane]
) -> Iterator[Replay]:
    """Replay each conversation in each lane, one at a time, so that memory does not grow with their number."""
    waiting = iter(conversations)
    conversation = next(waiting, None)
    while conversation:
        with _temporary(settings) as start:
            archived = 0
            while conversation and archived < _MESSAGES_PER_ARCHIVE:
                yield from start(conversation).run(lanes)
                archived += len(conversation.messages)
                conversation = next(waiting, None)
