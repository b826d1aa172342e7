"""LoCoMo, BEAM and LongMemEval, read from their publishers' formats, and labelled chats in a plain one."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from memex.dialects import decode, wire
from memex.errors import BadInput
from memex.readers.files import read_conversations

_LOCOMO_CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}
_BEAM_ANSWERS = ("answer", "ideal_answer", "ideal_response", "ideal_summary", "expected_compliance")
_RESULTS_CHARS, _LEAST_RESULTS = 400_000, 10
LEAST_LINES = 5
"""A result needs this many lines for a fact to be planted among them."""
_BEAM_MARK = re.compile(r"\s*->->[^\n]*\s*$")


@dataclass(frozen=True, slots=True)
class Utterance:
    """`said` is the turn as published; `lead` is the date and speaker that a chat message has no field for."""

    role: Literal["user", "assistant", "tool"]
    said: str
    lead: str = ""

    @property
    def text(self) -> str:
        return self.lead + self.said


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    category: str
    evidence: tuple[int, ...]
    """Indexes of the turns that answer it."""
    answer: str = ""
    asked: str = ""
    """The date on which it is asked, where the data gives one."""
    after: int | None = None
    """How many turns come before it, if not all."""


@dataclass(frozen=True, slots=True)
class Conversation:
    dataset: str
    name: str
    turns: tuple[Utterance, ...]
    questions: tuple[Question, ...]

    def messages(self) -> list[dict[str, Any]]:
        """As a Chat Completions history."""
        return [{"role": turn.role, "content": turn.text} for turn in self.turns]


def _locomo(sample: dict[str, Any]) -> Conversation:
    chat = sample["conversation"]
    turns: list[Utterance] = []
    places: dict[str, int] = {}
    for number in sorted(int(key[8:]) for key in chat if re.fullmatch(r"session_\d+", key)):
        date = f"[{chat[f'session_{number}_date_time']}] "
        for turn in chat[f"session_{number}"]:
            places[turn["dia_id"]] = len(turns)
            photo = f" [photo: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
            first = turn["speaker"] == chat["speaker_a"]
            turns.append(
                Utterance("user" if first else "assistant", turn["text"] + photo, f"{date}{turn['speaker']}: ")
            )
            date = ""
    questions = []
    for item in sample["qa"]:
        named = re.findall(r"D\d+:\d+", " ".join(item.get("evidence", ())))
        evidence = tuple(sorted({places[name] for name in named if name in places}))
        if evidence and item["category"] in _LOCOMO_CATEGORIES:
            category = _LOCOMO_CATEGORIES[item["category"]]
            questions.append(Question(item["question"], category, evidence, str(item.get("answer", ""))))
    return Conversation("LoCoMo", sample["sample_id"], tuple(turns), tuple(questions))


def _longmemeval(sample: dict[str, Any]) -> Conversation:
    turns: list[Utterance] = []
    evidence = []
    for date, session in zip(sample["haystack_dates"], sample["haystack_sessions"], strict=True):
        for at, turn in enumerate(session):
            if turn.get("has_answer"):
                evidence.append(len(turns))
            turns.append(Utterance(turn["role"], turn["content"], "" if at else f"[{date}] "))
    answer, asked = str(sample.get("answer", "")), sample.get("question_date", "")
    question = Question(sample["question"], sample["question_type"], tuple(evidence), answer, asked)
    return Conversation("LongMemEval", sample["question_id"], tuple(turns), (question,) if evidence else ())


def _leaves(value: Any) -> Iterator[Any]:
    """Messages or ids, however deeply BEAM nests them."""
    if isinstance(value, list) or (isinstance(value, dict) and "role" not in value):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _beam(folder: Path) -> Conversation:
    messages = [leaf for leaf in _leaves(_read(folder / "chat.json")) if isinstance(leaf, dict)]
    places = {message["id"]: at for at, message in enumerate(messages)}
    turns = tuple(
        Utterance(m["role"], _BEAM_MARK.sub("", m["content"]), f"[{m['time_anchor']}] " if m.get("time_anchor") else "")
        for m in messages
    )
    questions = []
    for category, items in _read(folder / "probing_questions.json").items():
        for item in items:
            if evidence := sorted({places[name] for name in _leaves(item.get("source_chat_ids")) if name in places}):
                answer = next((str(item[key]) for key in _BEAM_ANSWERS if key in item), "")
                questions.append(Question(item["question"], category, tuple(evidence), answer))
    size = folder.resolve().parent.name
    name = f"BEAM {size}" if re.fullmatch(r"\d+[KM]", size) else "BEAM"
    return Conversation(name, folder.resolve().name, turns, tuple(questions))


def _plain(sample: dict[str, Any], dataset: str, number: int) -> Conversation:
    turns = tuple(Utterance(message["role"], message["content"]) for message in sample["messages"])
    questions = tuple(
        Question(
            one["text"], one.get("kind", "other"), tuple(one["evidence"]), one.get("answer", ""), "", one.get("after")
        )
        for one in sample["questions"]
        if one["evidence"]
    )
    if not all(isinstance(turn.said, str) for turn in turns):
        raise ValueError("each message's 'content' must be a text")
    if any(one.after is not None and not 0 < one.after <= len(turns) for one in questions):
        raise ValueError("a question's 'after' must be between 1 and the number of messages")
    if any(not 0 <= at < (one.after or len(turns)) for one in questions for at in one.evidence):
        raise ValueError("some evidence names no message before its question")
    return Conversation(dataset, str(number), turns, questions)


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {path}: {error}") from error


def _conversations(file: Path) -> Iterator[Conversation]:
    if file.name == "chat.json" and file.with_name("probing_questions.json").exists():
        yield _beam(file.parent)
    elif isinstance(samples := _read(file), list):
        for number, sample in enumerate(samples, 1):
            if isinstance(sample, dict) and "haystack_sessions" in sample:
                yield _longmemeval(sample)
            elif isinstance(sample, dict) and "qa" in sample and "conversation" in sample:
                yield _locomo(sample)
            elif isinstance(sample, dict) and "messages" in sample and "questions" in sample:
                yield _plain(sample, file.stem, number)


def load(path: Path) -> list[Conversation]:
    """Every conversation with labelled questions in a file, or anywhere under a folder."""
    found: list[Conversation] = []
    # LongMemEval was first published without a file extension.
    files = sorted({*path.rglob("*.json"), *path.rglob("longmemeval_[sm]")}) if path.is_dir() else [path]
    for file in files:
        try:
            found += [conversation for conversation in _conversations(file) if conversation.questions]
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise BadInput(f"{file} is not in its publisher's format: {error!r}") from error
    if not found:
        raise BadInput(f"no LoCoMo, LongMemEval, BEAM or other labelled data at {path}")
    return found


def agent_logs(path: Path) -> Iterator[Conversation]:
    """An agent's logs as conversations without questions: what each side said, and what the tools returned."""
    for log in read_conversations(path):
        turns = []
        for message in (decode(log.dialect, wire.dumps(one)) for one in log.messages):
            turns += [Utterance("tool", result.text) for result in message.results if result.text]
            if message.text and message.role != "system":
                turns.append(Utterance("assistant" if message.role == "assistant" else "user", message.text))
        yield Conversation("agent logs", log.name, tuple(turns), ())


def tool_results(path: Path) -> list[str]:
    """The first results of tools in an agent's logs, each once, up to about 100,000 tokens."""
    found, room = dict[str, None](), _RESULTS_CHARS
    for text in (turn.said for log in agent_logs(path) for turn in log.turns if turn.role == "tool"):
        if text not in found and len(text) < _RESULTS_CHARS // 12:
            found[text] = None
            if (room := room - len(text)) < 0:
                break
    if sum(text.count("\n") >= LEAST_LINES for text in found) < _LEAST_RESULTS:
        raise BadInput(
            f"{path} has too little tool output to plant facts in: it takes {_LEAST_RESULTS} results of several lines."
        )
    return list(found)
