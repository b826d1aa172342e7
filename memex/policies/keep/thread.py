"""The pages that hold the thread of a conversation, in order of worth."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Literal

from memex.config.keep import KeepPolicy
from memex.policies import code
from memex.policies.keep.steps import Action, Step, steps, text_results
from memex.policies.pages import Page
from memex.policies.text.chunker import is_output
from memex.policies.text.cues import is_acknowledgement, states_rule
from memex.policies.views import History

Kind = Literal["task", "state", "plan", "instructions", "words"]

_INSTRUCTION_TOOLS = ("*skill*", "fetch_instructions", "fetch_rules")
_INSTRUCTION_FILES = ("agents.md", "claude.md", "gemini.md", "skill.md", "conventions.md", "*-instructions.md", "*.mdc")
_PLAN_TOOLS = ("*todo*write*", "*write*todo*", "update*todo*", "update_plan", "exit*plan*mode", "plan_mode_respond")
_ANSWER_TOOLS = ("ask*question*", "ask_user*", "question", "request_user_input", "attempt_completion")
_READ_PAGES = 2000
_OPENING_PAGES = 64
_OPENING_CHARS = 48
_SLIGHT_CHARS = 16
_OPEN_CALLS = 8
_CORRECTIONS = 8
"""So many of the things that the user has said since the current task are promised with it."""
_ASIDE = re.compile(r"</([a-z]{2,20}[-_][\w-]{2,30})>\s*$")
_ASIDE_CHARS = 2000
_DIGITS = re.compile(r"\d+")
_NAME = re.compile(r"[\w:-]{3,64}")


@dataclass(frozen=True, slots=True)
class Claim:
    """A page that should stay, by its index."""

    index: int
    kind: Kind
    firm: bool = True
    """Whether it is promised. The others share what room the user's words have."""
    results: dict[str, str] | None = None
    """For a step: what must stay of its results, by call id. None where only the user's words beside them must."""


@dataclass(frozen=True, slots=True)
class Thread:
    claims: list[Claim]
    outputs: set[int]
    """The positions of user messages that a program wrote."""
    steps: list[Step]
    """The newest ones."""
    newest: int | None
    """The index of the newest page that the user typed."""
    task: str
    """The current task and what the user has said since."""
    ties: dict[int, set[int]] = field(default_factory=dict)
    """For a page, the others without which it is not valid."""


def read(history: History, pinned: Sequence[int], policy: KeepPolicy) -> Thread:
    """Only the newest pages are read, with the opening ones and those that the last epoch `pinned`."""
    pages = history.pages
    start = max(0, len(pages) - _READ_PAGES)
    older = [index for index in range(start) if pages[index].memo(_speaks)]
    looked = sorted({*older[:_OPENING_PAGES], *older[-_READ_PAGES:], *(history.page_at(at) for at in pinned)})
    indexes = [*(index for index in looked if index < start), *range(start, len(pages))]
    outputs = text_results(pages[max(0, min(older[-_READ_PAGES:], default=start) - 1) :])
    recent = steps([pages[index] for index in indexes], outputs)
    answered = {step.end - 1 for step in recent if any(_answers(action, policy) for action in step.actions)}
    spoken = [
        index
        for index in indexes
        if not (_asks_for_summary(history, index) or history.is_absent(pages[index].position))
    ]
    typed = [i for i in spoken if pages[i].role == "user" and pages[i].position not in outputs - answered]
    task = _current_task(history, typed)
    ties, unanswered = _ties(pages, indexes)
    held = list(_held_steps(history, recent, outputs, policy))
    lasting = [i for i in (*older, *range(start, len(pages))) if any(e.message.lasting for e in pages[i].entries)]
    runs = (*_run(pages, typed, 0), *_run(pages, typed, history.page_index(history.floor)))
    claims = [
        *(Claim(index, "task") for index in (*task[:1], *typed[:1])),
        *(Claim(index, "state", results={}) for index in (*lasting, *unanswered[-_OPEN_CALLS:])),
        *(claim for claim in held if claim.firm),
        *(Claim(index, "words") for index in (*reversed(task[-_CORRECTIONS:]), *runs)),
    ]
    remarks = _remarks(history, spoken, set(typed), [claim for claim in held if not claim.firm])
    since = [
        c for c in remarks if c.kind == "words" and c.index > min(task, default=0) and _is_aside(pages[c.index], c)
    ]
    claims += (replace(claim, firm=True) if claim in since[:_CORRECTIONS] else claim for claim in remarks)
    # What the client has carried over its own compaction is not kept twice. But a view opens with the first task.
    carried = {pages[index].text for index in typed if pages[index].position >= history.floor}
    twice = {index for index in typed[1:] if pages[index].position < history.floor and pages[index].text in carried}
    claims = sorted((claim for claim in claims if claim.index not in twice), key=lambda claim: not claim.firm)
    words = "\n".join(pages[index].text for index in (*task[:1], *task[1:][-3:]))
    return Thread(claims, outputs - answered, recent, typed[-1] if typed else None, words, ties)


