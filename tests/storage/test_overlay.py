"""Reads in a transaction on a file pass over its deleted keys without visiting them again."""

import random

import pytest

from partiql.engine.storage import file, overlay
from tests.storage.helpers import open_store, write


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("spill_bytes", [file.SPILL_BYTES, 20_000])
def test_taking_the_first_key_and_deleting_it_is_linear(path, monkeypatch, reverse, spill_bytes):
    monkeypatch.setattr(file, "SPILL_BYTES", spill_bytes)
    visited, merge = [], overlay._merge

    def counted(layers, reverse):
        visited.append(sum(len(keys) for keys, _, _ in layers))
        return merge(layers, reverse)

    monkeypatch.setattr(overlay, "_merge", counted)
    with open_store("file", path) as store:
        write(store, **{f"{n:03}": b"" for n in range(600)})
        store.transactions.begin()
        for n in sorted(range(600), reverse=reverse):
            with store.snapshot() as state:
                (key,), _, _ = state.range("s", b"", None, reverse, 1)
            assert int(key) == n
            store.transactions.autocommit(lambda own: own.delete("s", key))  # noqa: B023
    assert sum(visited) < 600 * 60


def test_reads_agree_with_memory_through_puts_rollbacks_and_old_snapshots(path):
    choose = random.Random(0)
    with open_store("file", path) as on_file, open_store("memory", path) as plain:
        stores, views = (on_file, plain), []
        for store in stores:
            write(store, **{f"{n:02}": b"old" for n in range(0, 100, 2)})
            store.transactions.begin()
        for _ in range(400):
            step, first = choose.random(), choose.randrange(100)
            for store in stores:
                if step < 0.3:
                    for n in range(first, first + 15):
                        store.delete("s", b"%02d" % n)
                elif step < 0.8:
                    store.put("s", b"%02d" % first, b"new")
                elif step < 0.9 or store.transactions.depth() == 1:
                    store.transactions.begin()
                else:
                    store.transactions.rollback(store.transactions.depth() - 1)
            views = [*views[-3:], [store.snapshot() for store in stores]]
            for ours, theirs in (*views, stores):
                low, high = choose.choice([b"", b"30"]), choose.choice([None, b"70"])
                read = "s", low, high, choose.random() < 0.5, choose.choice([1, 2, 9])
                assert ours.range(*read) == theirs.range(*read)
        assert on_file.transactions.current().gaps
