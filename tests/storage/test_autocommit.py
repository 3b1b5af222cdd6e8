"""Writes that open no transaction still take their turn, and are all or nothing."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

import pytest

from partiql import BusyError, ReadOnlyError
from partiql.engine.storage.memory import MemoryStore
from tests.storage.helpers import contents, elsewhere, open_store, write


def append_mark(store):
    store.put("s", b"a", (store.get("s", b"a") or b"") + b"!")


def test_it_commits_and_leaves_snapshots_alone(store):
    write(store, a=b"1", b=b"2")
    with store.snapshot() as before:
        store.autocommit(lambda own: (append_mark(own), own.delete("s", b"b")))
        assert contents(before) == {("s", b"a"): b"1", ("s", b"b"): b"2"}
        with pytest.raises(ReadOnlyError):
            before.autocommit(append_mark)
    assert elsewhere(contents, store) == {("s", b"a"): b"1!"}


def test_it_joins_the_callers_transaction(store):
    store.transactions.begin()
    store.autocommit(append_mark)
    assert (contents(store), elsewhere(contents, store)) == ({("s", b"a"): b"!"}, {})
    store.transactions.rollback()
    assert contents(store) == {}


def test_a_failure_leaves_the_callers_transaction_as_it_was(store):
    store.transactions.begin()
    store.autocommit(append_mark)
    with pytest.raises(ZeroDivisionError):
        store.autocommit(lambda own: (append_mark(own), 1 / 0))
    store.transactions.commit()
    assert contents(store) == {("s", b"a"): b"!"}


def test_it_starts_again_if_another_owner_of_the_transaction_writes_meanwhile(store):
    others = [partial(elsewhere, lambda: context.run(store.autocommit, append_mark))]

    def work(own):
        append_mark(own)
        if others:
            others.pop()()

    with store.transactions.block(None):
        context = copy_context()
        store.autocommit(work)
    assert contents(store) == {("s", b"a"): b"!!"}


def test_it_waits_for_the_transaction_of_another(kind, path):
    with open_store(kind, path, timeout=0.01) as store:
        store.transactions.begin()
        with pytest.raises(BusyError):
            elsewhere(store.autocommit, append_mark)


def test_it_waits_for_another_store_of_the_file(path):
    with open_store("file", path) as one, open_store("file", path, timeout=0.01) as other:
        one.transactions.begin()
        with pytest.raises(BusyError):
            elsewhere(other.autocommit, append_mark)


def test_in_memory_it_starts_again_if_another_commits_meanwhile():
    store, seen = MemoryStore(), []

    def work(own):
        seen.append(own.get("s", b"a"))
        append_mark(own)
        if len(seen) == 1:
            elsewhere(write, store, a=b"1")

    store.autocommit(work)
    assert (seen, contents(store)) == ([None, b"1"], {("s", b"a"): b"1!"})


def test_in_memory_it_waits_if_another_begins_meanwhile():
    """That transaction started from the state before, so its commit would undo this write."""
    store = MemoryStore(timeout=0.01)
    with ThreadPoolExecutor(1) as other:

        def work(own):
            append_mark(own)
            other.submit(store.transactions.begin).result()

        with pytest.raises(BusyError):
            store.autocommit(work)
    assert contents(store) == {}
