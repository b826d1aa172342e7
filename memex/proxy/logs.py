"""Logs as one JSON object a line. Nothing that is logged holds a header, a key or conversation text."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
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
            **_fields(record),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return _encode(line)


class _FieldsInMessage(logging.Handler):
    """Adds a record's `extra` fields to its message, before the record reaches the handlers of the host program."""

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = f"Memex: {record.getMessage()} {_encode(_fields(record))}", ()
        # Python prints warnings by itself only if no handler exists. This handler must not switch that off.
        is_alone = logging.getLogger("memex").handlers == [self] and not logging.root.handlers
        if is_alone and logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)


@contextmanager
def in_host() -> Iterator[None]:
    """Within this block, add each record's `extra` fields to its message, since a host's log format omits them."""
    logger, handler = logging.getLogger("memex"), _FieldsInMessage()
    if not any(isinstance(other, _FieldsInMessage) for other in logger.handlers):
        logger.handlers.insert(0, handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _fields(record: logging.LogRecord) -> dict[str, object]:
    return {key: value for key, value in record.__dict__.items() if key not in _STANDARD and value is not None}


def configure(level: str) -> None:
    """Send logs to standard error. Libraries log only warnings and errors, because their info lines quote URLs."""
    # No line shows its thread, process or source location, and looking those up is half the cost of logging.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("memex").setLevel(level.upper())
