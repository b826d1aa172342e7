"""The part of a long page that matched."""

from memex.policies.recall.matches import Floats, Source

GAP = " … "
_LABEL_TOKENS = 10
"""A page this much over a limit is still quoted whole: its count includes the framing of a message."""


def excerpt(source: Source, scores: Floats, limit_tokens: int) -> list[str]:
    """The best runs of chunks that take about `limit_tokens`, in order. An empty run marks an end that was cut."""
    text, size = source.text, source.page.tokens
    if size <= limit_tokens + _LABEL_TOKENS:
        return [text.strip()]
    spans: list[tuple[int, int]] = source.spans.tolist()
    values: list[float] = scores[source.first : source.first + len(spans)].tolist()
    best = values.index(max(values))
    room = limit_tokens * len(text) // size
    chosen: list[tuple[int, int]] = []
    # Among chunks that say little by themselves, those next to the best one come first.
    for chunk in sorted(range(len(values)), key=lambda at: -values[at] - 0.3 / (1 + abs(at - best))):
        start, end = spans[chunk]
        if chosen and end - start > room:
            break
        chosen.append((start, end))
        room -= end - start
    runs: list[list[int]] = []
    for start, end in sorted(chosen):
        if runs and (start <= runs[-1][1] or text[runs[-1][1] : start].isspace()):
            runs[-1][1] = max(end, runs[-1][1])
        else:
            runs.append([start, end])
    before, after = [""] * (runs[0][0] > spans[0][0]), [""] * (runs[-1][1] < spans[-1][1])
    return [*before, *(text[start:end] for start, end in runs), *after]
