"""Settings for the archive and its caches."""

from memex.config.fields import Count, Section


class StorageSettings(Section):
    """`storage:` at the top level."""

    cache_mib: Count = 512
    timeout_s: float = 10
