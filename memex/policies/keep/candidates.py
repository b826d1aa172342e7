"""Finds the pages that could stay in a view as messages, each with the reason for it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from memex.config.keep import KeepPolicy
from memex.policies import code, tuning
from memex.policies.keep import instructions
from memex.policies.keep.instructions import Loaded
from memex.policies.pages import Page
from memex.policies.text.chunker import is_output
from memex.policies.text.cues import spoken, states_rule
from memex.policies.transcript import conventions
from memex.policies.transcript.outcomes import NOT_DONE, Outcome
from memex.policies.transcript.steps import Action, Step
from memex.policies.transcript.turns import Transcript, is_mid_run, is_notice, is_slight
from memex.policies.validity import Constraints

_ASIDE = re.compile(r"</([a-z]{2,20}[-_][\w-]{2,30})>\s*$")
_DIGITS = re.compile(r"\d+")
_REFERENCE = re.compile(r"https?://[^\s)>\"']+|\b[A-Za-z]*-?\d+\b")


class Why(StrEnum):
    """Why a message stays ahead of the tail. The values are stored with each view."""

    TASK = "task"
    WORDS = "words"
    """The user said it."""
    ANSWERED = "answered"
    """It is a reply that the user answered."""
    ANSWER = "answer"
    """It is the agent's final answer to an earlier task."""
    INSTRUCTIONS = "instructions"
    PLAN = "plan"
    SOURCE = "source"
    """It holds the ticket, specification or review that a task is about."""
    DOCUMENT = "document"
    STATE = "state"
    """It is a later system message, or a call that is still open."""
    NEEDED = "needed"
    """Another message that stays is not valid or makes no sense without it."""


@dataclass(frozen=True, slots=True)
class Candidate:
    """A page that should stay, by its index."""

    index: int
    why: Why
    must: bool = True
    """Whether every view must hold it. Other candidates stay only as far as their share of the room goes."""
    results: Mapping[str, str] | None = None
    """If a step stays with its calls, the text to keep of each result, by call id. Other results become receipts."""
    beside: str | None = None
    """The current version of a document that came beside its results, if the agent has edited it since."""
    stub: bool = False
    """Whether its two ends are enough, as for a log that was pasted many turns ago."""


def find(transcript: Transcript, constraints: Constraints, policy: KeepPolicy) -> list[Candidate]:
    """List the candidates, those that must stay first, and otherwise in order of worth within each reason."""
    history, typed, task = transcript.history, transcript.typed, transcript.task
    pages = history.pages
    runs = (*_opening_run(pages, typed, 0), *_opening_run(pages, typed, history.page_index(history.floor)))
    found = [
        *(Candidate(index, Why.TASK) for index in (*task[:1], *typed[:1])),
        *(Candidate(index, Why.STATE, results={}) for index in sorted(constraints.required)),
        *_plans(transcript, policy),
        *_documents_in_force(transcript, policy),
        *(Candidate(index, Why.WORDS) for index in (*reversed(task[-tuning.CORRECTIONS :]), *runs)),
        *_remarks(transcript, policy),
        *_replies(transcript),
        *_attachments(transcript),
    ]
    # What the client has carried over its own compaction is not kept twice. But a view opens with the first task.
    carried = {pages[index].text for index in typed if pages[index].position >= history.floor} if history.floor else ()
    twice = {index for index in typed[1:] if pages[index].position < history.floor and pages[index].text in carried}
    return sorted((one for one in found if one.index not in twice), key=lambda one: not one.must)


def words_in(action: Action, policy: KeepPolicy) -> str:
    """What the user says in a result: an answer, the reason for a refusal, or a remark put at its end."""
    if action.outcome is Outcome.REFUSED:
        return "" if conventions.said("bare_refusal", action.result) else action.result
    if action.uses("answer", policy.answer_tools):
        return action.result
    end = action.result[-tuning.ASIDE_CHARS :]
    if (tag := _ASIDE.search(end, max(0, len(end) - tuning.OPENING_CHARS))) and (at := end.rfind(f"\n<{tag[1]}>")) >= 0:
        return "" if is_output(end[at + len(tag[1]) + 3 : tag.start()].strip()) else end[at + 1 :]
    return ""


def _opening_run(pages: Sequence[Page], typed: Sequence[int], start: int) -> Iterator[int]:
    """The indexes of the user messages that stand together from `start` on.

    Agents send their context in such a run ahead of the task, and a compaction's summary after it.
    """
    end = start
    while end < min(len(pages), start + tuning.OPENING_PAGES) and pages[end].role in ("user", "system"):
        end += 1
    return (index for index in reversed(typed) if start <= index < end)