def is_slight(text: str) -> bool:
    """Whether a message means little without the reply that it answers."""
    return len(text.strip().encode(errors="replace")) <= _SLIGHT_CHARS or is_acknowledgement(text)


def named(name: str, *patterns: str) -> bool:
    """Whether a tool or a file has one of these names, in any case and under any server's prefix."""
    return any(fnmatchcase(name.lower().rpartition("__")[2], pattern.lower()) for pattern in patterns)


def _speaks(page: Page) -> bool:
    return any(m.from_user or m.role == "system" or m.lasting for m in page.messages)


def _asks_for_summary(history: History, index: int) -> bool:
    """A client's own request for a summary is the last thing before its compaction, and has no reply in the history."""
    pages = history.pages
    return index > 0 and pages[index].end == history.floor and pages[index + 1].role in ("user", "system")


def _current_task(history: History, typed: Sequence[int]) -> list[int]:
    """The newest message that opens a turn and says something, and those after it."""
    pages = history.pages
    for at in range(len(typed) - 1, max(-1, len(typed) - _OPENING_PAGES), -1):
        page = pages[typed[at]]
        if not _is_mid_run(pages, typed[at]) and not page.memo(_is_slight) and not _is_tagged(page.text):
            return list(typed[at:])
    return list(typed[-1:])


def _is_mid_run(pages: Sequence[Page], index: int) -> bool:
    """Whether it came with a step's results or right behind them."""
    return any(page.role == "tool" for page in pages[max(0, index - 1) : index + 1])


def _is_slight(page: Page) -> bool:
    return is_slight(page.text)


def _is_tagged(text: str) -> bool:
    return text[:1] == "<" and text.rstrip()[-1:] == ">"


def _is_aside(page: Page, claim: Claim) -> bool:
    """Whether the user's words came with a step's results, and are no notice of the client's."""
    said = [m.text for m in page.messages if m.from_user and m.text]
    return page.role == "tool" and (bool(claim.results) or not all(map(_is_tagged, said)))


def _run(pages: Sequence[Page], typed: Sequence[int], start: int) -> Iterator[int]:
    """Agents send their context as user messages ahead of the task, and a compaction's summary after it."""
    end = start
    while end < min(len(pages), start + _OPENING_PAGES) and pages[end].role in ("user", "system"):
        end += 1
    return (index for index in reversed(typed) if start <= index < end)


def _remarks(history: History, indexes: Sequence[int], typed: set[int], asides: Sequence[Claim]) -> list[Claim]:
    """All else that the user or the client said. Of texts that repeat only the newest counts.

    Of a client's notices that merely open alike, the newest of each kind comes before the second newest of any.
    """
    pages, by_index = history.pages, {claim.index: claim for claim in asides}
    seen, openings, ranked = set[str](), Counter[str](), []
    for index in reversed(indexes):
        page, aside = pages[index], by_index.get(index)
        if page.role == "user" and index not in typed:
            continue
        said = [m for m in page.messages if m.text and (m.from_user or m.role == "system")]
        text = "\n".join(m.text for m in said) or "\n".join((aside.results or {}).values() if aside else ())
        state = any(m.role == "system" for m in said)
        key = _DIGITS.sub("0", text) if state else text
        if not text or key in seen:
            continue
        seen.add(key)
        notice = state or not said or _is_tagged(text)
        rank = openings[opening := _DIGITS.sub("0", text[:_OPENING_CHARS])] if notice else 0
        openings.update([opening] if notice else [])
        urgent = not notice and (_is_mid_run(pages, index) or page.memo(_states_rule))
        results = (aside.results if aside else {}) if state or aside else None
        claim = Claim(index, "state" if state else "words", state and not rank, results)
        ranked.append(((rank, not said, not urgent), claim))
    return [claim for _, claim in sorted(ranked, key=lambda pair: pair[0])]


