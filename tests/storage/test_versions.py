"""Equal versions of a space mean equal contents."""

import random
import sqlite3
import sys
from contextlib import closing

import pytest

from partiql.engine.storage import file
from partiql.engine.storage.store import entries
from tests.storage.helpers import in_child, open_store, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="a file has no versions there")


def version(store):
    with store.snapshot() as state:
        return state.version("s")


def test_it_stays_while_nothing_is_written(store):
    write(store, a=b"1")
    with store.snapshot() as first, store.snapshot() as second:
        assert first.version("s") == second.version("s") == version(store) is not None


def test_a_write_changes_it_and_a_rollback_brings_it_back(store):
    write(store, a=b"1")
    committed = version(store)
    store.transactions.begin()
    store.put("other", b"a", b"2")
    assert version(store) == committed
    store.put("s", b"a", b"2")
    assert version(store) == version(store) != committed
    store.transactions.rollback()
    assert version(store) == committed


def overwrite_with_sqlite(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE entries SET value = randomblob(8)")


def test_any_other_writer_of_the_file_changes_it(path):
    with open_store("file", path) as store:
        write(store, a=b"1")
        seen = {version(store)}
        for _ in range(3):
            in_child(overwrite_with_sqlite, path)
            seen.add(version(store))
        assert len(seen) == 4


def test_no_version_ever_stands_for_two_contents(store, monkeypatch):
    monkeypatch.setattr(file, "SPILL_BYTES", 400)
    choose, seen, transactions = random.Random(0), {}, store.transactions
    for step in range(600):
        key = bytes([choose.randrange(6)])
        if not transactions.depth():
            transactions.begin()
        choose.choice(
            [
                *[lambda: store.put("s", key, str(step).encode())] * 4,  # noqa: B023
                lambda: store.delete("s", key),  # noqa: B023
                lambda: store.drop("s"),
                transactions.begin,
                transactions.commit,
                lambda: transactions.rollback(transactions.depth() - 1),
            ]
        )()
        with store.snapshot() as state:
            for reader in (store, state):
                if (token := reader.version("s")) is not None:
                    found = dict(entries(reader, "s"))
                    assert seen.setdefault(token, found) == found
    assert len(seen) > 100
