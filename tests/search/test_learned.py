"""Model files behind recall: used when they are good, done without in the open when they are not."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from memex.evals.training.network import Network, export
from memex.evals.training.promotion import install
from tests.support.chat import long_chat, post, user
from tests.traces.traffic import ACME, BOLT, FACT, QUESTION, TENANTS, trace_of

OTHERS = {turn: f"The climbing gym on street {turn} has a locker room." for turn in range(8, 24)}


def model(price):
    """`hybrid`'s own ranking, at a price."""

    def passing(column):
        none = np.zeros(0, np.float32)
        return Network([column], np.ones(1, np.float32), 0, none.reshape(1, 0), none, none)

    return export({"utility": passing("prior"), "assembler": passing("share")}, {"price": price})


def ask(rig, turns, headers=None):
    reply = post(rig, [*long_chat(turns, {5: FACT} | OTHERS), user(QUESTION)], headers)
    trace = trace_of(rig, reply, headers)
    return trace["degraded"], trace["served"]["scores"]


def test_a_model_and_the_folders_made_for_it_are_private(tmp_path):
    for price in (0, 0.5):
        install(model(price=price), tmp_path / "data" / "models" / "acme.onnx")
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes == {"data": 0o700, "models": 0o700, "acme.onnx": 0o600, "acme.onnx.previous": 0o600}


def test_a_promotion_takes_effect_without_a_restart_and_for_its_tenant_alone(start, upstream, tmp_path):
    rig, path = start(TENANTS, recall={"selector": "learned"}), tmp_path / "data" / "models" / "acme.onnx"
    degraded, plain = ask(rig, 40, ACME)
    assert not degraded and len(plain) > 10
    install(model(price=0.5), path)
    degraded, frugal = ask(rig, 41, ACME)
    assert not degraded and len(frugal) <= 2 and FACT in upstream.seen[-1].text
    assert len(ask(rig, 41, BOLT)[1]) > 10
    install(model(price=0), path)
    assert len(ask(rig, 42, ACME)[1]) > 10
    assert path.with_name("acme.onnx.previous").read_bytes() == model(price=0.5)


def test_a_model_trained_by_the_first_release_still_ranks(start, upstream, tmp_path):
    columns, none = ["prior", "rule_for_request", "query_to_assistant", "user_acknowledges"], np.zeros(0, np.float32)
    heads = {
        name: Network(read, np.eye(len(read), dtype=np.float32)[0], 0, none.reshape(len(read), 0), none, none)
        for name, read in (("utility", columns), ("assembler", ["share"]))
    }
    (tmp_path / "m.onnx").write_bytes(with_basis(export(heads, {"price": 0.5}), "44372cd8e2ee"))
    degraded, scores = ask(start(recall={"selector": "learned", "model": str(tmp_path / "m.onnx")}), 40)
    assert not degraded and len(scores) <= 2 and FACT in upstream.seen[-1].text


def with_basis(content, basis):
    loaded = onnx.load_from_string(content)
    card = json.loads(loaded.metadata_props[0].value)
    helper.set_model_props(loaded, {"memex": json.dumps(card | {"basis": basis})})
    return loaded.SerializeToString()


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "Cannot read"), (b"not onnx", "is not a model"), (with_basis(model(0), "other"), "another version")],
)
def test_a_bad_model_leaves_hybrid_in_its_place_and_says_why(start, upstream, tmp_path, caplog, content, cause):
    if content:
        (tmp_path / "m.onnx").write_bytes(content)
    degraded, _ = ask(start(recall={"selector": "learned", "model": str(tmp_path / "m.onnx")}), 40)
    assert degraded == ["recall"] and FACT in upstream.seen[-1].text
    assert any(cause in getattr(record, "cause", "") for record in caplog.records)


def cross_encoder(folder, word):
    """A real ONNX model with a BERT's inputs, which likes a second text that holds `word`."""
    specials = ["[UNK]", "[CLS]", "[SEP]"]
    vocabulary = {token: at for at, token in enumerate([*specials, word])}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": None,
        "decoder": None,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 2], "cls": ["[CLS]", 1]},
        "model": {"type": "WordPiece", "vocab": vocabulary, "unk_token": "[UNK]"}
        | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    nodes = [
        helper.make_node("Mul", ["input_ids", "token_type_ids"], ["second"]),
        helper.make_node("Gather", ["worth", "second"], ["each"]),
        helper.make_node("ReduceMax", ["each"], ["logits"], axes=[1]),
    ]
    names = ("input_ids", "attention_mask", "token_type_ids")
    given = [helper.make_tensor_value_info(name, TensorProto.INT64, [None, None]) for name in names]
    result = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [None, 1])
    worth = numpy_helper.from_array(np.array([0, 0, 0, 100], np.float32), "worth")
    graph = helper.make_graph(nodes, "pair", given, [result], [worth])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "model.onnx"
    )


def test_a_cross_encoder_lifts_the_page_that_it_likes(start, upstream, tmp_path):
    cross_encoder(tmp_path, "17")
    policy = {"top_k": 2, "rerank_top": 64}
    ask(start(recall=policy), 40)
    assert OTHERS[17] not in upstream.seen[-1].text
    degraded, _ = ask(start(recall=policy | {"reranker": str(tmp_path)}), 41)
    assert not degraded and OTHERS[17] in upstream.seen[-1].text and FACT in upstream.seen[-1].text


def test_a_missing_cross_encoder_costs_reranking_only(start, upstream, tmp_path):
    degraded, _ = ask(start(recall={"reranker": str(tmp_path / "nowhere")}), 40)
    assert degraded == ["recall"] and FACT in upstream.seen[-1].text


def test_running_a_model_leaves_no_telemetry_in_the_home_folder(tmp_path):
    cross_encoder(tmp_path, "word")
    (home := tmp_path / "home").mkdir()
    code = "import sys; from memex.search.models.encoder import open_session; open_session(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.onnx"], env={"HOME": str(home)}, check=True)
    assert list(home.iterdir()) == []
