"""The index in memory, and the encoder that fills it."""

import numpy as np
import pytest

from memex.config.recall import IndexSettings
from memex.errors import ConfigError
from memex.policies.recall.kinds import Classifier, Kind
from memex.policies.recall.query import from_text
from memex.policies.text.chunker import LineChunker
from memex.search.hot.cache import HotIndexes
from memex.search.hot.index import Index
from memex.search.hot.scoring import Part, match
from memex.search.models.encoder import OnnxEncoder, locate
from memex.search.models.rough import RoughEncoder
from tests.support.recall import REAL_ENCODER, filler, needs_encoder, pages, write_encoder


def load(folder, **more):
    settings = IndexSettings(encoder=str(folder), **more)
    return OnnxEncoder(settings, *locate(settings, download=False))


def test_a_sibling_branch_in_the_same_index_moves_no_score():
    path, shared, alone = pages(*filler(said={4: "The spare key."})), Index(LineChunker()), Index(LineChunker())
    shared.follow([*path[:10], *pages(*["key key river"] * 30)[10:]])
    one, other = (match([Part(i, i.follow(path))], from_text("river key"), None) for i in (shared, alone))
    assert one.lexical.max() > 0 and np.array_equal(one.lexical, other.lexical)
    assert np.array_equal(one.facts, other.facts)


def test_growing_page_by_page_gives_what_one_batch_gives():
    path, grown, whole = pages(*filler(200)), Index(LineChunker()), Index(LineChunker())
    for end in range(1, len(path)):
        grown.follow(path[:end])
    one, other = (match([Part(i, i.follow(path))], from_text("river violin"), None) for i in (grown, whole))
    assert np.array_equal(one.lexical, other.lexical) and np.array_equal(one.facts, other.facts)


def test_the_scan_by_signs_finds_the_nearest_of_thousands():
    rng, index = np.random.default_rng(0), Index(LineChunker())
    numbers = index.add(pages(*(f"Note {at}." for at in range(3000))))
    vectors = rng.normal(size=(3000, 384)).astype(np.float32) / 384**0.5
    index.set_vectors(np.arange(3000), vectors)
    for target in (0, 1234, 2999):
        query = 0.4 * vectors[target] + 0.9 * rng.normal(size=384).astype(np.float32) / 384**0.5
        cosine = index.measure(numbers, np.empty(0, np.int64), query).cosine
        assert cosine.argmax() == target
        assert cosine[target] == pytest.approx(vectors[target] @ query / np.linalg.norm(query), abs=0.04)


def test_what_users_said_gets_vectors_first_and_the_newest_before_the_rest():
    index = Index(LineChunker())
    numbers = index.add(pages("old", "answer", ("tool", "output"), ("user", "new")))
    assert index.texts(index.wanted(numbers)) == ["new", "old", "answer"]
    assert index.texts(index.wanted(numbers, bulk=True)) == ["output"]


def test_the_least_recently_used_index_makes_way():
    hot = HotIndexes(LineChunker(), None, 200_000)
    for name in "abc":
        hot.of_tree("t", name, 40).add(pages(*filler()))
        hot.weigh("t", name)
    assert hot.size_bytes <= 200_000
    assert hot.of_tree("t", "c", 40).pages and not hot.of_tree("t", "a", 40).pages


def test_an_encoder_from_a_folder_gives_unit_vectors_whatever_the_batch_or_the_text(tmp_path):
    encoder = load(write_encoder(tmp_path))
    texts = ["my dentist", "sore teeth, " * 400, "a dog \ud83d\x00"]
    vectors = encoder.encode(texts)
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert np.allclose(vectors, [encoder.encode([text])[0] for text in texts], atol=1e-5)
    assert vectors[0] @ vectors[1] > 0.9 > vectors[0] @ vectors[2]


def test_an_encoders_name_changes_with_whatever_changes_its_vectors(tmp_path):
    one, other = write_encoder(tmp_path / "one"), write_encoder(tmp_path / "other", seed=1)
    names = [load(one).name, load(other).name, load(one, pooling="cls").name, load(one, text_prefix="passage: ").name]
    assert len(set(names)) == 4 and load(write_encoder(tmp_path / "copy")).name == names[0]


def test_a_wrong_folder_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"must hold tokenizer\.json"):
        load(tmp_path)
    with pytest.raises(ConfigError, match="there is no folder"):
        load(tmp_path / "absent")


@needs_encoder
def test_the_shipped_model_of_kinds_is_what_the_examples_give_and_knows_new_sentences():
    encoder = load(REAL_ENCODER)
    shipped, fitted = Classifier.of(encoder.name, None), Classifier.fit(encoder.encode)
    said = {
        "lasting": "I steer clear of red meat.",
        "advice": "Which tent should I get?",
        "own_past": "What was my blood type?",
    }
    vectors = encoder.encode(list(said.values()))
    assert np.allclose(shipped.chances(vectors), fitted.chances(vectors), atol=0.05)
    assert [Kind._fields[at] for at in shipped.chances(vectors).argmax(axis=1)] == list(said)


@needs_encoder
def test_a_rough_vector_is_near_the_encoders_own_for_the_same_subject():
    encoder = load(REAL_ENCODER)
    lines = ["nightly backups go to frostBucket", "the puppy chewed a slipper", "", "1234 !!"]
    rough = RoughEncoder(encoder).encode(lines)
    assert np.allclose(np.linalg.norm(rough, axis=1), 1, atol=1e-4)
    assert (encoder.encode(["Where are snapshots stored?", "What did the dog do?"]) @ rough.T).argmax(
        axis=1
    ).tolist() == [0, 1]
