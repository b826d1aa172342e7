"""Filling an archive, and reading all of it back."""

import base64
import json
import random
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb

from memex.config.loader import build_config
from memex.dialects import decode
from memex.store.archive import Archive
from memex.store.log import frames
from memex.store.log.duck import FILE_NAME
from memex.store.tree.arrival import Arrival, Scope
from tests.support.chat import assistant, long_chat, post, step, user

ODD = "nul \0, lone \ud83d, 长城 🙂 '; DROP TABLE events; -- 100% ? $1"
PICTURE = "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(9000)).decode()


def open_archive(folder, **settings):
    return closing(Archive(build_config({"data_dir": folder, **settings}), decode))


def put(archive, messages, *, tenant="default", now=1000.0, system=(), **scope):
    """Archive a history without a proxy, and return its session's id."""
    raws = [json.dumps(message).encode() for message in messages if message["role"] != "system"]
    with archive.admit(Arrival(Scope(tenant, **scope), raws, now, system)) as match:
        saved = match.save()
    saved.result()
    return match.branch.id


def held(archive, session, tenant="default"):
    return [json.loads(raw) for raw in archive.transcript(tenant, session).messages]


def fill(rig):
    """A paged chat with recall, a fork of it, and an agent's run with a picture. Returns the paged history."""
    history = long_chat(20, {3: "The heron nests by the quarry."})
    for question in ("Where does the heron nest?", ODD):
        history += [user(question)]
        assert post(rig, history, {"x-memex-session": "chat"}).headers["x-memex-action"] == "paged"
        history += [assistant("OK.")]
    post(rig, [*history[:9], user("Another way.")], {"x-memex-session": "chat"}).raise_for_status()
    seen = user([{"type": "text", "text": "Look."}, {"type": "image_url", "image_url": {"url": PICTURE}}])
    post(rig, [seen, *step("a", "one", "two")], {"x-memex-workspace": "team"}, user="ann").raise_for_status()
    return history[:-1]


def everything(archive):
    """Every event with its body, apart from where it lies."""
    events = archive.log.select("kind <> 'reset'")
    fields = ("kind", "key", "tenant", "tree", "session", "parent", "position", "role", "tokens", "time", "quotes")
    return [
        (*(getattr(event, name) for name in fields), event.meta, body)
        for event, body in zip(events, archive.log.bodies(events), strict=True)
    ]


def files_with(folder, marker):
    """The names of the files that hold this text, plainly or in one of the archive's compressed frames and blobs."""
    return [path.name for path in folder.rglob("*") if path.is_file() and marker.encode() in _contents(path)]


def _contents(path):
    data = path.read_bytes()
    if path.name != FILE_NAME:
        return data
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder) / FILE_NAME).write_bytes(data)
        with duckdb.connect(copy, read_only=True) as database:
            tables = {name for (name,) in database.execute("SHOW TABLES").fetchall()} & {"frames", "blobs"}
            packed = [body for name in tables for (body,) in database.execute(f"SELECT body FROM {name}").fetchall()]
    return b"".join([data, *map(frames.expand, packed)])


def texts_in(archive):
    """All that an archive holds, as one text: its files may have it compressed."""
    return repr(everything(archive))
