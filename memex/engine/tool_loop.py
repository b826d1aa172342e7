"""Runs the model's calls to the memory tools within one reply, and keeps their results inside the window."""

import logging
from dataclasses import replace
from itertools import takewhile

from memex.dialects import documents, gaps, media, wire
from memex.dialects.base import Answer, Round
from memex.engine.rendering import Rendered
from memex.policies import tokens
from memex.policies.budget import NEXT_ROUND_TOKENS, RESULT_FRAME_TOKENS, result_budgets
from memex.policies.messages import Media, ToolCall
from memex.policies.recall.tools import ToolOutput
from memex.policies.views import Splice
from memex.search import Memory

logger = logging.getLogger(__name__)

_LAST_LOOKUP = "\nThe archive takes no more lookups in this reply. Go on with what you have."


class ToolLoop:
    """Answers the model's calls to the memory tools, and collects those rounds. Nothing is evicted while it runs."""

    def __init__(self, rendered: Rendered, memory: Memory) -> None:
        self.rendered, self._memory = rendered, memory
        self.names = rendered.turn.plan.view.epoch.tool_names
        self.messages: list[bytes] = []
        self.tokens = 0
        self.rounds = 0
        self.found: list[str] = []
        self.opened: list[str] = []
        """The ids of the pages that the open tool returned. `found` has those that the search tool returned."""
        self.failed = False
        self.spent = False
        """Whether the rounds or the room have run out, so that the model must answer next."""

    @property
    def _room(self) -> int:
        return self.rendered.turn.context.budget.limit - self.rendered.tokens - self.tokens

    def answer(self, said: Round) -> None:
        """Run one round's calls to the memory tools, and append the round and its results. This blocks."""
        self._add(said.messages)
        turn, last = self.rendered.turn, self.rounds + 1 >= self.rendered.call.policy.max_tool_rounds
        in_view = frozenset(page.id for page in turn.plan.view.whole_pages(turn.match.history))
        outputs = [
            self._run(call, share, in_view) if share else ToolOutput("No room. Answer now.")
            for call, share in zip(
                said.hidden, result_budgets(self._room, len(said.hidden), last_round=last), strict=True
            )
        ]
        room = self._room - sum(tokens.count(output.text) + RESULT_FRAME_TOKENS for output in outputs)
        answers, dialect = [], self.rendered.call.dialect
        for call, output in zip(said.hidden, outputs, strict=True):
            # Some dialects need an extra message for media, and no message may stand between our results and the
            # results of the client's own tool calls.
            can_attach = dialect.results_hold_media or not said.client_calls
            answer, size = self._with_media(call, output, room if can_attach else 0)
            answers.append(answer)
            room -= size
        self.rounds += 1
        self.spent = last or room < NEXT_ROUND_TOKENS
        if self.spent and not said.client_calls and self.rendered.call.spec.cache_breakpoints:
            answers[-1] = replace(answers[-1], text=answers[-1].text + _LAST_LOOKUP)
        self._add(dialect.results(answers))
        if not said.client_calls:
            self._add(self._reminders())

    def splice(self, last: Round) -> Splice | None:
        """The hidden rounds and the reply, which later views hold in place of the client's copy of the reply.

        Returns None if the model did not use the memory tools.
        """
        if not self.rounds:
            return None
        if not last.hidden:
            self._add(last.messages)
        # Drop trailing system messages, which are not allowed right before the client's next message.
        unanswered = len(list(takewhile(gaps.is_system, reversed(self.messages))))
        return Splice(0, tuple(self.messages[: len(self.messages) - unanswered]), self.tokens)

    def _reminders(self) -> tuple[bytes, ...]:
        """The client's system messages that apply to this turn only. Our tool results end them, so we repeat them."""
        closing = list(takewhile(gaps.is_system, reversed(self.rendered.messages)))
        return tuple(raw for raw in reversed(closing) if gaps.ends_with_turn(wire.loads(raw)))

    def _add(self, messages: tuple[bytes, ...]) -> None:
        call = self.rendered.call
        self.messages += messages
        self.tokens += sum(tokens.measure(call.dialect.read(raw), call.spec) for raw in messages)

    def _run(self, call: ToolCall, budget_tokens: int, in_view: frozenset[str]) -> ToolOutput:
        searches, pool = call.name == self.names[0], self.rendered.turn.pool
        try:
            output = self._memory.run_tool(
                pool, "search" if searches else "open", call.arguments, budget_tokens, in_view
            )
        except Exception:  # Tell the model about the failure, and let the client's request go on.
            logger.exception("a memory tool failed", extra={"request": self.rendered.call.id})
            self.failed = True
            return ToolOutput("The archive cannot be read at the moment. Answer without it.")
        (self.found if searches else self.opened).extend(output.page_ids)
        return output

    def _with_media(self, call: ToolCall, output: ToolOutput, room_tokens: int) -> tuple[Answer, int]:
        """Build a tool's answer with those of its documents and images that fit whole. Also returns their tokens."""
        answer, used = Answer(call, output.text), 0
        held = [wire.loads(message.raw) for message in output.with_media]
        for part in documents.attachments(held):
            if used + (size := self._size(documents.document(part))) > room_tokens:
                answer = replace(answer, text=f"{answer.text}\nA document of about {size} tokens did not fit.")
            else:
                answer, used = replace(answer, documents=(*answer.documents, part)), used + size
        for url in media.image_urls(held):
            if used + (size := self._size(media.image(url))) > room_tokens:
                return replace(answer, text=f"{answer.text}\nAn image did not fit."), used
            answer, used = replace(answer, images=(*answer.images, url)), used + size
        return answer, used

    def _size(self, item: Media) -> int:
        """An attachment's cost in tokens. If it takes a larger share of the byte limit, it is charged that share."""
        call, budget = self.rendered.call, self.rendered.turn.context.budget
        most_bytes = call.model_limits.body_bytes(call.spec)
        by_bytes = item.size_bytes * 4 // 3 * budget.limit // most_bytes if most_bytes else 0
        return max(tokens.count_media(item, budget.spec), by_bytes) + RESULT_FRAME_TOKENS
