"""How a call ended, on the evidence of its result: the API's own flag, an exit status, or a known wording."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from memex.policies import tuning
from memex.policies.messages import Result
from memex.policies.transcript import conventions

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]{0,400}(?:\x07|\x1b\\))")
_VARYING = re.compile(r"(?<!\S)\S*[/\\.]\w\S*|(?<!\d)[1-9]\d*")


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REFUSED = "refused"
    """The user did not let it run."""
    RUNNING = "running"
    UNKNOWN = "unknown"


NOT_DONE = (Outcome.FAILED, Outcome.REFUSED)
"""The outcomes of a call that is known not to have done what was asked."""


@dataclass(frozen=True, slots=True)
class Ending:
    outcome: Outcome
    output: str
    """The result without the frame that its client put around it."""
    exit_code: int | None = None


def ending(result: Result | None, *, runs: bool, edits: bool) -> Ending:
    """`runs` and `edits` say what the call does. A file that was read may hold any wording, so less counts there."""
    if result is None:
        return Ending(Outcome.UNKNOWN, "")
    opening = result.text[: tuning.STATUS_CHARS]
    output, code = _unframed(result.text) if runs or edits else (result.text, None)
    if conventions.said("refused", opening):
        return Ending(Outcome.REFUSED, output)
    if code is not None:
        return Ending(Outcome.FAILED if code or result.failed else Outcome.SUCCEEDED, output, code)
    if result.failed or (not runs and result.failed is None and _says_failed(result.text)):
        return Ending(Outcome.FAILED, output)
    if result.running or conventions.said("running", opening):
        return Ending(Outcome.RUNNING, output)
    if edits and _says_failed(result.text):
        return Ending(Outcome.FAILED, output)
    worked = result.failed is False or conventions.said("edited" if edits else "approved", opening)
    return Ending(Outcome.SUCCEEDED if worked else Outcome.UNKNOWN, output)


def shape(output: str) -> str:
    """A result's first line without its paths and counts, by which to know another result of the same kind."""
    return _VARYING.sub("_", output[: tuning.STATUS_CHARS].partition("\n")[0])


def plain(text: str) -> str:
    """Output as a terminal would have left it, without colours and overwritten lines."""
    text = _ESCAPES.sub("", text).replace("\r\n", "\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")) if "\r" in text else text


def _says_failed(text: str) -> bool:
    return bool(conventions.said("failed", text[: 4 * tuning.STATUS_CHARS]))


def _unframed(text: str) -> tuple[str, int | None]:
    if text.startswith('{"output"'):
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            value = json.loads(text)
            return str(value["output"]), int(value["metadata"]["exit_code"])
    if found := conventions.said("frames", text):
        return found["output"], None if found["code"] is None else int(found["code"][:9])
    return text, None