def _actions(transcript: Transcript) -> Iterator[tuple[Step, Action]]:
    """Every action of the transcript with its step, newest first."""
    return ((step, action) for step in reversed(transcript.steps) for action in reversed(step.actions))


def _plans(transcript: Transcript, policy: KeepPolicy) -> Iterator[Candidate]:
    """Find the newest call of each tool that states a whole plan.

    A newer proposal that is not known to have been approved stays beside the approved one.
    """
    settled, open_proposals = set[str](), set[str]()
    for step, action in _actions(transcript):
        name, proposes = action.call.name, action.uses("proposal")
        statuses = sum(key == "status" for key, _ in code.arguments(action.call.arguments))
        if name in settled or action.outcome in NOT_DONE or action.changes:
            continue
        if proposes or statuses > 1 or action.uses("plan", policy.plan_tools):
            unsure = proposes and action.outcome is not Outcome.SUCCEEDED
            if not (unsure and name in open_proposals):
                results = {action.call.id: action.result} if proposes else {}
                yield Candidate(transcript.history.page_at(step.position), Why.PLAN, results=results)
            (open_proposals if unsure else settled).add(name)


def _documents_in_force(transcript: Transcript, policy: KeepPolicy) -> Iterator[Candidate]:
    """Find the instructions and the sources of tasks, with their later edits applied."""
    history, sources = transcript.history, dict(_sources(transcript))
    rules = instructions.loaded(transcript.steps, policy)
    documents, edits = instructions.updated([*rules, *sources], transcript.steps, transcript.folder, policy)
    reasons = [*((Why.INSTRUCTIONS, True) for _ in rules), *((Why.SOURCE, must) for must in sources.values())]
    for one, (why, must) in zip(documents, reasons, strict=True):
        result = one.action.result if one.is_beside else one.shown
        beside = one.shown if one.is_beside and one.edited_at else None
        yield Candidate(history.page_at(one.step.end - 1), why, must, {one.action.call.id: result}, beside)
    for step in reversed(edits[-tuning.CORRECTIONS :]):
        index = history.page_at(step.position)
        yield Candidate(index, Why.INSTRUCTIONS, history.pages[index].tokens <= tuning.PASTE_TOKENS, {})
    # A client with no tools sends its conventions as a user's message.
    pasted = {path: index for index in transcript.typed for path in history.pages[index].memo(_pasted_files)}
    kept = {index for path, index in pasted.items() if instructions.is_instruction_file(path, policy)}
    yield from (Candidate(index, Why.INSTRUCTIONS) for index in sorted(kept))


def _pasted_files(page: Page) -> list[str]:
    return [path for path, _, _ in code.sections(page.text)]


def _sources(transcript: Transcript) -> Iterator[tuple[Loaded, bool]]:
    """Find the documents that the agent fetched right after the user named them, such as a ticket.

    They come newest first, each with whether it belongs to the current task.
    """
    pages, seen = transcript.history.pages, set[tuple[str, str]]()
    acting = [step for step in transcript.steps if step.actions]
    turns = [index for index in transcript.typed if not pages[index].memo(is_slight)][-tuning.SOURCE_TURNS :]
    for index, end in reversed(list(zip(turns, [*turns[1:], len(pages)], strict=False))):
        start, stop = pages[index].position, pages[end - 1].end
        asked = spoken(pages[index].text)[: tuning.NAMED_CHARS]
        for step in [step for step in acting if start < step.position < stop][: tuning.SOURCE_STEPS]:
            for action in (action for action in step.actions if _is_source(action, asked)):
                if (key := (action.call.name, action.path or action.call.arguments)) not in seen:
                    seen.add(key)
                    yield Loaded(step, action, action.result), start >= transcript.task_position


def _is_source(action: Action, asked: str) -> bool:
    if action.changes or action.outcome in NOT_DONE or len(action.output) < tuning.SOURCE_CHARS:
        return False
    if action.path:
        return action.reads and conventions.is_file(action.path, "document") and code.base_name(action.path) in asked
    if action.command:
        return bool(conventions.said("source_command", action.command))
    # Any tool will do that is given no more than the number or the address which the user named.
    given = [str(value).lstrip("#").lower() for value in action.given.values()]
    named = {found.lower() for found in _REFERENCE.findall(asked)}
    return action.uses("source") or (not action.uses("report") and not named.isdisjoint(given[:3]) and len(given) <= 3)


