"""Memex: an endless conversation for any LLM client.

The names here are the whole public Python API. They load on first use: vLLM imports this package for the KV connector.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memex.api import Archive, Page, Window
    from memex.errors import MemexError
    from memex.policies.recall.tools import Hit
    from memex.policies.text.triples import Fact

__version__ = "0.1.0"
__all__ = ["Archive", "Fact", "Hit", "MemexError", "Page", "Window"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'memex' has no attribute {name!r}")
    return getattr(import_module("memex.errors" if name == "MemexError" else "memex.api"), name)
