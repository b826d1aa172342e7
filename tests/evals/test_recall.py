"""`memex eval recall`: its readers, its score, and the planted facts."""

import json

import pytest
from typer.testing import CliRunner

from memex.cli.app import app
from memex.config.recall import IndexSettings, RecallPolicy
from memex.errors import BadInput
from memex.evals.recall import datasets, generated, planted
from memex.evals.recall.scoring import estimate, evidence_recall
from memex.evals.recall.stage import stage
from tests.support.chat import DATA, needs_data
from tests.support.process import LONG
from tests.support.recall import REAL_ENCODER, filler, needs_encoder, write_encoder

FACT, QUESTION = "My dentist is Dr Okoro, and her practice is by the old mill.", "Who is my dentist?"
TEXTS = filler(160, {20: FACT})
ROLES = ("user", "assistant")


@pytest.fixture
def published(tmp_path):
    """One conversation in each publisher's format."""
    turns = [{"speaker": ("Ann", "Bo")[at % 2], "dia_id": f"D1:{at}", "text": text} for at, text in enumerate(TEXTS)]
    asked = [{"question": QUESTION, "answer": "Okoro", "evidence": ["D1:20"], "category": kind} for kind in (4, 5)]
    chat = {"speaker_a": "Ann", "speaker_b": "Bo", "session_1": turns, "session_1_date_time": "1:56 pm on 8 May, 2023"}
    session = [{"role": ROLES[at % 2], "content": text, "has_answer": at == 20} for at, text in enumerate(TEXTS)]
    sample = {"question_id": "q", "question_type": "single-session-user", "question": QUESTION, "answer": "Okoro"}
    batch = [{"role": ROLES[at % 2], "id": at, "content": f"{text} ->-> 1,{at}"} for at, text in enumerate(TEXTS)]
    probes = {
        "knowledge_update": [{"question": QUESTION, "answer": "Okoro", "source_chat_ids": {"updated_info": [20]}}],
        "abstention": [{"question": "Who is my vet?"}],
    }
    files = {
        "locomo.json": [{"sample_id": "conv", "conversation": chat, "qa": asked}],
        "longmemeval_s": [sample | {"haystack_dates": ["2023/05/08 (Mon) 02:21"], "haystack_sessions": [session]}],
        "100K/1/chat.json": [{"batch_number": 1, "turns": [batch]}],
        "100K/1/probing_questions.json": probes,
    }
    for name, value in files.items():
        (tmp_path / "sets" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sets" / name).write_text(json.dumps(value))
    return tmp_path / "sets"


def test_each_format_is_read_with_its_evidence(published):
    conversations = datasets.load(published)
    assert [conversation.dataset for conversation in conversations] == ["BEAM 100K", "LoCoMo", "LongMemEval"]
    for conversation in conversations:
        (question,) = conversation.questions
        assert ([conversation.turns[at].said for at in question.evidence], question.answer) == ([FACT], "Okoro")


@needs_data
def test_the_published_sets_are_read():
    counts = [sum(len(one.questions) for one in datasets.load(DATA / name)) for name in ("locomo", "beam/100K")]
    assert counts == [760, 179]


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "cannot read"), ("[1]", "no LoCoMo"), ('[{"qa": [], "conversation": {}}]', "format")]
)
def test_other_data_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "odd.json").write_text(text)
    with pytest.raises(BadInput, match=cause):
        datasets.load(tmp_path / "odd.json")


@pytest.mark.parametrize(
    ("content", "after"), [(None, None), ([{"type": "text", "text": "Hi"}], 1), ("Hi", 0), ("Hi", 2)]
)
def test_a_labelled_chat_that_cannot_be_asked_is_refused(tmp_path, content, after):
    question = {"text": "What?", "evidence": [0], "after": after}
    chat = {"messages": [{"role": "user", "content": content}], "questions": [question]}
    (tmp_path / "odd.json").write_text(json.dumps([chat]))
    with pytest.raises(BadInput, match=r"'content'|'after'"):
        datasets.load(tmp_path / "odd.json")


