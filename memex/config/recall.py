"""Settings for recall and search."""

from typing import Annotated, Literal

from memex.config.fields import AnyCase, Count, Section


class RecallPolicy(Section):
    """`recall:` in a policy."""

    selector: Annotated[Literal["none", "rule", "hybrid", "learned"], AnyCase] = "hybrid"
    budget_tokens: Count = 1800


class IndexSettings(Section):
    """`index:` at the top level."""

    encoder: str | None = "Xenova/all-MiniLM-L6-v2"