def _states_rule(page: Page) -> bool:
    return states_rule(page.text)


def _held_steps(history: History, recent: Sequence[Step], outputs: set[int], policy: KeepPolicy) -> Iterator[Claim]:
    """The steps whose call or result is a plan, a set of instructions or an answer of the user. Newest first."""
    plans, loads, asides = set[str](), dict[object, tuple[int, Step, Action]](), Counter[str]()
    found: list[Claim] = []
    for step in reversed(recent):
        index = history.page_at(step.end - 1)
        beside = "\n".join(m.text for m in history.pages[index].messages if m.role == "tool")
        for action in step.actions if not step.by_user else ():
            call = action.call
            if _plans(action, policy):
                if call.name not in plans and not action.failed:
                    plans.add(call.name)
                    found.append(Claim(history.page_at(step.position), "plan", results={}))
            elif _instructs(action, beside, policy):
                # A second load may answer only that nothing has changed.
                size, key = len(action.result) + len(beside), action.subject or (call.name, _first_argument(action))
                if key not in loads or size > 2 * loads[key][0]:
                    loads[key] = size, step, action
            elif _answers(action, policy) and step.end - 1 not in outputs:
                found.append(Claim(index, "words", False, {call.id: action.result}))
            elif step.end - 1 not in outputs and (aside := _aside(action.result)):
                asides[aside] += 1
                found.append(Claim(index, "words", False, {call.id: aside}))
    # What a client adds to many results is not the user's.
    yield from (claim for claim in found if all(asides[text] < 2 for text in (claim.results or {}).values()))
    for _, step, action in loads.values():
        yield Claim(history.page_at(step.end - 1), "instructions", results={action.call.id: action.result})


def _first_argument(action: Action) -> str:
    return next(iter(action.given), "")


def _plans(action: Action, policy: KeepPolicy) -> bool:
    """By the tool's name, or by a list of items that each have a status."""
    statuses = sum(key == "status" for key, _ in code.arguments(action.call.arguments))
    return statuses > 1 or named(action.call.name, *_PLAN_TOOLS, *policy.plan_tools)


def _answers(action: Action, policy: KeepPolicy) -> bool:
    return named(action.call.name, *_ANSWER_TOOLS, *policy.answer_tools)


def _instructs(action: Action, beside: str, policy: KeepPolicy) -> bool:
    """By the name of the tool or the file, or by a call that gives one name and gets a document with that title."""
    if action.changes or not (action.result or beside):
        return False
    if named(action.call.name, *_INSTRUCTION_TOOLS, *policy.instruction_tools):
        return True
    if action.subject:
        return not action.failed and named(
            code.base_name(action.subject), *_INSTRUCTION_FILES, *policy.instruction_files
        )
    name, text = _first_argument(action), action.result
    titled = text.startswith(("# ", "---\n")) and name.lower().replace("-", " ") in text[:120].lower().replace("-", " ")
    return titled and len(action.given) == 1 and bool(_NAME.fullmatch(name))


def _aside(result: str) -> str:
    """A tagged block of prose at the end of a result, which is where some clients put what the user says meanwhile."""
    end = result[-_ASIDE_CHARS:]
    if (tag := _ASIDE.search(end, max(0, len(end) - 64))) and (start := end.rfind(f"\n<{tag[1]}>")) >= 0:
        return "" if is_output(end[start + len(tag[1]) + 3 : tag.start()].strip()) else end[start + 1 :]
    return ""


def _ties(pages: Sequence[Page], indexes: Sequence[int]) -> tuple[dict[int, set[int]], list[int]]:
    """Pages that share a call which one of them alone does not close, and pages with a call that is still open."""
    holders = defaultdict[str, list[int]](list)
    for index in indexes:
        for key in pages[index].memo(_loose_ends):
            holders[key].append(index)
    ties = defaultdict[int, set[int]](set)
    for group in holders.values():
        for index in group if len(group) > 1 else ():
            ties[index].update(group)
    alone = [(key, group[0]) for key, group in holders.items() if len(group) == 1]
    return dict(ties), [i for key, i in alone if any(call.id == key for m in pages[i].messages for call in m.calls)]


def _loose_ends(page: Page) -> set[str]:
    calls = {call.id for message in page.messages for call in message.calls}
    results = {result.call_id for message in page.messages for result in message.results}
    return (calls ^ results).union(*(message.ties for message in page.messages)) - {""}
