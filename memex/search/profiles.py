"""Reading an end user's profile out of a workspace's indexes."""

from dataclasses import replace

from memex.policies.recall import profile
from memex.policies.recall.profile import Statement
from memex.search.disk.base import key_of
from memex.search.gather import Gatherer, OtherSessions
from memex.search.models.embedding import unpack

_READ_CHUNKS, _LIKELY_CHUNKS = 4000, 120


def read(gatherer: Gatherer, others: OtherSessions, seconds: float) -> list[Statement]:
    """Strongest first. Up to `seconds` go to vectors that are not made yet."""
    tenant, embeddings = others.group.tenant, gatherer.embeddings
    has_encoder = embeddings.encoder() is not None
    part = gatherer.part(others, (), None, seconds, [profile.SUBJECT])
    places, texts, turns, lasting = part.index.typed(part.numbers, _READ_CHUNKS)
    if not has_encoder:
        turns, lasting = profile.word_vectors(texts), np.array(list(map(profile.by_wording, texts)), np.float32)
    sources = [part.index.source(int(part.numbers[at]), 0, part.origin(at) if part.origin else "") for at in places]
    likely = np.argsort(-lasting[::-1], kind="stable")[
        : min(_LIKELY_CHUNKS, np.count_nonzero(lasting >= profile.LIKELY))
    ]
    said = [
        Statement(text, sources[at].page.id, sources[at].origin, sources[at].page.time)
        for at in sorted(len(texts) - 1 - likely)
        for text in profile.candidates(texts[at], sources[at].text)
    ]
    said = sorted(dict.fromkeys(said), key=lambda one: one.time)
    if not said:
        return []
    if has_encoder:
        keys = [key_of(tenant, one.text) for one in said]
        found = embeddings.of_texts(tenant, {key: one.text for key, one in zip(keys, said, strict=True)})
        if len(found) < len(set(keys)):
            return []
        vectors = unpack([found[key] for key in keys])
        chances = embeddings.lasting(vectors).tolist()
    else:
        vectors, chances = profile.word_vectors([one.text for one in said]), [profile.by_wording(s.text) for s in said]
    said = [replace(one, strength=chance) for one, chance in zip(said, chances, strict=True)]
    return profile.consolidate(said, vectors, turns, [source.page.time for source in sources])
