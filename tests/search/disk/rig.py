"""A real archive and a real index, with a scripted encoder."""

import json
import re
import time
import zlib
from pathlib import Path

import numpy as np

from memex.config.loader import build_config
from memex.dialects import decode
from memex.search import Components, Memory, Pool
from memex.search.indexes import open_store
from memex.store.archive import Archive
from memex.store.maintenance import forgetting
from memex.store.tree.arrival import Arrival, Scope
from tests.support.process import eventually

PATIENCE_S = 90
_SAME = {"automobile": "car", "physician": "doctor"}


class Encoder:
    """A bag of words that knows two synonyms, so that some questions can be answered by vector alone."""

    def __init__(self, name="bag", size=64):
        self.name, self.size, self.texts = name, size, []
        self.before = lambda texts: None

    def encode(self, texts, *, query=False):
        if not query:
            self.before(texts)
            self.texts += texts
        vectors = np.full((len(texts), self.size), 1e-3, np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in re.findall(r"\w{3,}", text.lower()):
                seed = zlib.crc32(f"{self.name} {_SAME.get(word, word)}".encode())
                vector += np.random.default_rng(seed).standard_normal(self.size)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Host:
    """One process's archive and search. With `hot_tokens` at 1, only the newest page is searched in memory."""

    def __init__(self, folder, database_url=None, encoder=None, **index):
        index = {"hot_tokens": 1, "cpu_share": 1, **index}
        self.config = build_config({"data_dir": folder, "database_url": database_url, "index": index})
        self.encoder, self.index = encoder or Encoder(), Path(folder) / "index"
        self.archive = Archive(self.config, decode)
        self.store = open_store(self.config)
        self.memory = Memory(self.config, self.archive, Components(encoder=self.encoder, store=self.store))
        self.closed = False

    def close(self):
        if not self.closed:
            self.closed = True
            self.memory.index.close()
            self.archive.close()

    def say(self, name, *texts, workspace="w", tenant="t", user="", agent="", observe=True):
        """Archive a history, user and assistant by turns."""
        raws = [
            json.dumps({"role": ("user", "assistant")[at % 2], "content": t}).encode() for at, t in enumerate(texts)
        ]
        with self.archive.admit(Arrival(Scope(tenant, user, name, agent, workspace), raws, time.time())) as match:
            saved = match.tree.commit()
        saved.result()
        pool = Pool(tenant, user, workspace, agent, match.tree.id, match.branch.id, name, match.history.pages)
        if observe:
            self.memory.index.observe(pool, paged=False)
        return pool

    def settle(self):
        self.memory.index.start()
        eventually(lambda: not self.memory.index.status()["index_backlog"], PATIENCE_S)
        return self

    def find(self, query, workspace="w", tenant="t", user=""):
        return [hit.text for hit in self.memory.search(tenant, query, workspace=workspace, user=user)]

    def forget(self, name, tenant="t"):
        gone = forgetting.forget(self.archive, tenant, self.archive.named(tenant, name))
        self.memory.index.forget(tenant, gone.sessions, gone.page_ids)

    def segments(self, kind=""):
        return sorted(self.index.glob(f"{kind}*.lance"))


def chatter(host, count, first=0, **scope):
    """Sessions with a word of their own each, `topic0` and so on."""
    for number in range(first, first + count):
        host.say(f"chat{number}", f"Notes on topic{number} follow.", f"Filed under item{number}.", "Bye.", **scope)
