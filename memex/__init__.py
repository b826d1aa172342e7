"""Memex: an endless conversation for any LLM client.

The names here are the whole public Python API. They load on first use: vLLM imports this package for the KV connector.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memex.api.archive import Archive
    from memex.api.values import Deleted, Page, Pin, Session, Window
    from memex.errors import MemexError, NotFound
    from memex.policies.recall.tools import Hit
    from memex.policies.text.triples import Fact
    from memex.proxy.embedded.middleware import Middleware

__version__ = "0.2.0"
__all__ = [
    "Archive",
    "Deleted",
    "Fact",
    "Hit",
    "MemexError",
    "Middleware",
    "NotFound",
    "Page",
    "Pin",
    "Session",
    "Window",
]
_MODULES = {"MemexError": "errors", "NotFound": "errors", "Middleware": "proxy.embedded.middleware"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'memex' has no attribute {name!r}")
    return getattr(import_module(f"memex.{_MODULES.get(name, 'api.archive')}"), name)
