"""Search over the archive: hot indexes, the encoder, ingestion and the vector store. All of it can be rebuilt."""

from memex.policies.recall.tools import Hit, ToolOutput
from memex.store.search.memory import Memory, Steps
from memex.store.search.pools import Pool, PoolSource

__all__ = ["Hit", "Memory", "Pool", "PoolSource", "Steps", "ToolOutput"]
