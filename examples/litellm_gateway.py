"""A terminal chat that goes through a LiteLLM gateway which is already there: app -> Memex -> LiteLLM -> provider.

    export LITELLM_URL=http://localhost:4000 LITELLM_KEY=sk-...
    python examples/litellm_gateway.py

The gateway needs no change. It checks the same key and applies the same budgets and routes, to smaller requests.
"""

import os
import sys
from typing import Any

from openai import OpenAI

import memex

MODEL = "team-chat"  # The gateway's own name for a model, which tells Memex nothing.
CONFIG = {
    "models": {MODEL: {"context_tokens": 128_000, "cache_read": 0.1}},
    "defaults": {"window_tokens": 8000},
}

with memex.Middleware("./memex-data", config=CONFIG) as memory:
    gateway = OpenAI(
        base_url=os.environ["LITELLM_URL"], api_key=os.environ["LITELLM_KEY"], http_client=memory.http_client()
    )
    history: list[Any] = []
    for line in sys.stdin:
        history.append({"role": "user", "content": line.strip()})
        with gateway.chat.completions.stream(model=MODEL, messages=history) as stream:
            for event in stream:
                print(event.delta if event.type == "content.delta" else "", end="", flush=True)
            history.append({"role": "assistant", "content": stream.get_final_completion().choices[0].message.content})
        print()
