"""What the commands that call a model share: their options, their endpoint and their report."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memex.cli import output
from memex.errors import BadInput

if TYPE_CHECKING:
    from memex.evals.answers.endpoint import Endpoint
    from memex.evals.answers.report import Report

_PANEL = "The model"
_OURS = ("model", "messages", "input", "stream", "n", "tools")

Upstream = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="An OpenAI-compatible endpoint, in place of the config's.", rich_help_panel=_PANEL
    ),
]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="The model to ask.", rich_help_panel=_PANEL)]
ApiKey = Annotated[
    str | None,
    typer.Option(metavar="KEY", envvar="MEMEX_EVAL_KEY", help="If the config has none.", rich_help_panel=_PANEL),
]
Params = Annotated[
    list[str] | None,
    typer.Option(
        "--param",
        metavar="NAME=VALUE",
        help="A field for every request, such as temperature=0 or max_tokens=64. Repeat for more.",
        rich_help_panel=_PANEL,
    ),
]
AnswerCommand = Annotated[
    str | None,
    typer.Option(
        metavar="PROGRAM",
        help="In place of an endpoint: a program that reads a prompt and prints the answer, such as 'claude -p'.",
        rich_help_panel=_PANEL,
    ),
]
Concurrency = Annotated[int, typer.Option(min=1, max=32, help="Requests at once.", rich_help_panel=_PANEL)]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Build and measure every request, and send none.")]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Write the report here, and keep the answers, so that a second run resumes."),
]
Budget = Annotated[int | None, typer.Option(min=64, metavar="TOKENS", help="In place of `recall.budget_tokens`.")]


def parse_params(given: Sequence[str] | None) -> dict[str, Any]:
    """The fields that `--param` gives. A value is JSON if it can be, and else text."""
    params = {}
    for item in given or ():
        name, equals, value = item.partition("=")
        if not (name and equals) or name in _OURS:
            raise BadInput(f"--param takes NAME=VALUE, such as temperature=0, and none of {', '.join(_OURS)}.")
        try:
            params[name] = json.loads(value)
        except ValueError:
            params[name] = value
    return params


def spending(rows: Sequence[dict[str, Any]], dry_run: bool) -> str:
    """A sentence on the requests and tokens that a run takes."""
    requests, tokens = (sum(row[key] for row in rows) for key in ("requests", "prompt_tokens"))
    lead = "Dry run: no model was called. A real one takes about" if dry_run else "The run comes to"
    return f"{lead} {requests:,} requests with {tokens:,} prompt tokens."


@dataclass(frozen=True)
class Target:
    """The endpoint as the command line names it."""

    config_file: Path | None
    upstream: str | None
    key: str | None
    params: dict[str, Any]
    dry_run: bool
    out: Path | None
    command: str | None = None

    def check(self, *, tools: bool) -> None:
        if self.command is not None and (tools or self.upstream or self.params):
            raise BadInput("--command answers in plain text, and goes with no --upstream, --param or memory tools.")

    def model(self, name: str | None) -> str:
        from memex.evals.replay.runner import DEFAULT_MODEL

        if self.command is not None:
            # The hash tells programs' answers apart in the journal, without publishing their arguments.
            return name or f"command-{hashlib.sha256(os.fsencode(self.command)).hexdigest()[:8]}"
        if not (name or self.dry_run):
            raise BadInput("Name the model with --model, or try --dry-run.")
        return name or DEFAULT_MODEL

    @contextmanager
    def open(self, tenant: str | None = None) -> Iterator["Endpoint | None"]:
        """The endpoint to ask, or None in a dry run."""
        import httpx

        from memex.config.loader import load_config
        from memex.evals.answers.command import Command
        from memex.evals.answers.endpoint import Endpoint, Journal, open_endpoint

        journal = Journal(self.out / "answers.jsonl" if self.out else None)
        if self.dry_run:
            yield None
            return
        if self.command is not None:
            with httpx.Client(base_url="http://command", transport=Command(self.command), trust_env=False) as http:
                yield Endpoint(http, journal)
            return
        config = load_config(self.config_file, upstream=self.upstream)
        policy = config.tenants[tenant].policy if tenant in config.tenants else config.defaults
        with open_endpoint(config, policy, self.key, self.params, journal) as endpoint:
            yield endpoint

    def publish(self, report: "Report", as_json: bool) -> None:
        """Print the report, and write it to `out` if that is given."""
        if self.out:
            report.write(self.out)
        if as_json:
            output.print_json(report.to_json())
            return
        output.say(report.title, "bold")
        output.say(report.settings_line())
        if report.results:
            output.print_table(*report.table())
        for note in report.notes:
            output.say(note)
        if self.out:
            output.say(f"To share: {self.out / 'report.md'} and {self.out / 'report.json'}")
