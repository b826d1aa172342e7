"""Loading the pager's scorer that an operator has trained: a linear keep score, or a folder with a salience encoder."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from memex.errors import ConfigError
from memex.policies.keep.score import LinearScore, Scorer

if TYPE_CHECKING:
    from memex.policies.recall.matches import Floats

logger = logging.getLogger(__name__)

SCORE_FILE = "score.json"
"""In an encoder's folder, the linear score that it was trained to correct."""


class ScoreFile(msgspec.Struct):
    """A stored format. A feature that it does not name has no weight."""

    weights: dict[str, float]


def load(path: Path | None) -> Scorer | None:
    """None, so that the shipped score applies, where there is no model or it cannot be read.

    The model is read again whenever it is replaced, so a promotion needs no restart.
    """
    version = None
    with suppress(OSError):
        version = path and ((stat := path.stat()).st_ino, stat.st_mtime_ns, stat.st_size)
    return _load(path, version) if path else None


@lru_cache(maxsize=64)
def _load(path: Path, _version: object) -> Scorer | None:
    try:
        return _salience(path) if path.is_dir() else _linear(path)
    except (OSError, msgspec.DecodeError, ConfigError) as error:
        about = {"path": str(path), "cause": str(error)}
        logger.warning("the keep score cannot be read, so the shipped one serves", extra=about)
        return None


def _linear(path: Path) -> LinearScore:
    return LinearScore(msgspec.json.decode(path.read_bytes(), type=ScoreFile).weights)


def _salience(folder: Path) -> Scorer:
    import numpy as np

    from memex.policies.learned.salience import SalienceScore
    from memex.search.models.learned import CrossEncoder

    linear, encoder = _linear(folder / SCORE_FILE), CrossEncoder(str(folder))

    def read(doing: str, texts: Sequence[str]) -> "Floats":
        try:
            return encoder(doing, texts)
        except Exception:  # A scorer is never the reason that a request fails.
            logger.exception("the salience encoder failed, so the linear score stands", extra={"path": str(folder)})
            return np.zeros(len(texts), np.float32)

    return SalienceScore(linear, read)
