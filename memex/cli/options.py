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
        "--window", metavar="TOKENS", help="The most that a request may hold, such as 64k. `auto` evicts by price."
    ),
]
Shadow = Annotated[
    bool | None,
    typer.Option("--shadow/--no-shadow", help="Forward requests untouched, and record what Memex would have done."),
]


def policy_flags(window: str | None, shadow: bool | None) -> dict[str, Any]:
    """The keys of the policy that `--window` and `--shadow` set. Raises `BadInput`."""
    flags: dict[str, Any] = {} if shadow is None else {"mode": "shadow" if shadow else "active", "active_share": 0}
    if window is not None:
        flags["window_tokens"] = None if window.strip().lower() == "auto" else window_size(window)
    return flags


def window_size(text: str, flag: str = "--window") -> int:
    """A window as people write it. Raises `BadInput`."""
    from memex.config.fields import parse_count
    from memex.config.model_specs import LEAST_WINDOW_TOKENS

    try:
        count = int(str(parse_count(text)))
    except (ValueError, OverflowError):
        raise BadInput(f"{flag}: expected a number of tokens such as 64000 or 64k, not {text!r}.") from None
    if count < LEAST_WINDOW_TOKENS:
        raise BadInput(f"{flag}: a window is at least {LEAST_WINDOW_TOKENS} tokens. For 64,000, write 64k.")
    return count
