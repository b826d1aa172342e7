"""The `memex` command, one module for each group of commands. Heavy imports stay inside the commands.

- `app`: the command tree, with the `options` and `output` that commands have in common
- `serving`, `run`, `mcp`: commands that serve. `shared_proxy` is the proxy behind `run`
- `setup`, `setting_up`: pointing clients at Memex for good. `service` keeps the server running, and `installation`
  records what was done
- `doctor`, `diagnosis`: checking the path from a client to its provider
- `handoff`: a brief for leaving Memex
- `live`: commands that watch a server
- `archive`, `report`: commands on the archive, which they reach by `connection`
- `replaying`, `eval`, `bench`: commands that measure
- `kv`: the KV connector's folder
"""

import io
import sys


def main() -> None:
    """Run the command line. An expected failure is one message and exit status 1, never a traceback."""
    # httpx imports its own command line, with rich and pygments, wherever they are installed. This spares it that.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    from memex.cli.app import app
    from memex.cli.output import fail
    from memex.errors import MemexError

    if isinstance(sys.stdout, io.TextIOWrapper):
        # Conversations hold any character: a file gets UTF-8 whatever the locale, and a terminal what it can show.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        app(prog_name="memex")
    except MemexError as error:
        fail(str(error))
