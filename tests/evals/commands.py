"""Running a measuring command in this process, with no encoder to download."""

import json
import random

import yaml
from typer.testing import CliRunner

from memex.cli.app import app
from memex.policies.text.analyzer import terms
from tests.support.chat import prose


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


def locomo(name, town):
    rng = random.Random(name)
    turns = [{"speaker": "AB"[at % 2], "dia_id": f"D1:{at}", "text": prose(rng, 40)} for at in range(80)]
    turns[10]["text"] = f"My cousin opened a bakery in {town} last spring."
    chat = {"speaker_a": "A", "session_1_date_time": "1:00 pm on 8 May, 2023", "session_1": turns}
    question = {"question": "Where did the cousin open a bakery?", "answer": town, "evidence": ["D1:10"], "category": 4}
    return {"sample_id": name, "conversation": chat, "qa": [question]}
