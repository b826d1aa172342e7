"""Fine-tuning the salience encoder and exporting it as ONNX. This is the only module that needs torch.

The encoder is a small pretrained transformer that reads two texts together and gives one number. It learns a
correction to a linear score: for each `Choice`, the softmax of that score plus the correction should fall on the texts
that were used. Only the top layers are trained, which halves the work and leaves few labels less to overfit.
"""

import logging
import random
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic

from memex.errors import BadInput
from memex.evals.training.salience import MODEL_FILE, TOKENIZER_FILE, Choice
from memex.policies.learned.models import SALIENCE_WEIGHT
from memex.search.models.encoder import open_tokenizer
from memex.search.models.learned import pair_inputs

_TRAINED_LAYERS = 2
_TEXTS_A_STEP, _USED_A_STEP = 8, 3
_CHOICES_AN_UPDATE = 4
_LEARNING_RATE, _WARM_UP_SHARE = 2e-4, 0.1
_OPSET = 17


class _Scores(torch.nn.Module):  # type: ignore[misc,unused-ignore]
    """The model with plain tensors in and out, as the export needs."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids).logits


def _pretrained(name: str) -> tuple[Any, bytes]:
    """The model with all but its top layers frozen, and its tokenizer's file. A hub model is downloaded once."""
    if (name.count("/") > 1 or name.startswith((".", "/"))) and not Path(name).is_dir():
        raise BadInput(f"Cannot load the base model: there is no folder {name}.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, num_labels=1, attn_implementation="eager"
        )
        tokenizer = Path(transformers.utils.cached_file(name, TOKENIZER_FILE) or "").read_bytes()
        layers = model.base_model.encoder.layer
    except Exception as error:  # The hub, the formats and the architectures share no base class.
        cause = str(error).partition("\n")[0]
        raise BadInput(f"Cannot load {name} as a BERT-style model with a {TOKENIZER_FILE}: {cause}") from None
    for part in (model.base_model.embeddings, *layers[:-_TRAINED_LAYERS]):
        part.requires_grad_(False)
    return model, tokenizer


def _sample(choice: Choice, rng: random.Random) -> tuple[list[int], Any]:
    """A few of its texts, and their linear log-odds. Each stands in for those of its kind that are left out."""
    used, unused = np.flatnonzero(choice.used > 0).tolist(), np.flatnonzero(choice.used <= 0).tolist()
    some = rng.sample(used, min(len(used), _USED_A_STEP))
    others = rng.sample(unused, min(len(unused), _TEXTS_A_STEP - len(some)))
    stands_for = [len(kind) / len(drawn) for kind, drawn in ((used, some), (unused, others)) for _ in drawn]
    return some + others, choice.odds[some + others] + np.log(stands_for, dtype=np.float32)


def _fit(model: Any, tokenizer: Any, choices: Sequence[Choice], steps: int, advance: Callable[[float], None]) -> None:
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    rng, updates = random.Random(0), max(1, steps // _CHOICES_AN_UPDATE)
    # Dropout costs a CPU a third more, and a run this short does not need it.
    model.to(device).eval()
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda at: min((at + 1) / (_WARM_UP_SHARE * updates + 1), max(0.0, 1 - at / updates))
    )
    order: list[Choice] = []
    for step in range(1, steps + 1):
        order = order or rng.sample(list(choices), len(choices))
        choice = order.pop()
        places, odds = _sample(choice, rng)
        given = pair_inputs(tokenizer, choice.context, [choice.texts[at] for at in places])
        scores = model(**{name: torch.from_numpy(ids).to(device) for name, ids in given.items()})[:, 0]
        wanted = torch.from_numpy(choice.used[places] / choice.used[places].sum()).to(device)
        loss = -(wanted * torch.log_softmax(torch.from_numpy(odds).to(device) + SALIENCE_WEIGHT * scores, 0)).sum()
        loss.backward()
        if step % _CHOICES_AN_UPDATE == 0 or step == steps:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        advance(loss.item())
    model.to("cpu")


def _export(model: Any, tokenizer: Any, folder: Path) -> bytes:
    """With 8-bit weights, which are a quarter of the size and about twice as fast on a CPU."""
    example = pair_inputs(tokenizer, "a question", ["a text", "another, longer text"])
    with warnings.catch_warnings():
        # Tracing warns of every branch on a shape, and of its successor, which needs one more package.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            tuple(map(torch.from_numpy, example.values())),
            folder / "exact.onnx",
            input_names=list(example),
            output_names=["logits"],
            dynamic_axes={name: {0: "texts", 1: "pieces"} for name in example},
            opset_version=_OPSET,
            dynamo=False,
        )
    # It advises every caller, through the root logger, to run an optimiser that this model does not need.
    logging.disable(logging.WARNING)
    try:
        quantize_dynamic(folder / "exact.onnx", folder / MODEL_FILE, weight_type=QuantType.QUInt8, per_channel=True)
    finally:
        logging.disable(logging.NOTSET)
    return (folder / MODEL_FILE).read_bytes()


def train(choices: Sequence[Choice], base: str, steps: int, advance: Callable[[float], None]) -> dict[str, bytes]:
    """The files of a fine-tuned `base`, by name. A step takes one choice, and tells `advance` its loss."""
    torch.manual_seed(0)
    pretrained, vocabulary = _pretrained(base)
    with TemporaryDirectory(prefix="memex-") as name:
        (folder := Path(name)).joinpath(TOKENIZER_FILE).write_bytes(vocabulary)
        model, tokenizer = _Scores(pretrained), open_tokenizer(folder / TOKENIZER_FILE)
        _fit(model, tokenizer, choices, steps, advance)
        return {TOKENIZER_FILE: vocabulary, MODEL_FILE: _export(model, tokenizer, folder)}
