"""Writes that open no level still take their turn, and are all or nothing."""

import pytest

from partiql import BusyError, ReadOnlyError, StorageError
from tests.storage.helpers import contents, elsewhere, open_store, write


def append_mark(store):
    store.put("s", b"a", (store.get("s", b"a") or b"") + b"!")


def test_it_commits_and_leaves_snapshots_alone(store):
    write(store, a=b"1", b=b"2")
    with store.snapshot() as before:
        store.transactions.autocommit(lambda own: (append_mark(own), own.delete("s", b"b")))
        assert contents(before) == {("s", b"a"): b"1", ("s", b"b"): b"2"}
        with pytest.raises(ReadOnlyError):
            before.transactions.autocommit(append_mark)
    with pytest.raises(ReadOnlyError):
        append_mark(store.snapshot())
    assert elsewhere(contents, store) == {("s", b"a"): b"1!"}


def test_it_joins_the_callers_transaction_and_a_failure_leaves_that_as_it_was(store):
    store.transactions.begin()
    store.transactions.autocommit(append_mark)
    with pytest.raises(ZeroDivisionError):
        store.transactions.autocommit(lambda own: (append_mark(own), 1 / 0))
    assert (contents(store), elsewhere(contents, store)) == ({("s", b"a"): b"!"}, {})
    store.transactions.rollback()
    assert contents(store) == {}


def test_it_fails_if_its_transaction_is_rolled_back_meanwhile(store):
    store.transactions.begin()
    with pytest.raises(StorageError, match="rolled back"):
        store.transactions.autocommit(lambda own: (append_mark(own), store.transactions.rollback()))
    assert contents(store) == {}


def test_it_waits_for_another_writer_and_another_waits_for_it(store):
    def work(own):
        with pytest.raises(BusyError):
            elsewhere(store.transactions.begin)

    store.transactions.autocommit(work)
    store.transactions.begin()
    with pytest.raises(BusyError):
        elsewhere(store.transactions.autocommit, append_mark)


def test_it_waits_for_another_store_of_the_file(path):
    with open_store("file", path) as one, open_store("file", path, timeout=0.01) as other:
        one.transactions.begin()
        with pytest.raises(BusyError):
            elsewhere(other.transactions.autocommit, append_mark)
