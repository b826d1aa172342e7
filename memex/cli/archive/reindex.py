"""`memex reindex`."""

import time

from memex.cli import output
from memex.cli.options import AsJson, ConfigFile, DataDir
from memex.errors import MemexError

_POLL_S = 0.2


def reindex(config_file: ConfigFile = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Rebuild the search index from the archive. A running server goes on answering meanwhile."""
    from memex.cli.connection import connect

    began = time.monotonic()
    with connect(config_file, data_dir) as archive:
        total = left = archive.send("GET", "sessions", limit=1).json()["total"]
        status = archive.send("POST", "reindex").json()
        with output.progress("Indexing sessions", total) as advance:
            while status["index_backlog"]:
                time.sleep(_POLL_S)
                status = archive.send("GET", "status").json()
                if problem := status["index_problems"].get("index"):
                    raise MemexError(f"The index could not be rebuilt: {problem}")
                while left > status["index_backlog"]:
                    left -= 1
                    advance()
    seconds, problem = round(time.monotonic() - began, 1), status["index_problems"].get("encoder")
    if as_json:
        output.print_json({"sessions": total, "seconds": seconds, "encoder_problem": problem})
        return
    output.say(f"Indexed {total:,} session{'s' * (total != 1)} in {seconds:g} s.")
    if problem:
        output.say(f"By words alone, since the encoder is not working: {problem}", "yellow")
