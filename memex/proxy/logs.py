"""Logs as one JSON object a line. Nothing that is logged holds a header, a key or conversation text."""

import json
import logging
from datetime import UTC, datetime

_STANDARD = {*logging.makeLogRecord({}).__dict__, "message", "color_message", "taskName"}
_encode = json.JSONEncoder(default=str).encode


class JsonLines(logging.Formatter):
    """Writes a record's `extra` fields beside its message."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **{key: value for key, value in record.__dict__.items() if key not in _STANDARD and value is not None},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return _encode(line)


def configure(level: str) -> None:
    """Send logs to standard error. Libraries speak only of trouble: their info lines quote URLs."""
    # No line shows its thread, process or place in the source, and looking them up is half the cost of one.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("memex").setLevel(level.upper())
