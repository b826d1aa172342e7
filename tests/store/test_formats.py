"""A store of every released format opens, verifies and serves what it held.

`python -m tests.store.test_formats` writes the store of a new format.
"""

import io
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest

from memex.evals.harness.rig import run_proxy
from memex.evals.harness.scripted import ScriptedUpstream
from memex.store.log import cold
from memex.store.log.database import FORMAT_VERSION
from memex.store.maintenance import importing, portable
from memex.store.maintenance.verification import verify
from tests.store.archives import everything, fill, held, open_archive, put
from tests.support.chat import assistant, post, user

FOLDER = Path(__file__).with_name("formats")
CHAT = {"x-memex-session": "chat"}
KEEP = {"traces": {"retention_days": 36_500}}


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_format_still_serves_its_histories_and_its_view(version, start, upstream, tmp_path):
    with tarfile.open(FOLDER / f"{version}.tar.xz") as packed:
        packed.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    with open_archive(tmp_path / "data") as archive, open_archive(tmp_path / "imported") as imported:
        assert verify(archive).ok
        assert {info.id: held(archive, info.id) for info in archive.sessions("default")} == expected["sessions"]
        importing.load(imported, io.BytesIO((tmp_path / "export.memex").read_bytes()))
        assert everything(imported) == everything(archive)
    rig = start(KEEP)
    assert post(rig, expected["history"], CHAT).headers["x-memex-action"] == "paged"
    assert upstream.seen[-1].json["messages"] == expected["view"]
    assert rig.http.get(f"/memex/v1/requests/{expected['request']}").json()["served"]["omitted_ids"]
    more = [assistant("OK."), user("ok")]
    post(rig, [*expected["history"], *more], CHAT)
    assert upstream.seen[-1].json["messages"] == [*expected["view"], *more]


def write_store(target):
    """Hot and cold rows, a blob, traces, and commits that only the journal holds."""
    with tempfile.TemporaryDirectory() as name, ScriptedUpstream().running() as upstream:
        live, kept = Path(name) / "live", Path(name) / "kept"
        settings = {"data_dir": live, "index": {"encoder": None}, "defaults": {"window_tokens": 2000}}
        with run_proxy(upstream.url, settings) as rig:
            history = fill(rig)
            cold.cool_all(rig.services.engine.archive.log)
            request = post(rig, history, CHAT).headers["x-memex-request"]
        with open_archive(live) as archive:
            archive.log.compact()
            put(archive, [user("Only in the journal.")])
            shutil.copytree(live, kept / "data", ignore=shutil.ignore_patterns("index", "*.lock"))
            sessions = {info.id: held(archive, info.id) for info in archive.sessions("default")}
            (kept / "export.memex").write_bytes(b"".join(portable.dump(archive.log.database)))
        view = upstream.seen[-1].json["messages"]
        expected = {"sessions": sessions, "history": history, "view": view, "request": request}
        (kept / "expected.json").write_text(json.dumps(expected))
        with tarfile.open(target, "x:xz") as packed:
            for path in sorted(kept.iterdir()):
                packed.add(path, path.name)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write_store(FOLDER / f"{FORMAT_VERSION}.tar.xz")
