"""What is broken in search, if anything."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

logger = logging.getLogger(__name__)

Piece = Literal["encoder", "index"]


class Health:
    """The current problem of the encoder and of the index, for headers, logs and the status route."""

    def __init__(self) -> None:
        self.problems: dict[Piece, str] = {}

    @property
    def degraded(self) -> str | None:
        return ", ".join(sorted(self.problems.copy())) or None

    def fail(self, piece: Piece, error: BaseException) -> None:
        """Record a failure. It is logged only if the piece was working until now."""
        problem = f"{type(error).__name__}: {error}"[:400]
        if piece not in self.problems:
            advice = "recall goes by words alone" if piece == "encoder" else "`memex reindex` rebuilds it"
            logger.warning("the %s is not working; %s", piece, advice, extra={"problem": problem})
        self.problems[piece] = problem

    def recover(self, piece: Piece) -> None:
        self.problems.pop(piece, None)

    @contextmanager
    def guard(self, piece: Piece) -> Iterator[None]:
        """Catch any failure of `piece` and record it, so that the request goes on without what the piece would add."""
        try:
            yield
        except Exception as error:
            self.fail(piece, error)
