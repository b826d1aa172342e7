"""`memex eval long-horizon`, against a scripted model that knows only what its prompt holds."""

import json

import pytest

from memex.config.loader import build_config
from memex.errors import BadInput, MemexError, UpstreamError
from memex.evals.answers.endpoint import Journal, open_endpoint, said
from memex.evals.answers.report import public_name
from memex.evals.harness.scripted import Say, tool_call
from memex.evals.long_horizon.story import states, stock, story
from memex.policies.text.analyzer import terms
from tests.evals.commands import as_json, config, read_off, run
from tests.support.chat import error, in_turn, strict, tool_names, user

SMALL = ("--seeds", 1, "--turns", 24, "--probes", 4, "--window", 1200, "--budget", 200)


def reader(seen):
    return Say(read_off(seen.json["messages"]))


@pytest.fixture
def command(upstream, tmp_path):
    upstream.script = strict(reader, check_schema=False)
    return ("eval", "long-horizon", *SMALL, "-c", config(tmp_path), "--upstream", upstream.url, "--model", "m")


def by_arm(report, column):
    return {row["arm"]: row[column] for row in report["results"]}


def test_only_memex_answers_from_evicted_turns_and_only_probes_reach_the_model(command, upstream):
    report = as_json(*command)
    assert by_arm(report, "by_seed") == {"tail": "0", "memex": "4", "decoy": "0"}
    assert set(by_arm(report, "controls").values()) == {"2 of 2"}
    assert set(by_arm(report, "tail_order").values()) == {"ok"}
    assert 12 < len(upstream.seen) <= 18


def test_without_recall_the_model_must_search_and_can_be_made_to(command, upstream):
    def searches_if_forced(seen):
        last = seen.json["messages"][-1]
        if isinstance(seen.json.get("tool_choice"), dict):
            assert "memory_search" in tool_names(seen)
            return Say(None, [tool_call("c1", "memory_search", {"query": last["content"]})])
        return reader(seen)

    upstream.script = strict(searches_if_forced, check_schema=False)
    unforced, forced = (as_json(*command, "--variant", "tools", *flag) for flag in ((), ["--force-search"]))
    assert by_arm(unforced, "by_seed")["memex"] == "0"
    assert by_arm(forced, "by_seed") == {"tail": "0", "memex": "4", "decoy": "0"}
    assert by_arm(forced, "used_tools") == {"tail": 0, "memex": 4, "decoy": 4}


def test_a_dry_run_calls_no_model_and_claims_no_answers(command, upstream):
    report = as_json(*command, "--dry-run")
    assert not upstream.seen and "correct" not in report["results"][0]
    assert by_arm(report, "fact_in_prompt") == {"tail": 0, "memex": 100, "decoy": 0}
    assert "18 requests" in report["notes"][-1]


def test_a_broken_run_resumes_and_its_report_holds_no_key_address_or_path(command, upstream, tmp_path):
    out = tmp_path / "out"
    command = (*command, "--out", out, "--api-key", "sk-secret", "--param", "user=secret", "--concurrency", 1)
    command += ("--model", tmp_path / "weights", "--param", "temperature=0")
    upstream.script = lambda seen: reader(seen) if len(upstream.seen) < 9 else error(402, "Out of credit")
    with pytest.raises(UpstreamError, match=r"402.*Out of credit"):
        run(*command)
    assert upstream.seen[0].headers["authorization"] == "Bearer sk-secret"
    assert upstream.seen[0].json["temperature"] == 0
    answered = {seen.body for seen in upstream.seen[:8]}
    with (out / "answers.jsonl").open("a") as journal:
        journal.write('{"request": "cut sho')
    upstream.script, upstream.seen = reader, []
    assert "100.0" in run(*command).stdout
    assert upstream.seen and not answered & {seen.body for seen in upstream.seen}
    shared = (out / "report.md").read_text() + (out / "report.json").read_text()
    assert "weights" in shared and not any(word in shared for word in ("secret", "127.0.0.1", str(tmp_path)))
    assert json.loads((out / "report.json").read_text())["settings"]["temperature"] == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--model"),
        (["--model", "m"], "--upstream"),
        (["--dry-run", "--probes", 99], "room for"),
        (["--dry-run", "--window", "64k"], "still holds"),
        (["--dry-run", "--param", "oops"], "NAME=VALUE"),
        (["--dry-run", "--force-search"], "--variant tools"),
    ],
)
def test_a_mistake_names_its_cause(tmp_path, arguments, cause):
    with pytest.raises(BadInput, match=cause):
        run("eval", "long-horizon", *SMALL, "-c", config(tmp_path), *arguments)


def test_a_degraded_proxy_gives_no_figures(tmp_path):
    path = config(tmp_path, defaults={"recall": {"selector": "learned", "model": str(tmp_path / "missing.onnx")}})
    with pytest.raises(MemexError, match="would mislead"):
        run("eval", "long-horizon", *SMALL, "-c", path, "--dry-run")


@pytest.mark.parametrize("seed", range(3))
def test_a_value_stands_once_in_its_story_and_never_in_the_decoy(seed):
    made = story(seed, 100, 30)
    assert made == story(seed, 100, 30) and len(made.decoy) == len(made.messages)
    text, decoy = (" ".join(m["content"] for m in messages) for messages in (made.messages, made.decoy))
    for probe in made.probes:
        assert text.count(probe.answer) == 1 and states(made.messages[probe.position]["content"], probe.answer)
        assert states(decoy, probe.answer) == probe.control


def test_a_question_without_an_anchor_shares_no_term_with_its_fact():
    for sentence, _, plain, unanchored in stock()["facts"]:
        assert set(terms(sentence)) & set(terms(plain))
        assert not set(terms(sentence)) & set(terms(unanchored)), unanchored


@pytest.mark.parametrize(
    ("text", "right"), [("It is 4417.", True), ("$4,417", True), ("44170", False), ("A4417", False), ("441 7", False)]
)
def test_grading_is_by_the_exact_value(text, right):
    assert states(text, "4417") is right


def test_the_endpoint_is_asked_again_after_a_passing_error(upstream, tmp_path):
    upstream.script = in_turn(error(429, "Slow down"), Say("Hello."))
    settings = build_config({"data_dir": tmp_path, "upstreams": {"main": {"base_url": upstream.url}}})
    with open_endpoint(settings, settings.defaults, None, {}, Journal()) as endpoint:
        endpoint.first_wait_s = 0
        assert said(endpoint.complete({"model": "m", "messages": [user("Hi")]})) == "Hello."


@pytest.mark.parametrize(
    "reply",
    [
        {"choices": [{"message": {"content": "A", "tool_calls": [tool_call("c", "f", {"x": 1})]}}]},
        {"content": [{"type": "thinking", "thinking": "Hm"}, {"text": "A"}, {"name": "f", "input": {"x": 1}}]},
        {
            "output": [
                {"type": "reasoning", "content": [{"text": "Hm"}]},
                {"content": [{"text": "A"}]},
                {"name": "f", "arguments": '{"x": 1}'},
            ]
        },
    ],
)
def test_a_reply_reads_the_same_in_every_dialect(reply):
    assert said(reply) == 'A\nf({"x": 1})'


def test_a_report_keeps_a_hub_name_and_drops_a_path():
    names = ("org/model-7b", "/srv/alice/model-7b/", "C:\\alice\\model-7b", "~/model-7b", "../model-7b")
    assert list(map(public_name, names)) == ["org/model-7b", *["model-7b"] * 4]
