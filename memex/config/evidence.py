"""Settings for traces and the ledger."""

from memex.config.fields import Section


class TraceSettings(Section):
    """`traces:` at the top level."""

    retention_days: float = 30