def _said_in_results(transcript: Transcript, policy: KeepPolicy) -> dict[int, dict[str, str]]:
    """The user's words inside tool results, by page index and call id.

    A remark that recurs in several results was added by the client, and is left out.
    """
    found = [
        (step, action, words)
        for step, action in _actions(transcript)
        if action.call.id and (words := words_in(action, policy))
    ]
    counts, said = Counter(words for _, _, words in found), dict[int, dict[str, str]]()
    for step, action, words in found:
        if counts[words] < 2 or words == action.result:
            said.setdefault(transcript.history.page_at(step.end - 1), {})[action.call.id] = words
    return said


def _remarks(transcript: Transcript, policy: KeepPolicy) -> list[Candidate]:
    """Find everything else that the user or the client said, the most important first.

    Of a text that the client repeats, only the newest copy counts. Notices that open alike are of one kind, and the
    newest of each kind ranks above the second newest of any.
    """
    pages, typed, said = transcript.history.pages, set(transcript.typed), _said_in_results(transcript, policy)
    seen, openings, ranked = set[str](), Counter[str](), []
    for index in (i for i in reversed(transcript.read) if pages[i].role != "user" or i in typed):
        page, results = pages[index], said.get(index)
        texts = [m.text for m in page.messages if m.text and (m.from_user or m.role == "system")]
        text, state = "\n".join(texts or (results or {}).values()), any(m.role == "system" for m in page.messages)
        notice = state or is_notice(text.strip())
        key = _DIGITS.sub("0", text) if state else text
        if not text or (key in seen and (notice or page.role != "user")):
            continue
        seen.add(key)
        rank = openings[opening := _DIGITS.sub("0", text[: tuning.OPENING_CHARS])] if notice else 0
        openings.update([opening] if notice else [])
        urgent = not notice and (is_mid_run(pages, index) or page.memo(_states_rule))
        one = (
            Candidate(index, Why.STATE, not rank, results or {})
            if state
            else Candidate(index, Why.WORDS, False, results)
        )
        ranked.append(((rank, not urgent), one, bool(results) or not notice))
    ranked.sort(key=lambda item: item[0])
    start = min(transcript.task, default=0)
    promised = [one.index for _, one, own in ranked if own and one.index > start][: tuning.CORRECTIONS]
    found = (replace(one, must=True) if one.index in promised else one for _, one, _ in ranked)
    old = transcript.history.page_index(transcript.recent_position) if transcript.has_actions else 0
    return [replace(one, stub=one.index < old and pages[one.index].memo(_is_bulk)) for one in found]


def _is_bulk(page: Page) -> bool:
    return page.role == "user" and (is_notice(page.text.strip()) or is_output(page.text))


def _states_rule(page: Page) -> bool:
    return states_rule(page.text)


def _replies(transcript: Transcript) -> Iterator[Candidate]:
    """Find the replies that the user answered. A reply that got a mere "yes" is taken for an accepted plan."""
    pages, answered = transcript.history.pages, transcript.answered
    newest = sorted(answered, reverse=True)
    accepted = [i for i in newest if pages[i].memo(is_slight)]
    current = [i for i in accepted if i in transcript.task]
    # Among a run of "go on", the longest reply is the plan.
    for index in {*current[:1], *sorted(current, key=lambda i: pages[answered[i]].tokens)[-1:]}:
        yield Candidate(answered[index], Why.ANSWERED)
    for index in (*accepted[:1], *newest[: tuning.ANSWERED_TURNS]) if transcript.has_actions else accepted[:1]:
        yield Candidate(answered[index], Why.ANSWERED, must=False)
    yield from (Candidate(answered[index], Why.ANSWER, must=False) for index in newest if transcript.has_actions)


def _attachments(transcript: Transcript) -> Iterator[Candidate]:
    """Find the attached or pasted documents that the conversation is still about, newest first."""
    pages, newer = transcript.history.pages, False
    for age, index in enumerate(reversed(transcript.typed[-tuning.SUBJECT_TURNS :])):
        attached = any(
            item.kind == "file" or not transcript.has_actions for m in pages[index].messages for item in m.media
        )
        if attached or (pages[index].tokens > tuning.PASTE_TOKENS and not transcript.has_actions):
            if not newer or age <= tuning.SUPERSEDED_TURNS:
                yield Candidate(index, Why.DOCUMENT, must=False)
            newer = True
