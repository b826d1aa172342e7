"""Running a measuring command in this process, with no encoder to download."""

import json

import yaml
from typer.testing import CliRunner

from memex.cli.app import app
from memex.policies.recall.analyzer import terms


def config(folder, **settings):
    path = folder / "memex.yaml"
    path.write_text(yaml.safe_dump({"data_dir": "data", "index": {"encoder": None}} | settings))
    return path


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def as_json(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def read_off(messages):
    """A model with no knowledge: the sentence of its prompt that is most like the question."""
    question = next(m["content"] for m in reversed(messages) if m["role"] == "user").partition("\n\n")[0]
    text = "\n".join(m.get("content") or "" for m in messages).replace(question, "")
    sentences = text.replace("? ", "\n").replace(". ", "\n").splitlines()
    return max(sentences, key=lambda sentence: len(set(terms(sentence)) & set(terms(question))))
