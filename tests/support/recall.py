"""Pages, selections and encoders for the tests of recall."""

import json
import os
import random
import re

import numpy as np
import pytest

from memex.config.recall import RecallPolicy
from memex.policies import tokens
from memex.policies.messages import Entry, Message
from memex.policies.pages import Page
from memex.policies.recall.query import from_situation
from memex.policies.recall.selector import Selector
from memex.policies.situation import Recall, Situation
from memex.policies.text.analyzer import text_hash
from memex.policies.text.chunker import LineChunker
from memex.search.hot.index import Index
from memex.search.hot.scoring import Part, match
from tests.support.chat import prose

REAL_ENCODER = os.environ.get("MEMEX_TEST_ENCODER")
needs_encoder = pytest.mark.skipif(not REAL_ENCODER, reason="MEMEX_TEST_ENCODER names no downloaded encoder")
DAY_S = 86_400
NOW = 20_000.5 * DAY_S
"""Noon on Friday, 4 October 2024."""
MEANINGS = (("dentist", "teeth"), ("puppy", "dog"), ("flight", "plane"))


def pages(*turns):
    """Each turn is a text, said by the user and the assistant in turn, or `(role, text)`, or `(role, text, time)`."""
    made = []
    for at, turn in enumerate(turns):
        role, text, time = (*((("user", "assistant")[at % 2], turn) if isinstance(turn, str) else turn), NOW)[:3]
        message = Message(role, text)
        made.append(
            Page((Entry(f"{text_hash(f'{at}{text}'):016x}"[::-1], at, time, tokens.count_message(message), message),))
        )
    return made


def filler(count=40, said=None):
    """Turns of meaningless words, but for those in `said`, which is by position."""
    rng = random.Random(count)
    return [(said or {}).get(at) or prose(rng, 30) for at in range(count)]


def select(turns, question, *, viewed=2, policy=None, selector=None, **situation):
    """What recall adds to `question` by words alone, with the last `viewed` turns in view."""
    history, policy, selector = pages(*turns), policy or RecallPolicy(), selector or Selector()
    recent = tuple((page.role, page.text) for page in history[-6:])
    in_view = frozenset(page.id for page in history[len(history) - viewed :])
    values = {"budget_tokens": policy.budget_for(), "window_tokens": 8000, "now": NOW} | situation
    snapshot, index = Situation(question, recent, history[0].text, in_view, **values), Index(LineChunker())
    if policy.gate and not selector.gate.opens(snapshot):
        return Recall()
    query = from_situation(snapshot)
    return selector.select(match([Part(index, index.add(history))], query, None, in_view), query, snapshot, policy)


def recalled(seen):
    """The recall in the last message that the upstream got."""
    found = re.search(r"<memex-recall>.*</memex-recall>", seen.json["messages"][-1]["content"], re.DOTALL)
    return found[0] if found else ""


def write_encoder(folder, seed=0):
    """A real ONNX model of one layer, to which the words of each of `MEANINGS` mean the same and others little."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    vocabulary = {word: at for at, word in enumerate(["[UNK]", *(word for group in MEANINGS for word in group)])}
    meanings = np.random.default_rng(seed).normal(size=(1 + len(MEANINGS), 64))
    table = np.concatenate((meanings[:1] / 50, meanings[1:].repeat(2, axis=0))).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["states"])],
        "encoder",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "pieces"])],
        [helper.make_tensor_value_info("states", TensorProto.FLOAT, ["batch", "pieces", 64])],
        [numpy_helper.from_array(table, "table")],
    )
    folder.mkdir(exist_ok=True)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "model.onnx"
    )
    pieces = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": None,
        "decoder": None,
        "model": {"type": "WordPiece", "vocab": vocabulary, **pieces},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return str(folder)
