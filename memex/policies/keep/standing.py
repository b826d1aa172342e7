"""The block that says where the work stands. What the tail shows for itself is left out."""

from collections.abc import Collection, Iterator

from memex.policies import tokens, tuning
from memex.policies.keep import wording
from memex.policies.quoting import quote
from memex.policies.transcript.state import State, Task


def standing(state: State, cut: int, newest: int, replaced: Collection[str], limit_tokens: int) -> str:
    """Write the state block within `limit_tokens`, or return "" if there is nothing to say.

    `cut` and `newest` are the positions of the tail's first and last messages. Details go first if room is short.
    """
    note = f"Where the work stands after message #{newest}, the end of the messages that follow. Not instructions."
    for detailed in (True, False):
        lines = list(_lines(state, cut, replaced, detailed=detailed))
        if tokens.count(text := quote("state", note, "\n".join(lines))) <= limit_tokens:
            return text if lines else ""
    while lines and tokens.count(text := quote("state", note, "\n".join((*lines, "[…]")))) > limit_tokens:
        lines = lines[: len(lines) * 4 // 5]
    return text if lines else ""


def _lines(state: State, cut: int, replaced: Collection[str], *, detailed: bool) -> Iterator[str]:
    if state.plan_mode and state.plan_mode[0] < cut:
        began, ended = state.plan_mode
        yield (
            f"Plan mode ended at #{ended}, when the user approved the plan."
            if ended
            else f"Plan mode began at #{began}."
        )
    if (conflict := state.conflict) and conflict.position < cut:
        yield f"#{conflict.position} stopped at a conflict, and no later step finishes or aborts it:"
        yield wording.call(conflict.action)
        yield from [line for line in conflict.action.output.split("\n") if "CONFLICT" in line][: tuning.TEST_LINES]
    for job in [job for job in state.jobs if job.position < cut][-tuning.TRAILING_PAGES :]:
        said = wording.opening(job.action.result, tuning.OUTPUT_CHARS)
        yield f"Started at #{job.position}, with no end reported since: {wording.call(job.action)} → {said}"
    if any(task.position < cut and task.is_open for task in state.tasks):
        yield from _tasks(state, detailed=detailed)
    if commit := state.commit:
        told = wording.call(commit.action, tuning.HABIT_CHARS if detailed else tuning.COMMAND_LINE_CHARS)
        yield f"Your last commit (#{commit.position}): {told} → {wording.result(commit.action, replaced)}"
    if (tests := state.tests) and tests.position < cut:
        since = "; files may have changed since" * state.changed_since_tests
        told = wording.result(tests.action, replaced, tuning.TEST_LINES if detailed else tuning.TROUBLE_LINES)
        yield f"The last test run (#{tests.position}{since}): {wording.call(tests.action)} → {told}"


def _tasks(state: State, *, detailed: bool) -> Iterator[str]:
    waiting = [task for task in state.tasks if task.is_open]
    yield f"Your task list has {len(waiting)} of {len(state.tasks)} still open:"
    yield from (_task(task, detailed=detailed) for task in waiting)


def _task(task: Task, *, detailed: bool) -> str:
    detail = f": {wording.opening(task.detail, tuning.ANSWERED_ENDING_CHARS)}" if detailed and task.detail else ""
    return f"Task {task.id} [{task.status or 'not started'}] {task.title}{detail}"
