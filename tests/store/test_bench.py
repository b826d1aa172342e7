"""`memex bench archive` runs, and its figures make sense."""

import json

import pytest
from typer.testing import CliRunner

from memex.cli.app import app
from tests.support.chat import long_chat
from tests.support.postgres import SERVER
from tests.support.process import LONG


def bench(*arguments):
    return json.loads(
        CliRunner().invoke(app, ["bench", "archive", "--json", *arguments], catch_exceptions=False).stdout
    )


def test_the_cold_tier_is_measured_on_the_text_that_is_given(tmp_path):
    (path := tmp_path / "chat.json").write_text(json.dumps(chat := long_chat(40)))
    figures = bench("--only", "cold", "--text", str(path))["cold"][str(path)]
    assert figures["text_mb"] == sum(len(message["content"]) for message in chat[1:]) / 1e6
    assert 0 < figures["cold_text"] < 0.4


def test_a_paged_chat_is_measured_with_its_views_and_traces(tmp_path):
    (path := tmp_path / "chat.json").write_text(json.dumps(long_chat(40)))
    (figures,) = bench("--only", "paged", "--smoke", "--text", str(path))["paged"].values()
    assert figures["turns"] == 30 and 16 < figures["text_kb"] < 16.8 and figures["after"] > 1


@pytest.mark.skipif(not LONG, reason="it starts a dozen processes")
def test_every_part_that_starts_servers_runs():
    result = bench("--smoke", *(["--postgres", SERVER] if SERVER else []))
    assert result["session"]["embedded"]["restarted_cpu_s"] > 0 and len(result["sessions"]["embedded"]) == 5
    assert len(result["replicas"]) == (3 if SERVER else 1)