def test_an_excerpt_earns_its_share_of_a_turn():
    words = [f"w{n}" for n in range(17)]
    turn = " ".join(words)
    assert evidence_recall([turn], "\n".join(words)) == 1
    assert evidence_recall([turn], " ".join(words[:12])) == 0.5
    assert evidence_recall([turn], " ".join(reversed(words))) == 0
    assert evidence_recall([turn, "too short"], "It was too short") == 0.5


def test_an_interval_narrows_with_more_questions():
    few, many = estimate([0, 1] * 5), estimate([0, 1] * 200)
    assert few.low < many.low < many.mean == 50 < many.high < few.high


def test_the_command_reports_memex_beside_its_baselines(published, tmp_path):
    config = tmp_path / "memex.yaml"
    config.write_text(json.dumps({"index": {"encoder": write_encoder(tmp_path / "encoder")}}))
    arguments = ["eval", "recall", str(published), "--config", str(config), "--budget", "600", "--budget", "300"]
    result = CliRunner().invoke(app, [*arguments, "--speed", "--json"], catch_exceptions=False)
    report = json.loads(result.stdout)
    assert [row["category"] for row in report["categories"] if row["dataset"] == "LoCoMo"] == ["all", "single-hop"]
    for row in report["categories"]:
        assert [row[method]["mean"] for method in ("memex", "bm25", "dense", "tail")] == [100, 100, 100, 0]
    assert [row["budget_tokens"] for row in report["matrix"]] == [300, 600] * 3
    assert report["speed"][0]["selection_ms"] > 0


@pytest.mark.parametrize("held_out", [False, True])
def test_planted_answers_stand_nowhere_else(held_out):
    for sample in generated.held_out(seed=0) if held_out else generated.samples(seed=0):
        text = json.dumps(sample.messages, ensure_ascii=False)
        assert len(sample.probes) == 20 + 20 * held_out
        assert [probe.answer for probe in sample.probes if text.count(probe.answer) != 1] == []


def test_the_fit_never_meets_a_held_out_fact():
    fitted = json.dumps(planted.material(), ensure_ascii=False)
    facts = [probe.fact for sample in generated.held_out(seed=0) for probe in sample.probes]
    assert [fact for fact in facts if json.dumps(fact, ensure_ascii=False) in fitted] == []


def test_chinese_facts_come_back_by_their_own_words_alone():
    with stage(IndexSettings(encoder=None)) as staged:
        result = generated.facts(staged, RecallPolicy(), planted.chinese_chat(300 if LONG else 70))
    assert min(result["found"], result["found_in_a_row"]) >= 19


def test_the_gate_saves_most_of_what_recall_on_every_turn_costs():
    messages = planted.chat(300 if LONG else 70).messages
    with stage(IndexSettings(encoder=None)) as staged:
        gated, always = (generated.gate(staged, RecallPolicy(gate=gate), "chat", messages) for gate in (True, False))
    assert gated["cost"] < 0.6 * always["cost"] and gated["prefix_breaks"] < always["prefix_breaks"] / 2
    assert gated["fired"] < always["fired"]


@needs_encoder
@pytest.mark.parametrize("make", [planted.chat, planted.agent_run])
def test_paraphrased_questions_find_their_facts(make):
    with stage(IndexSettings(encoder=REAL_ENCODER)) as staged:
        result = generated.facts(staged, RecallPolicy(), make() if LONG else make(36))
    assert result["found"] >= 17


@pytest.mark.skipif(not LONG, reason="recall pays off against going direct only in a long chat")
def test_a_long_chat_with_recall_costs_far_less_than_going_direct():
    with stage(IndexSettings(encoder=None)) as staged:
        assert generated.gate(staged, RecallPolicy(), "chat", planted.chat(300).messages)["cost"] <= 0.7
