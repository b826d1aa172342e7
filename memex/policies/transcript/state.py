"""Where the work stands: open tasks, running jobs, the mode, a merge under way, and the last run of the tests."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from memex.policies import tuning
from memex.policies.transcript import conventions
from memex.policies.transcript.outcomes import NOT_DONE, Outcome
from memex.policies.transcript.steps import Action, Step

_GIT = re.compile(r"\bgit (?:-\S+ \S+ )*(merge|rebase|cherry-pick|revert|pull|commit|reset)(?![\w-])([^&|;\n]*)")


@dataclass(frozen=True, slots=True)
class Task:
    """An item of a list that the agent keeps one call at a time."""

    id: str
    title: str
    detail: str
    status: str
    """Empty until a call sets one."""
    position: int

    @property
    def is_open(self) -> bool:
        return not conventions.said("task_over", self.status)


@dataclass(frozen=True, slots=True)
class Event:
    """An action, and the position of its step."""

    position: int
    action: Action


@dataclass(frozen=True, slots=True)
class State:
    tasks: Sequence[Task]
    jobs: Sequence[Event]
    """The commands and subagents that were started, and of whose end the history says nothing."""
    plan_mode: tuple[int, int | None] | None
    """When the agent was last told to plan and change nothing, and when the user's approval ended that."""
    conflict: Event | None
    """A merge or the like that stopped at a conflict, and has been neither finished nor given up."""
    tests: Event | None
    changed_since_tests: bool
    commit: Event | None
    """The agent's last commit."""


def read(steps: Sequence[Step]) -> State:
    events = [Event(step.position, action) for step in steps for action in step.actions]
    jobs, tests = _jobs(steps)
    changed = any(_may_change(event.action) for event in events if tests and event.position > tests.position)
    made = (event for event in reversed(events) if event.action.outcome not in NOT_DONE)
    commit = next((event for event in made if "git commit" in event.action.effects.programs), None)
    return State(list(_tasks(events)), jobs, _plan_mode(steps), _conflict(events), tests, changed, commit)


def _may_change(action: Action) -> bool:
    edits = bool(action.changes) and action.outcome not in NOT_DONE
    return edits or action.effects.anything or bool(action.effects.names)


def _text(action: Action, kind: str) -> str:
    value = conventions.argument(action.given, kind)
    return "" if value is None else str(value)


def _tasks(events: Sequence[Event]) -> Iterator[Task]:
    tasks: dict[str, Task] = {}
    for event in (event for event in events if event.action.outcome not in NOT_DONE):
        action, given = event.action, event.action.given
        if action.uses("new_task") and (found := conventions.said("task_id", action.result[: tuning.STATUS_CHARS])):
            title, detail = _text(action, "title"), str(given.get("description") or "")
            tasks[found["id"]] = Task(found["id"], title, "" if detail == title else detail, "", event.position)
        elif action.uses("task_update") and (task := tasks.get(_text(action, "id").lstrip("#"))):
            title, detail = str(given.get("subject") or task.title), str(given.get("description") or task.detail)
            tasks[task.id] = replace(task, title=title, detail=detail, status=str(given.get("status") or task.status))
    yield from tasks.values()


def _jobs(steps: Sequence[Step]) -> tuple[list[Event], Event | None]:
    """The jobs that still run, and the last run of the tests, which may have ended as a job."""
    jobs, tests = dict[str, Event](), None
    for step in steps:
        for action in step.actions:
            event, polled = Event(step.position, action), jobs.get(key := _text(action, "id"))
            if polled and _ends(action):
                del jobs[key]
                if polled.action.effects.tests and not action.uses("job_stop"):
                    tests = Event(
                        step.position,
                        replace(
                            action,
                            call=polled.action.call,
                            command=polled.action.command,
                            effects=polled.action.effects,
                        ),
                    )
            elif not polled and (key := _started(action)):
                jobs[key] = event
            if action.effects.tests and action.outcome is not Outcome.REFUSED:
                tests = event
        if step.by_user:
            # A command that merely outlasted its call has been given up by the next turn.
            jobs = {key: event for key, event in jobs.items() if not conventions.said("frames", event.action.result)}
        notice = step.beside if step.by_agent else step.words
        if jobs and conventions.said("job_over", notice):
            jobs = {key: event for key, event in jobs.items() if key not in notice}
    return list(jobs.values()), tests


def _started(action: Action) -> str:
    """The id of the job that an action started, if it did."""
    asked = conventions.argument(action.given, "background") is True and action.outcome not in NOT_DONE
    if action.uses("job_output") or not (asked or action.outcome is Outcome.RUNNING):
        return ""
    opening = action.result[: tuning.STATUS_CHARS]
    running = conventions.said("running", opening)
    found = conventions.said("job_id", opening[running.start() if running else 0 :])
    return found["id"] if found else action.call.id


def _ends(action: Action) -> bool:
    if action.uses("job_stop"):
        return action.outcome not in NOT_DONE
    return action.exit_code is not None or bool(conventions.said("job_over", action.result[: tuning.STATUS_CHARS]))


def _plan_mode(steps: Sequence[Step]) -> tuple[int, int | None] | None:
    mode: tuple[int, int | None] | None = None
    for step in steps:
        for action in step.actions:
            if action.uses("plan_mode") and action.outcome not in NOT_DONE:
                mode = step.position, None
            elif mode and action.uses("proposal") and action.outcome is Outcome.SUCCEEDED:
                mode = mode[0], step.position
            elif mode and action.outcome is Outcome.SUCCEEDED and mode[1] is None and _edits_code(action):
                mode = None  # The user can leave the mode unseen, and then edits go through.
        if conventions.said("plan_mode", step.beside if step.by_agent else step.words):
            mode = step.position, None
    return mode


def _edits_code(action: Action) -> bool:
    return any(not conventions.is_file(change.path, "document") for change in action.changes)


def _conflict(events: Sequence[Event]) -> Event | None:
    conflict = None
    for event in (event for event in events if "git" in event.action.command):
        found = _GIT.findall(event.action.command)
        if found and conventions.said("conflict", event.action.output) and "--abort" not in found[-1][1]:
            conflict = event
        elif conflict and found and event.action.outcome not in NOT_DONE:
            # A commit finishes a merge, but a rebase goes on until it is told to.
            rebasing = "rebase" in conflict.action.command
            conflict = conflict if rebasing and all(verb != "rebase" for verb, _ in found) else None
    return conflict
