"""Reading an end user's profile out of a workspace's indexes."""

from collections import defaultdict
from dataclasses import replace

from memex.policies.recall import profile, superseding
from memex.policies.recall.profile import Statement
from memex.search.disk.base import key_of
from memex.search.gather import Gatherer, OtherSessions
from memex.search.models.embedding import unpack

_READ_CHUNKS, _CLOSELY_READ = 4000, 160


def read(gatherer: Gatherer, others: OtherSessions, seconds: float) -> list[Statement]:
    """The statements of a user's profile, strongest first.

    It spends up to `seconds` on vectors that are not made yet.
    """
    tenant, embeddings = others.group.tenant, gatherer.embeddings
    has_encoder = embeddings.encoder() is not None
    part = gatherer.part(others, (), None, seconds, [profile.SUBJECT])
    places, texts, turns, lasting = part.index.typed(part.numbers, _READ_CHUNKS)
    chunks = defaultdict[int, list[tuple[str, float]]](list)
    for at, text, chance in zip(places, texts, lasting.tolist(), strict=True):
        chunks[at].append((text, chance))
    sources = {at: part.index.source(int(part.numbers[at]), 0, part.origin(at) if part.origin else "") for at in chunks}
    worded = {
        Statement(text, one.page.id, one.origin, one.page.time): odds
        for at, one in sources.items()
        for text, odds in profile.candidates(one.page, one.text, chunks[at])
    }
    # Rules come first, and so does what may take one back: without that, a withdrawn rule would stand again.
    of_rules = {one for one in worded if superseding.is_rule(one.text) or superseding.takes_back(one.text)}
    best = set(sorted(worded, key=lambda one: (one in of_rules, worded[one], one.time))[-_CLOSELY_READ:])
    best |= {one for one in of_rules if superseding.withdraws(one.text)}
    said = sorted((one for one in worded if one in best), key=lambda one: one.time)
    keys = [key_of(tenant, one.text) for one in said]
    found = embeddings.of_texts(tenant, dict(zip(keys, (one.text for one in said), strict=True))) if has_encoder else {}
    if said and found.keys() == set(keys) and turns.size:
        vectors = unpack([found[key] for key in keys])
        chances = embeddings.lasting(vectors).tolist()
    else:
        vectors, turns = profile.word_vectors([one.text for one in said]), profile.word_vectors(texts)
        chances = [None] * len(said)
    said = [replace(one, strength=profile.strength(worded[one], p)) for one, p in zip(said, chances, strict=True)]
    return profile.consolidate(said, vectors, turns, [sources[at].page.time for at in places])
