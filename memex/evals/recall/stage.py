"""The real proxy in front of a scripted upstream, set up for asking questions about a history."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memex.config.recall import IndexSettings, RecallPolicy
from memex.config.schema import DEFAULT_TENANT
from memex.evals.harness import rig as rigs
from memex.evals.harness.rig import Rig
from memex.evals.harness.scripted import ScriptedUpstream, Seen
from memex.search import Pool

WINDOW_TOKENS = 4000
_BUDGET_TOKENS = 1800


def window_for(policy: RecallPolicy) -> int:
    """The window at which questions are asked. It grows with a larger budget, so that all of that can be spent."""
    return max(WINDOW_TOKENS, policy.budget_for() * WINDOW_TOKENS // _BUDGET_TOKENS)


@dataclass
class Stage:
    """Sends histories and questions, and gives back what the upstream got."""

    rig: Rig
    upstream: ScriptedUpstream
    _turn: int = 0
    session: str = ""
    """The session of the last request."""
    user: str = ""
    """The end user of each request. A new one meets none of the views that a kept archive has."""

    def use(self, recall: RecallPolicy, window_tokens: int) -> None:
        """Serve under this policy from the next request on."""
        config = self.rig.services.settings.config
        tenant = config.tenants[DEFAULT_TENANT]
        policy = tenant.policy.model_copy(update={"recall": recall, "window_tokens": window_tokens})
        # A policy caches its version, and a copy would keep that.
        vars(policy).pop("version", None)
        tenants = {DEFAULT_TENANT: tenant.model_copy(update={"policy": policy})}
        self.rig.services.configure(config.model_copy(update={"tenants": tenants}))
        # Another model starts an epoch, so a question that was asked before gets a new view.
        self._turn += 1

    def send(self, messages: Sequence[Mapping[str, Any]]) -> Seen:
        """The request that the upstream got."""
        self.upstream.seen.clear()
        response = self.rig.chat({"model": f"gpt-4o-eval-{self._turn}", "messages": messages, "user": self.user})
        self.session = response.headers["x-memex-session"]
        return self.upstream.seen[-1]

    def ask(self, history: Sequence[Mapping[str, Any]], question: str) -> Seen:
        return self.send([*history, {"role": "user", "content": question}])

    def load(self, history: Sequence[Mapping[str, Any]]) -> Pool:
        """Archive a history and wait until it is indexed. Questions then fork from its end."""
        self.ask(history, "Thanks.")
        self.rig.wait_for_search()
        services = self.rig.services
        info = services.engine.archive.named(DEFAULT_TENANT, self.session)[0]
        pages = [
            page for page in services.engine.archive.pages(DEFAULT_TENANT, info.id) if page.position < len(history)
        ]
        return Pool(DEFAULT_TENANT, "", None, "", info.tree, info.id, "", pages)


@contextmanager
def stage(index: IndexSettings, data_dir: Path | None = None) -> Iterator[Stage]:
    """Start a `Stage`. A `data_dir` keeps the vectors for the next run."""
    settings: dict[str, Any] = {"index": index.model_dump() | {"cpu_share": 1, "embed_after_tokens": 0}}
    settings |= {"defaults": {"tools": False}} | ({"data_dir": data_dir} if data_dir else {})
    with rigs.stage(settings) as (upstream, rig):
        # Views are stored by model, so each run names its own.
        yield Stage(rig, upstream, time.time_ns())
