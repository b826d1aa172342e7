"""The `memex` command, one module for each group of commands. Heavy imports stay inside the commands."""


def main() -> None:
    """Run the command line. An expected failure is one message and exit status 1, never a traceback."""
    from memex.cli.app import app
    from memex.cli.output import fail
    from memex.errors import MemexError

    try:
        app(prog_name="memex")
    except MemexError as error:
        fail(str(error))
