"""Selectors that need a model file: the one that `memex train` writes, and a cross-encoder."""

import json
import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from memex.config.recall import IndexSettings, RecallPolicy
from memex.errors import ConfigError
from memex.policies.learned import format_1, inputs
from memex.policies.learned.models import PricedAssembler, SalienceReranker, UtilityReranker
from memex.policies.recall.matches import Floats, Ints
from memex.policies.recall.selector import Selector
from memex.policies.recall.weights import Weights, shipped
from memex.search.models.encoder import locate, open_session, open_tokenizer

logger = logging.getLogger(__name__)

T = TypeVar("T")
CARD_KEY = "memex"
"""The entry of the ONNX metadata that holds a model's card, as JSON."""
HEADS = ("utility", "assembler")
_QUERY_CHARS = 400


def basis() -> Weights:
    """The ranking that a new utility model corrects. Its card holds it, since the shipped one may change."""
    return shipped("ranker")


@dataclass(frozen=True, slots=True)
class _Head:
    """One of the two models in the ONNX graph. To run it, the other one is given an empty input."""

    session: Any
    name: str
    columns: Mapping[str, Sequence[str]]

    def __call__(self, given: Mapping[str, Floats]) -> Floats:
        feed = {f"{name}_input": np.zeros((0, len(self.columns[name])), np.float32) for name in HEADS}
        feed[f"{self.name}_input"] = inputs.matrix(given, self.columns[self.name])
        return np.asarray(self.session.run([self.name], feed)[0][:, 0], np.float32)


def load_selector(model: Path | bytes) -> Selector:
    """Raises `ConfigError`."""
    try:
        session = open_session(model.read_bytes() if isinstance(model, Path) else model)
        card = json.loads(session.get_modelmeta().custom_metadata_map[CARD_KEY])
        utility, assembler = (_Head(session, name, card["columns"]) for name in HEADS)
        price, prior = float(card["price"]), format_1.WEIGHTS if card["basis"] == format_1.BASIS else card["basis"]
    except OSError as error:
        raise ConfigError(f"Cannot read the model {error.filename}: {error.strerror}.") from None
    except Exception:  # onnxruntime's errors have no base class of their own.
        raise ConfigError(f"{model!s:.300} is not a model that `memex train` wrote.") from None
    if not isinstance(prior, dict):
        raise ConfigError(f"{model!s:.300} was trained for another version of Memex. Run `memex train` again.")
    return Selector(reranker=UtilityReranker(utility, prior), assembler=PricedAssembler(assembler, price))


def pair_inputs(tokenizer: Any, question: str, texts: Sequence[str]) -> dict[str, Ints]:
    """A cross-encoder's inputs, with a row for the question beside each text."""
    pairs = [tuple(one.encode("utf-8", "replace").decode() for one in (question[:_QUERY_CHARS], t)) for t in texts]
    # `encode` takes a pair differently before and after version 1.0 of tokenizers. A batch is the same in both.
    rows = tokenizer.encode_batch(pairs)
    ids, mask, types = np.zeros((3, len(rows), max(len(row.ids) for row in rows)), np.int64)
    for at, row in enumerate(rows):
        size = len(row.ids)
        ids[at, :size], mask[at, :size], types[at, :size] = row.ids, 1, row.type_ids
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}


class CrossEncoder:
    """A BERT-style model that reads a question and a text together. It is never downloaded."""

    def __init__(self, name: str) -> None:
        """Raises `ConfigError` for a model that is missing, damaged or of another kind."""
        try:
            model, tokenizer = locate(IndexSettings(encoder=name), download=False)
            self._session, self._tokenizer = open_session(str(model)), open_tokenizer(tokenizer)
            self._inputs = [item.name for item in self._session.get_inputs()]
            shape = self._run("a question", "a text").shape
        except ConfigError:
            raise
        except FileNotFoundError:
            raise ConfigError(f"{name} is neither a folder nor a model that has been downloaded.") from None
        except Exception:  # The errors of onnxruntime and tokenizers have no base class of their own.
            raise ConfigError(f"The model in {name} is damaged. Train it or download it again.") from None
        if shape not in ((1, 1), (1, 2)):
            raise ConfigError(f"{name} is no cross-encoder: it does not give one score for a pair of texts.")

    def __call__(self, question: str, texts: Sequence[str]) -> Floats:
        # One at a time: on a CPU, padding costs more than a batch saves.
        scores = np.concatenate([self._run(question, text) for text in texts])
        odds = scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores[:, 0]
        return np.asarray(np.nan_to_num(odds, posinf=0, neginf=0), np.float32)

    def _run(self, question: str, text: str) -> Floats:
        given = pair_inputs(self._tokenizer, question, [text])
        return np.asarray(self._session.run(None, {name: given[name] for name in self._inputs})[0], np.float32)


def version_of(path: Path) -> object:
    """Changes when a file is replaced, or a file in a folder is. None where there is neither."""
    with suppress(OSError):
        stat = path.stat()
        return stat.st_ino, stat.st_mtime_ns, stat.st_size
    return None


class Selectors:
    """Thread-safe. A model is read again when its file changes, so a promotion needs no restart."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir, self._lock = data_dir, threading.Lock()
        self._loaded: dict[Path | str, tuple[object, Any]] = {}

    def choose(self, tenant: str, policy: RecallPolicy, plain: Selector) -> tuple[Selector, str | None]:
        """Return the policy's selector and, if a model could not be loaded, the name of the broken part."""
        selector, broken = plain, None
        if policy.selector == "learned":
            path = policy.model_path(self._data_dir, tenant)
            stamp = version_of(path)
            selector = self._once(path, stamp, lambda: load_selector(path)) or plain
            # Until a first model is promoted, `learned` means `hybrid`, and nothing is broken.
            broken = "selector" if selector is plain and (stamp or policy.model) else None
        if name := policy.reranker:
            if scorer := self._once(name, version_of(Path(os.path.expanduser(name))), lambda: CrossEncoder(name)):
                return replace(
                    selector, reranker=SalienceReranker(selector.reranker, scorer, policy.rerank_top)
                ), broken
            broken = broken or "reranker"
        return selector, broken

    def _once(self, key: Path | str, stamp: object, load: Callable[[], T]) -> T | None:
        with self._lock:
            if key not in self._loaded or self._loaded[key][0] != stamp:
                try:
                    self._loaded[key] = stamp, load()
                except Exception as error:  # Recall goes on without it.
                    logger.warning("recall does without a model", extra={"model": str(key), "cause": str(error)})
                    self._loaded[key] = stamp, None
            found: T | None = self._loaded[key][1]
        return found
