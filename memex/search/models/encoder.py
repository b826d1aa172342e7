"""Sentence vectors from a local ONNX model."""

import json
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from memex.config.recall import IndexSettings
from memex.errors import ConfigError

Vectors = NDArray[np.float32]

_MODEL_FILES = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_MAX_PIECES = 256
_BATCH_PIECES = 384
_LETTERS, _PIECE_LETTERS = re.compile(r"[^\W\d_]+"), 3
_TOKENIZER_SETTINGS = {
    "padding": None,
    "truncation": {"max_length": _MAX_PIECES, "strategy": "LongestFirst", "direction": "Right", "stride": 0},
}


class Encoder(Protocol):
    name: str
    """Changes whenever the vectors would."""
    size: int

    def encode(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        """One row of unit length for each text. Thread-safe."""


def locate(settings: IndexSettings, *, download: bool) -> tuple[Path, Path]:
    """The model file and its `tokenizer.json`, from a folder, the hub's local cache or, if allowed, the hub."""
    name = settings.encoder or ""
    wanted = (settings.encoder_file,) if settings.encoder_file else _MODEL_FILES
    folder = Path(name).expanduser()
    if folder.is_dir():
        model = next((folder / file for file in wanted if (folder / file).is_file()), None)
        if model is None or not (folder / "tokenizer.json").is_file():
            raise ConfigError(f"{folder} must hold tokenizer.json and one of {', '.join(wanted)}")
        return model, folder / "tokenizer.json"
    if name.count("/") > 1 or name.startswith((".", "~", os.sep)):
        raise ConfigError(f"there is no folder {folder}")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError
    from huggingface_hub.utils import logging as hub_logging
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if download:
        # It would print each of its retries, and not as JSON. The caller reports a failure once.
        hub_logging.set_verbosity(logging.ERROR)
        disable_progress_bars()

    def fetch(files: Sequence[str]) -> Path:
        for file in files:
            if isinstance(cached := try_to_load_from_cache(name, file), str):
                return Path(cached)
        for file in files if download else ():
            try:
                return Path(hf_hub_download(name, file))
            except RemoteEntryNotFoundError:
                continue
        raise FileNotFoundError(f"{name} has no {' or '.join(files)}" if download else f"{name} is not downloaded yet")

    return fetch(wanted), fetch(["tokenizer.json"])


def open_session(model: str | bytes) -> Any:
    """An ONNX model, from a path or from its bytes, that runs on the calling thread alone."""
    # Its telemetry starts on import, so the call that turns it off comes too late for a device id and a first event.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def open_tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_str(json.dumps(json.loads(path.read_bytes()) | _TOKENIZER_SETTINGS))
    # From version 1.0 on, a tokenizer is compiled before use.
    return loaded.compile() if hasattr(loaded, "compile") else loaded


class OnnxEncoder:
    """A BERT-style encoder on onnxruntime, on the calling thread alone."""

    def __init__(self, settings: IndexSettings, model: Path, tokenizer: Path) -> None:
        self._session = open_session(str(model))
        self._inputs = [item.name for item in self._session.get_inputs()]
        self._output = [self._session.get_outputs()[0].name]
        self._tokenizer = open_tokenizer(tokenizer)
        self._settings = settings
        identity = xxh3_64(f"{settings.pooling}\0{settings.text_prefix}".encode())
        for path in (model, tokenizer):
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    identity.update(block)
        self.name = identity.hexdigest()
        self.size = int(self._run([self._pieces("size")]).shape[1])

    def _pieces(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text[: 8 * _MAX_PIECES].encode("utf-8", "replace").decode()).ids)

    def pieces(self, word: str) -> list[int]:
        return list(self._tokenizer.encode(word, add_special_tokens=False).ids)

    def knows(self, text: str) -> bool:
        """Whether the text has a word that the model can be expected to understand.

        A real word takes a piece or two of its vocabulary, while random letters fall apart into many short ones.
        """
        words = _LETTERS.findall(text[: 8 * _MAX_PIECES])
        return any(not word.isascii() or len(self.pieces(word)) * _PIECE_LETTERS <= len(word) for word in words)

    def encode_pieces(self, pieces: Sequence[int]) -> Vectors:
        """A vector for each word piece by itself.

        A piece follows the model's opening mark but gets no closing one. That costs a third less than a whole text
        does, and the sums of such vectors find more.
        """
        opening = self._pieces("")[:1]
        rows, step = [[*opening, piece] for piece in pieces], _BATCH_PIECES // 2
        return np.concatenate([self._run(rows[start : start + step]) for start in range(0, len(rows), step)])

    def _run(self, rows: list[list[int]]) -> Vectors:
        ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
        mask = np.zeros_like(ids)
        for at, row in enumerate(rows):
            ids[at, : len(row)], mask[at, : len(row)] = row, 1
        given: dict[str, Any] = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(self._output, {name: given[name] for name in self._inputs})[0]
        if states.ndim == 3:
            mean = self._settings.pooling == "mean"
            states = np.einsum("btd,bt->bd", states, mask.astype(np.float32)) if mean else states[:, 0]
        return np.asarray(states / np.maximum(np.linalg.norm(states, axis=1, keepdims=True), 1e-9), np.float32)

    def encode(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        prefix = self._settings.query_prefix if query else self._settings.text_prefix
        rows = [self._pieces(prefix + text) for text in texts]
        vectors = np.empty((len(rows), self.size), np.float32)
        # Longest first, in batches of like length: padding costs as much as text.
        order = sorted(range(len(rows)), key=lambda at: -len(rows[at]))
        while order:
            count = max(1, _BATCH_PIECES // max(1, len(rows[order[0]])))
            batch, order = order[:count], order[count:]
            vectors[batch] = self._run([rows[at] for at in batch])
        return vectors
