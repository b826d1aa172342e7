import shutil

from memex.kvbridge import janitor, sessions, stamps
from memex.kvbridge.sessions import Owner
from tests.kvbridge.rig import chain, until

ANN, BOB = "a" * 32, "b" * 32
FIRST = chain(("system", 2), ("first", 4))
SECOND = chain(("system", 2), ("second", 4))
OTHER = chain(("other", 6))


def retired(store):
    return {block.key for block in store.folder.blocks() if stamps.is_retired(block.stamp)}


def test_a_finished_epoch_leaves_both_tiers_before_older_live_blocks(rig):
    store = rig(disk_blocks=16, ram_blocks=16)
    store.save(OTHER, Owner(BOB, 0))
    store.save(FIRST, Owner(ANN, 0))
    store.save(SECOND, Owner(ANN, 1))
    store.save(chain(("new", 3)))
    assert all(store.on_disk(OTHER + SECOND))
    assert store.on_disk(FIRST) == [key in store.store.ram.stored() for key in FIRST] == [True] * 3 + [False] * 3


def test_what_a_fork_still_uses_is_not_retired(rig):
    store = rig()
    store.save(FIRST[:4], Owner(BOB, 0))
    store.save(FIRST, Owner(ANN, 0))
    rig().save(SECOND, Owner(ANN, 1))
    assert retired(store) == set(FIRST[4:])


def test_a_late_request_of_a_finished_epoch_does_not_displace_the_current_one(rig):
    store = rig()
    store.save(SECOND, Owner(ANN, 1))
    store.save(FIRST, Owner(ANN, 0))
    assert retired(store) == set(FIRST[2:])
    assert store.forget(ANN)
    assert store.folder.blocks() == []


def test_forget_purges_every_epoch_tier_and_model_and_spares_what_others_use(rig):
    store, other_model = rig(ram_blocks=100), rig(rank=1)
    other_model.save(FIRST, Owner(ANN, 0))
    store.save(FIRST, Owner(ANN, 0))
    store.save(SECOND, Owner(ANN, 1))
    store.save(FIRST[:2], Owner(BOB, 0))
    assert store.forget(ANN)
    assert {block.key for block in store.folder.blocks()} == set(store.store.ram.stored()) == set(FIRST[:2])
    assert set(store.seen.report.purged_keys) == {*FIRST[2:], *SECOND[2:]}
    assert store.forget(BOB)
    assert [path.name for path in store.folder.root.rglob("*") if path.is_file()] == ["ledger"]


def test_forget_takes_the_blocks_that_are_still_being_written(rig):
    store = rig(ram_blocks=100)
    store.start_save(chain(("long", 80)), Owner(ANN, 0))
    assert store.forget(ANN)
    store.store.close()
    assert store.folder.blocks() == store.store.ram.stored() == []


def test_forget_works_without_its_records(rig):
    store = rig()
    store.save(FIRST, Owner(ANN, 0))
    store.save(OTHER, Owner(BOB, 0))
    shutil.rmtree(store.folder.root / "sessions")
    assert store.forget(ANN)
    assert {block.key for block in store.folder.blocks()} == set(OTHER)


def test_a_purge_that_fails_says_so_and_can_be_repeated(rig, monkeypatch):
    store = rig()
    store.save(FIRST, Owner(ANN, 0))
    with monkeypatch.context() as patch, store.folder.lock():
        patch.setattr("memex.kvbridge.folder.LOCK_TIMEOUT_S", 0.01)
        assert not store.forget(ANN)
    assert store.forget(ANN)
    assert store.folder.blocks() == []


def test_forget_reaches_the_ram_of_other_processes(rig, monkeypatch):
    monkeypatch.setattr(janitor, "TICK_S", 0.01)
    other = rig(ram_blocks=100)
    other.save(FIRST, Owner(ANN, 0))
    other.save(OTHER, Owner(BOB, 0))
    keeper = janitor.Janitor(other.store, other.settings, {})
    try:
        assert rig().forget(ANN)
        until(lambda: set(other.store.ram.stored()) == set(OTHER))
    finally:
        keeper.close()


def test_records_do_not_outgrow_the_blocks(rig):
    store = rig(disk_blocks=6)
    for number in range(10):
        store.save(chain(("system", 2), (str(number), 4)), Owner(f"{number:032x}", 0))
    for epoch in range(10):
        store.save(chain(("system", 2), (f"epoch {epoch}", 4)), Owner(ANN, epoch))
    sessions.tidy(store.folder, idle_s=0)
    assert sessions.tags(store.folder) == {ANN}
    assert sum(path.stat().st_size for path in (store.folder.root / "sessions").iterdir()) == 7 * 32
