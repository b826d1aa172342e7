"""Commands start quickly, and an idle server stays small, because heavy libraries load when they are needed."""

import subprocess
import sys

import pytest

SEARCH = {"huggingface_hub", "lancedb", "mcp", "numpy", "onnxruntime", "pyarrow", "tokenizers"}
EXTRAS = {"litellm", "psycopg", "sklearn", "torch"}
SERVER = {"aiohttp", "asyncio", "duckdb", "fastapi", "httpx", "multiprocessing", "pydantic", "tiktoken", "yaml"}


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("memex.cli.app", SEARCH | EXTRAS | SERVER | {"rich"}), ("memex.proxy.server", SEARCH | EXTRAS)],
)
def test_an_import_leaves_heavy_libraries_unloaded(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert module in loaded and not unwanted.intersection(loaded)
