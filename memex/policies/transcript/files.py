"""The text of each file, as far as the history shows it to be current.

A reading adds to what is known. An edit is made in it only on evidence that the edit succeeded. After anything else
that may have changed a file, the file is *lost*: its text is not known again until it is read or written.
"""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from memex.policies import code, tuning
from memex.policies.transcript import conventions, outcomes, shell, spans
from memex.policies.transcript.changes import Change
from memex.policies.transcript.outcomes import NOT_DONE, Outcome
from memex.policies.transcript.readings import Reading
from memex.policies.transcript.shell import Effects
from memex.policies.transcript.spans import Span
from memex.policies.transcript.steps import Action, Step


@dataclass(frozen=True, slots=True)
class File:
    """What is known of one file. Times are positions in the history."""

    path: str
    seen_at: int
    """When it was last read or changed."""
    last_spans: tuple[Span, ...] = ()
    """Its text as it was last known. A client may yet say that a lost file is unchanged."""
    whole: bool = False
    changed_at: int | None = None
    """When the agent last changed it."""
    lost_at: int | None = None
    removed: bool = False
    doubt: tuple[tuple[str, str], Change] | None = None
    """An edit with an unknown outcome, under the tool and the shape of its result. A later reading may settle it."""

    @property
    def spans(self) -> tuple[Span, ...]:
        """Its current text."""
        return self.last_spans if self.lost_at is None else ()


@dataclass(frozen=True, slots=True)
class Folder:
    """All files, after some step."""

    files: Mapping[str, File] = field(default_factory=dict)
    root: str = ""
    """The folder in which the agent works, if a call has named it."""
    proven: Mapping[tuple[str, str], bool] = field(default_factory=dict)
    """By tool and shape of result: whether readings have shown that such edits succeed."""
    turn: int = 0
    """How many messages the user has sent."""
    shared: bool = False
    """Whether a reading has shown that somebody else changes these files too."""

    def trusts(self, span: Span) -> bool:
        """Whether a span was seen lately enough to be quoted unasked."""
        return self.turn - span.turn <= (0 if self.shared else tuning.TRUSTED_TURNS)

    def full(self, path: str) -> str:
        """The one name under which a file is kept."""
        path = path.replace("\\", "/")
        return posixpath.normpath(path if _is_absolute(path) else posixpath.join(self.root, path))

    def outcome(self, action: Action) -> Outcome:
        """How an action ended, in the light of what readings have shown of edits like it."""
        known = action.outcome is Outcome.UNKNOWN and action.changes and self.proven.get(_kind(action))
        return Outcome.SUCCEEDED if known else action.outcome


def after(steps: Sequence[Step]) -> Folder:
    """The files after these steps. The last one remembers the result, so the next request adds only its own steps."""
    start, folder = 0, Folder()
    for at in range(len(steps) - 1, -1, -1):
        if (memo := steps[at].memos.pop(after, None)) and memo[0] == steps[:at]:
            start, folder = at + 1, memo[1]
            break
    tracker = _Tracker(folder)
    for step in steps[start:]:
        tracker.take(step)
    if steps:
        steps[-1].memos[after] = steps[:-1], tracker.folder
    return tracker.folder


def replaced_lines(steps: Sequence[Step], folder: Folder) -> set[str]:
    """The lines that edits have taken out of files, and that no file is known to hold any longer."""
    gone = set[str]()
    for action in (a for step in steps for a in step.actions if a.outcome not in NOT_DONE):
        for change in action.changes:
            gone |= spans.distinct(change.old or "")
            gone -= spans.distinct(change.new)
    return gone.difference(*(spans.distinct(span.text) for file in folder.files.values() for span in file.spans))


def _kind(action: Action) -> tuple[str, str]:
    return action.call.name, outcomes.shape(action.output)


def _is_absolute(path: str) -> bool:
    return path[:1] in ("/", "~") or path[1:3] == ":/"


def _may_be_same(one: str, other: str) -> bool:
    """Whether two different names may mean one file: a path from the root, and a relative one that ends alike."""
    if _is_absolute(one) == _is_absolute(other):
        return one.casefold() == other.casefold()
    whole, part = (one, other) if _is_absolute(one) else (other, one)
    return whole.endswith("/" + part.rpartition("../")[2])


def _is_named(path: str, names: Iterable[str]) -> bool:
    return any(part == name or fnmatchcase(part, name) for name in names for part in path.split("/"))


