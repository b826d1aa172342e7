"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
