"""Memex: an endless conversation for any LLM client."""

__version__ = "0.1.0"
