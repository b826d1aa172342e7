"""`memex bench search` at its smallest, with segments built in this process."""

import json

import pytest
from typer.testing import CliRunner

from memex.cli.app import app
from memex.cli.bench import search as bench_search
from memex.evals.bench.search import measuring
from memex.search.disk import builder_process


def test_it_reports_both_tiers_exactness_and_sizes(tmp_path, monkeypatch):
    from memex.search.disk.builder import merge

    monkeypatch.setattr(builder_process.BuilderProcess, "merge", lambda self, plan: merge(plan))
    monkeypatch.setattr(bench_search, "alone", lambda work, *arguments: work(*arguments))
    monkeypatch.setattr(measuring, "EMBED_S", 0)
    command = ["bench", "search", "--tokens", "20k", "--queries", "3", "--work-dir", str(tmp_path), "--json"]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 0, result.output
    (row,) = json.loads(result.stdout)["sizes"]
    assert list(row["tiers"]) == ["hot", "cold"] and row["segment_rows"] == [row["vectors"]]
    assert row["top_10_kept"] >= 0.95 and row["index_mib"] > 0
    for tier in row["tiers"].values():
        assert abs(tier["tokens"] - 20_000) < 2000 and tier["source_in_top_10"] >= 0.9
    result = CliRunner().invoke(app, [*command[:-1], "--session"])
    assert result.exit_code == 0 and "20,000" in result.output, result.output


@pytest.mark.parametrize("flags", [["--tokens", "many"], ["--tokens", "5"], ["--build-only"]])
def test_bad_options_are_refused_by_name(flags):
    result = CliRunner().invoke(app, ["bench", "search", *flags])
    assert result.exit_code == 2 and flags[0] in result.output
