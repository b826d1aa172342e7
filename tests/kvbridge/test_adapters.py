"""LoRA adapters are known by the content that was loaded. test_real_hybrids.py replaces one in a real vLLM."""

import os

import pytest

from memex.kvbridge.adapters import Adapters


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, b"old")
    return tmp_path


def write(folder, weights):
    (folder / "adapter_config.json").write_text("{}")
    (folder / "new").write_bytes(weights)
    os.utime(folder / "new", (1, 1))  # As `cp -p` or `rsync -a` would leave it.
    (folder / "new").replace(folder / "adapter_model.safetensors")


def loaded(folder, worker=None):
    """A worker that has just loaded the adapter, and its label."""
    worker = worker or Adapters(str)
    with worker.loading(1, str(folder)):
        pass
    return worker, worker.label(1, str(folder))


def test_after_a_restart_the_label_follows_the_content_alone(folder):
    _, first = loaded(folder)
    write(folder, b"old")
    (folder / "optimizer.pt").write_bytes(b"1")
    assert loaded(folder)[1] == first == Adapters(str).label(7, str(folder))
    write(folder, b"new")
    second = loaded(folder)[1]
    (folder / "adapter_config.json").write_text('{"lora_alpha": 32}')
    assert len({first, second, loaded(folder)[1]}) == 3


def test_files_that_are_replaced_and_not_reloaded_share_a_label_with_neither_version(folder):
    worker, old = loaded(folder)
    write(folder, b"new")
    assert worker.label(1, str(folder)) not in (old, loaded(folder)[1])
    assert worker.still_loaded(1, [old])


def test_a_request_that_runs_across_a_reload_saves_nothing_even_if_the_old_files_come_back(folder):
    worker, old = loaded(folder)
    write(folder, b"new")
    assert loaded(folder, worker)[1] == loaded(folder)[1]
    assert not worker.still_loaded(1, [old])
    write(folder, b"old")
    assert loaded(folder, worker)[1] != old and not worker.still_loaded(1, [old])


def test_a_failed_reload_keeps_the_old_weights_and_a_change_during_one_is_nobodys(folder):
    worker, old = loaded(folder)
    write(folder, b"bad")
    with pytest.raises(ValueError, match="rank"), worker.loading(1, str(folder)):
        raise ValueError("its rank is too high")
    assert worker.still_loaded(1, [old])
    before = loaded(folder)[1]
    with worker.loading(1, str(folder)):
        write(folder, b"new")
    assert worker.label(1, str(folder)) not in (old, before, loaded(folder)[1])


def test_adapters_with_no_files_never_share_a_label(tmp_path):
    assert loaded(tmp_path / "in memory")[1] != loaded(tmp_path / "in memory")[1]
