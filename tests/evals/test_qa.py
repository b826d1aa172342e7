"""`memex eval qa`, on a small file in LoCoMo's format."""

import json
import shlex
import sys

import pytest

from memex.errors import MemexError
from memex.evals.answers.qa import contains, f1
from memex.evals.harness.scripted import Say
from tests.evals.commands import as_json, config, locomo, read_off
from tests.support.chat import size, strict


def test_answers_are_graded_under_each_arm_and_the_report_quotes_no_data(upstream, tmp_path):
    def model(seen):
        prompt = seen.json["messages"][-1]["content"]
        if seen.json["model"] == "grader":
            return Say(f"Verdict: {'yes' if 2 in (prompt.count('Ghent'), prompt.count('Turku')) else 'no'}")
        return Say(read_off(seen.json["messages"]))

    upstream.script = strict(model, check_schema=False)
    (tmp_path / "set.json").write_text(json.dumps([locomo("one", "Ghent"), locomo("two", "Turku")]))
    arms = [word for arm in ("tail", "memex", "decoy", "full") for word in ("--arm", arm)]
    target = ("--upstream", upstream.url, "--model", "gpt-4o", "--judge", "grader", "--window", 1000)
    report = as_json("eval", "qa", tmp_path / "set.json", "-c", config(tmp_path), *arms, *target)
    for column in ("contains", "judged_correct"):
        found = {row["arm"]: row[column]["mean"] for row in report["results"]}
        assert found == {"tail": 0, "memex": 100, "decoy": 0, "full": 100}
    assert sum(size(seen.json) > 1000 for seen in upstream.seen) == 2
    assert "model-labelled" in report["notes"][1] and "Ghent" not in json.dumps(report)


@pytest.mark.parametrize(
    ("answer", "score", "held"),
    [("The red barn.", 1, True), ("a big red barn door", 2 / 3, True), ("red barns", 0.5, False), ("", 0, False)],
)
def test_scores_ignore_case_punctuation_and_articles(answer, score, held):
    assert (f1(answer, "Red barn"), contains(answer, "Red barn")) == (pytest.approx(score), held)


READER = """import re, sys
prompt = sys.stdin.read()
assert prompt.rstrip().endswith("</user>")
print(*re.findall("Ghent|Turku", prompt)[-1:])"""


def test_answers_can_come_from_a_command(tmp_path):
    (tmp_path / "set.json").write_text(json.dumps([locomo("one", "Ghent"), locomo("two", "Turku")]))
    asked = ("eval", "qa", tmp_path / "set.json", "-c", config(tmp_path), "--window", 1000, "--command")
    report = as_json(*asked, shlex.join([sys.executable, "-c", READER]), "--arm", "tail", "--arm", "memex")
    assert {row["arm"]: row["contains"]["mean"] for row in report["results"]} == {"tail": 0, "memex": 100}
    assert "stdin" not in json.dumps(report)
    failing = shlex.join([sys.executable, "-c", "exit('not signed in')"])
    for command, cause in ((failing, "status 1: not signed in"), ("no-such-client", "no program"), ("'", "takes a")):
        with pytest.raises(MemexError, match=cause):
            as_json(*asked, command)
