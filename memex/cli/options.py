"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from memex.errors import BadInput

ConfigFile = Annotated[
    Path | None, typer.Option("--config", "-c", metavar="FILE", help="The configuration file, as for `memex serve`.")
]
DataDir = Annotated[
    Path | None, typer.Option("--data-dir", metavar="DIR", help="The folder of the archive, in place of `data_dir`.")
]
TenantName = Annotated[str | None, typer.Option("--tenant", metavar="NAME", help="Only this tenant's data.")]
UserName = Annotated[str | None, typer.Option("--user", metavar="NAME", help="Only this end user's data.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Window = Annotated[
    str | None, typer.Option("--window", "--window-tokens", metavar="TOKENS", help="The window, such as 24000 or 24k.")
]
FixedWindow = Annotated[
    str | None,
    typer.Option(
        "--window", metavar="TOKENS", help="The most that one request may hold, such as 64k. Default: evict by price."
    ),
]
Shadow = Annotated[
    bool, typer.Option("--shadow", help="Forward requests untouched, and record what Memex would have done.")
]


def policy_flags(window: str | None, shadow: bool) -> dict[str, Any]:
    """The keys of the policy that `--window` and `--shadow` set. Raises `BadInput`."""
    from memex.config.fields import parse_count
    from memex.config.profiles import LEAST_WINDOW_TOKENS

    flags: dict[str, Any] = {"mode": "shadow", "active_share": 0} if shadow else {}
    if window is not None:
        try:
            flags["window_tokens"] = parse_count(window)
        except (ValueError, OverflowError):
            raise BadInput(f"--window: expected a number of tokens such as 64000 or 64k, not {window!r}.") from None
        if flags["window_tokens"] < LEAST_WINDOW_TOKENS:
            raise BadInput(
                f"--window counts tokens, and must be at least {LEAST_WINDOW_TOKENS}. Did you mean {window}k?"
            )
    return flags
