"""The file of a keep score that an operator has fitted."""

import logging
import threading
from pathlib import Path

import msgspec
from cachetools import TTLCache, cached

from memex.policies.keep.score import LinearScore

logger = logging.getLogger(__name__)

_REREAD_S = 60


class ScoreFile(msgspec.Struct):
    """A stored format. A feature that it does not name has no weight."""

    weights: dict[str, float]


@cached(TTLCache(256, _REREAD_S), lock=threading.Lock())
def load(path: Path | None) -> LinearScore | None:
    """None, so that the shipped score applies, where there is no file or it cannot be read."""
    try:
        return LinearScore(msgspec.json.decode(path.read_bytes(), type=ScoreFile).weights) if path else None
    except (OSError, msgspec.DecodeError) as error:
        logger.warning("the keep score cannot be read", extra={"path": str(path), "cause": str(error)})
        return None