class _Tracker:
    """Works through steps on its own copy of a folder."""

    def __init__(self, before: Folder) -> None:
        self._position, self._files, self._proven = 0, dict(before.files), dict(before.proven)
        self.folder = replace(before, files=self._files, proven=self._proven)

    def take(self, step: Step) -> None:
        self._position = step.position
        if step.by_user:
            self.folder = replace(self.folder, turn=self.folder.turn + 1)
        for action in step.actions:
            self._act(action)
        for text in (step.beside, "" if step.by_agent else step.words, *(action.result for action in step.actions)):
            self._lose(Effects(names=tuple(found["path"] for found in conventions.all_said("changed_outside", text))))
        for found in conventions.all_said("user_command", step.beside if step.by_agent else step.words):
            self._lose(shell.effects(found["command"]))

    def _act(self, action: Action) -> None:
        folder = conventions.argument(action.given, "folder")
        if not self.folder.root and isinstance(folder, str) and _is_absolute(folder):
            self.folder = replace(self.folder, root=folder)
        if (outcome := self.folder.outcome(action)) is Outcome.REFUSED:
            return
        self._lose(action.effects)
        if action.command and conventions.said("shows_changes", action.command):
            names = set(map(code.base_name, code.paths(action.output[: tuning.FILE_CHARS])))
            unedited = (file for file in self._files.values() if file.changed_at is None)
            self._lose_older([file for file in unedited if code.base_name(file.path) in names])
        for reading in action.readings:
            self._read(reading)
        if action.reads and action.path and not action.readings:
            self._unread(action)
        # A call with several changes may have made some of them before it failed.
        if outcome is not Outcome.FAILED or len(action.changes) > 1 or action.command:
            for change in action.changes:
                self._change(change, action, made=outcome is Outcome.SUCCEEDED)

    def _file(self, path: str) -> File:
        path = self.folder.full(path)
        return replace(self._files.get(path) or File(path, self._position), seen_at=self._position)

    def _put(self, file: File) -> None:
        """Other names that may mean this file lose their text, since only one version of a file is ever kept."""
        for other in list(self._aliases(file.path)):
            self._files[other.path] = replace(other, last_spans=(), lost_at=self._position)
        self._files[file.path] = file

    def _aliases(self, path: str) -> Iterator[File]:
        return (file for file in self._files.values() if file.path != path and _may_be_same(file.path, path))

    def _lose(self, effects: Effects) -> None:
        if not (effects.anything or effects.names):
            return
        # A shell may be in any folder, so a name counts wherever it stands in a path.
        names = {code.base_name(name.rstrip("/")) for name in effects.names}
        for path, file in self._files.items():
            if (file.lost_at is None or file.doubt) and (effects.anything or _is_named(path, names)):
                self._files[path] = replace(file, lost_at=file.lost_at or self._position, doubt=None)
            if _is_named(path, map(code.base_name, effects.removes)):
                self._files[path] = replace(self._files[path], removed=True)

    def _lose_older(self, files: Sequence[File]) -> None:
        """Somebody else is at work on these files, so what was seen of them before this turn no longer holds."""
        for file in (file for file in files if file.spans):
            recent = tuple(span for span in file.spans if span.turn == self.folder.turn)
            kept = replace(file, last_spans=recent, whole=file.whole and recent == file.spans)
            self._files[file.path] = kept if recent else replace(file, lost_at=self._position)

    def _read(self, reading: Reading) -> None:
        file = self._file(reading.path)
        if file.doubt:
            self._settle(*file.doubt, reading.text)
        if spans.contradicts(file.spans, reading):
            self.folder = replace(self.folder, shared=self.folder.shared or file.spans[0].turn < self.folder.turn)
            self._lose_older(list(self._files.values()))
        known = tuple(spans.with_reading(file.spans, reading, self.folder.turn))
        whole = reading.whole or (file.whole and [span.text for span in known] == [span.text for span in file.spans])
        self._put(File(file.path, self._position, known, whole, file.changed_at))

    def _settle(self, kind: tuple[str, str], change: Change, text: str) -> None:
        """One reading that shows such an edit to have failed outweighs any number that show the opposite."""
        old, new = (change.old or "").strip(), change.new.strip()
        if old and old in text and new not in text:
            self._proven[kind] = False
        elif kind[1] and spans.distinct(new) - spans.distinct(old) and new in text and (old in new or old not in text):
            self._proven.setdefault(kind, True)

    def _unread(self, action: Action) -> None:
        """A read that got a remark. Unless that says that the file is unchanged, it may say that the file is gone."""
        if (path := self.folder.full(action.path)) in self._files:
            file = self._file(path)
            fresh = (
                tuple(replace(span, turn=self.folder.turn) for span in file.last_spans) if action.is_withheld else ()
            )
            self._put(replace(file, last_spans=fresh, lost_at=None if fresh else self._position))

    def _change(self, change: Change, action: Action, *, made: bool) -> None:
        if not change.path:
            return self._lose(shell.ANYTHING)
        file = self._file(change.path)
        if not made:
            doubt = (_kind(action), change) if action.outcome is Outcome.UNKNOWN and file.lost_at is None else None
            return self._put(replace(file, last_spans=(), lost_at=self._position, doubt=doubt))
        whole = change.old is None or (file.whole and bool(file.spans))
        known = tuple(spans.with_change(file.spans, change, self.folder.turn, whole=whole))
        lost_at = None if known else self._position
        return self._put(File(file.path, self._position, known, whole, self._position, lost_at, change.removes))
