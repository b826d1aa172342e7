"""Paging in on touch: when a new step names a file or a symbol whose text has left, that text goes behind the step."""

from collections.abc import Sequence
from dataclasses import dataclass

from memex.policies import code, tuning
from memex.policies.budget import Budget
from memex.policies.keep import working_set
from memex.policies.keep.pieces import Shown, defines_any
from memex.policies.keep.score import Focus
from memex.policies.materializer import view_texts
from memex.policies.transcript import files
from memex.policies.transcript.files import File, Folder
from memex.policies.transcript.steps import Step, may_act, recent_pages, steps, text_results
from memex.policies.views import History, View


@dataclass(frozen=True, slots=True)
class Touch:
    position: int
    """The message that takes it."""
    text: str
    cramped: bool = False
    """Whether the step asked for text that the client withheld, and an eviction would make more room for it."""


def find(history: History, view: View, budget: Budget, sent: int, room_tokens: int, spare_tokens: int) -> Touch | None:
    """The first `sent` messages have gone upstream in this epoch, so nothing can be added to them.

    The account can pay for `spare_tokens`. Text that the agent has asked for is due to it whatever that costs.
    """
    newest = history.entries[max(sent, view.epoch.cut, len(history.entries) - tuning.TRAILING_PAGES) :]
    if not (budget.touch_tokens and newest and may_act(history.pages[-tuning.OPENING_PAGES :])):
        return None
    pages = recent_pages(history.pages)
    known = steps(pages, text_results(pages))
    folder = files.after(known)
    # Notices may trail a step's results.
    while len(known) > 1 and not (known[-1].by_agent or known[-1].names) and known[-2].end > newest[0].position:
        known = known[:-1]
    ours = [entry for entry in newest if known and known[-1].position <= entry.position < known[-1].end]
    carrier = next((e for e in reversed(ours) if e.message.role == "user" or e.message.takes_more), None)
    if carrier is None or not (touched := touched_files(known[-1], folder)):
        return None
    shown, limit = Shown(view_texts(history, view)), min(budget.touch_tokens, room_tokens)
    asked_for = {folder.full(action.path) for action in known[-1].actions if action.is_withheld}
    if due := [file for file in touched if file.path in asked_for]:
        text, whole = working_set.withheld(due, folder, shown, limit)
        return Touch(carrier.position, text, not whole and limit < budget.touch_tokens)
    if not (lacking := [file for file in touched if working_set.out_of_view([file], folder, shown)]):
        return None
    focus = Focus(known, folder, asked(known), shown)
    return Touch(carrier.position, working_set.on_touch(lacking, focus, budget.scorer, min(limit, spare_tokens)))


def asked(known: Sequence[Step]) -> str:
    """The newest things that the user has said."""
    return "\n".join([step.words for step in known if not step.by_agent][-tuning.REPEATS :])


def touched_files(step: Step, folder: Folder) -> list[File]:
    """The files with known text that a step or its results name, or that define something which the step names."""
    paths = {folder.full(action.path) for action in step.actions if action.path}
    pointed = step.names if any(action.reads for action in step.actions) else step.names | step.result_names

    def is_touched(file: File) -> bool:
        if file.path in paths or (code.base_name(file.path) in pointed and not _is_namesake(file, paths)):
            return True
        return defines_any(file, step.names)

    return [
        file
        for file in working_set.recent_files(folder)[: tuning.SCORED_FILES]
        if any(map(folder.trusts, file.spans)) and is_touched(file)
    ]


def _is_namesake(file: File, paths: set[str]) -> bool:
    """Whether the step is about another file of the same name."""
    return code.base_name(file.path) in map(code.base_name, paths)
