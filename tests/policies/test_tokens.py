import base64
import hashlib
import random

import pytest

from memex.config.model_specs import resolve_spec
from memex.policies import tokens
from memex.policies.messages import Media
from tests.support.chat import DATA, needs_data


def test_the_bundled_vocabulary_is_the_published_one():
    published = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
    assert hashlib.sha256(tokens.vocabulary()).hexdigest() == published


def test_text_is_split_as_tiktoken_splits_it(monkeypatch):
    import tiktoken
    from tiktoken_ext import openai_public

    ranks = {base64.b64decode(token): rank for rank, token in enumerate(tokens.vocabulary().split()[::2])}
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: ranks)
    published, rng = tiktoken.Encoding(**openai_public.o200k_base()), random.Random(0)
    parts = [*"aZ9 \t\r\n/.'ǅʰ汉\u0301٣🙂", "'s", "'LL", "'d", "Word", "HTTP", "1234", "   "]
    for text in ("".join(rng.choices(parts, k=rng.randint(1, 200))) for _ in range(500)):
        assert tokens.count(text) == len(published.encode_ordinary(text))


@needs_data
def test_counts_equal_the_recorded_ones_of_real_runs():
    import json

    paths = list((DATA / "mini-swe-agent").glob("*.json"))
    assert paths
    for path in paths:
        run = json.loads(path.read_text())
        counted = sum(tokens.count(message["content"]) for message in run["messages"])
        assert counted == pytest.approx(run["o200k_tokens"], abs=3)


@pytest.mark.parametrize("text", [" " * 300_000, "\ud83d", "\0", "<|endoftext|>", "🙂" * 20_000], ids=range(5))
def test_any_text_can_be_counted(text):
    assert 0 < tokens.count(text) <= len(text.encode(errors="surrogatepass"))


def test_clip_keeps_as_much_as_fits():
    rng = random.Random(1)
    for _ in range(50):
        text, limit = "".join(rng.choices(["word ", "汉字", "🙂", "x=1;\n"], k=600)), rng.randint(20, 300)
        head, tail = tokens.clip(text, limit), tokens.clip(text, limit, from_end=True)
        assert text.startswith(head) and text.endswith(tail)
        assert all(limit * 0.6 <= tokens.count(part) <= limit for part in (head, tail))


@pytest.mark.parametrize(
    ("model", "width", "height", "low", "expected"),
    [
        ("gpt-4o", 1024, 1024, False, 765),
        ("gpt-4o", 2048, 4096, False, 1105),
        ("gpt-4o", 4096, 8192, True, 85),
        ("claude-sonnet-4-5", 1000, 1000, False, 1334),
        ("gemini-2.5-pro", 300, 300, False, 258),
        ("unknown", 1000, 1000, False, 1334),
    ],
)
def test_images_cost_what_their_provider_says(model, width, height, low, expected):
    assert tokens.count_media(Media("image", 0, width, height, low), resolve_spec(model, {})) == expected
