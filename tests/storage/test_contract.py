"""What `Store` promises, on both stores."""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, count
from threading import Event

import pytest

from partiql import BusyError, StorageError
from tests.storage.helpers import contents, elsewhere, interrupted_at, open_store, write

USES = {
    "get": lambda store: store.get("s", b"a"),
    "range": lambda store: store.range("s", b"", None, False, 1),
    "spaces": lambda store: store.spaces(),
    "begin": lambda store: store.transactions.begin(),
    "put": lambda store: store.put("s", b"a", b"2"),
    "delete": lambda store: store.delete("s", b"a"),
    "drop": lambda store: store.drop("s"),
    "commit": lambda store: store.transactions.commit(),
}


def test_an_empty_key_or_value_is_not_an_absent_one(store):
    write(store, **{"": b""})
    assert store.get("s", b"") == b""
    assert store.get("s", b"\0") is None
    assert store.get("other", b"") is None
    assert store.range("s", b"", None, False, 1) == ([b""], [b""], False)


@pytest.mark.parametrize("count", [0, 1, 1024, 1025, 2100])
def test_the_values_of_a_space_are_those_of_its_range(store, count):
    stored = {f"{n:04}": b"%d" % n * (100_000 if 1500 < n < 1520 else 1) for n in range(count)}
    write(store, **stored)
    store.transactions.begin()
    for reader in (store, store.snapshot()):
        assert list(chain(*reader.values("s"))) == list(stored.values())
    store.put("s", b"last", b"new")
    assert list(chain(*store.values("s"))) == [*stored.values(), b"new"]


def test_a_rough_count_follows_a_transaction(store):
    write(store, **{str(number): b"" for number in range(300)})
    assert (store.rough_count("s"), store.rough_count("other")) == (300, 0)
    store.transactions.begin()
    store.put("s", b"new", b"")
    assert store.rough_count("s") == store.snapshot().rough_count("s") == 301
    store.drop("s")
    assert store.rough_count("s") == 0


@pytest.mark.parametrize("use", ["put", "delete", "drop", "commit"])
def test_writing_needs_a_transaction_of_this_thread(store, use):
    write(store, a=b"1")
    with pytest.raises(StorageError, match="No transaction"):
        USES[use](store)
    store.transactions.begin()
    with pytest.raises(StorageError, match="No transaction"):
        elsewhere(USES[use], store)
    store.transactions.commit()
    assert contents(store) == {("s", b"a"): b"1"}


def test_another_thread_cannot_roll_a_transaction_back(store):
    store.transactions.begin()
    store.put("s", b"a", b"1")
    assert elsewhere(store.transactions.depth) == 0
    elsewhere(store.transactions.rollback, 0)
    store.transactions.commit()
    assert store.get("s", b"a") == b"1"


def test_a_wait_that_runs_out_is_a_busy_error(store):
    store.transactions.begin()
    with pytest.raises(BusyError, match=r"after 0\.05 s"):
        elsewhere(store.transactions.begin)
    store.transactions.commit()
    elsewhere(write, store, a=b"1")
    assert store.get("s", b"a") == b"1"


@pytest.mark.parametrize("timeout", [-1, float("nan")])
def test_a_senseless_timeout_is_refused(kind, path, timeout):
    with pytest.raises(ValueError, match="zero or more seconds"):
        open_store(kind, path, timeout=timeout)
    assert not path.exists()


def test_a_thread_that_ends_loses_its_transaction_and_its_turn(store):
    elsewhere(lambda: (store.transactions.begin(), store.put("s", b"lost", b"1")))
    assert elsewhere(store.transactions.depth) == 0  # This thread may well have the same id.
    write(store, kept=b"2")
    assert contents(store) == {("s", b"kept"): b"2"}


def test_a_range_that_stops_early_holds_no_state(store):
    write(store, a=b"1", b=b"1", c=b"1")
    assert store.range("s", b"", None, False, 1) == ([b"a"], [b"1"], True)
    elsewhere(write, store, a=b"2")
    assert store.get("s", b"a") == b"2"


@pytest.mark.parametrize("use", USES)
def test_a_closed_store_refuses_every_use(store, use):
    write(store, a=b"1")
    store.transactions.begin()
    store.close()
    store.close()
    assert store.transactions.depth() == 0
    with pytest.raises(StorageError, match="closed"):
        USES[use](store)
    with pytest.raises(StorageError, match="closed"):
        elsewhere(USES[use], store)


def test_closing_from_another_thread_fails_the_open_transaction(db):
    with pytest.raises(StorageError, match="closed"), db.transaction():
        elsewhere(db.close)
    assert not db.in_transaction


def test_closing_ends_the_wait_of_another_thread(kind, path):
    store = open_store(kind, path, timeout=600)
    store.transactions.begin()
    with ThreadPoolExecutor(1) as other:
        waiting = other.submit(store.transactions.begin)
        Event().wait(0.02)
        store.close()
        with pytest.raises(StorageError, match="closed"):
            waiting.result()


@pytest.fixture
def frequent_thread_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def test_threads_lose_no_update_and_see_no_uncommitted_one(kind, path, frequent_thread_switches):
    store = open_store(kind, path)
    write(store, a=b"0", b=b"0")

    def increment():
        for _ in range(60):
            store.transactions.begin()
            following = b"%d" % (int(store.get("s", b"a")) + 1)
            store.put("s", b"a", b"not committed")
            store.put("s", b"b", following)
            store.put("s", b"a", following)
            store.transactions.commit()

    with ThreadPoolExecutor(3) as threads:
        writers = [threads.submit(increment) for _ in range(3)]
        while not all(writer.done() for writer in writers):
            assert store.get("s", b"a").isdigit()
            with store.snapshot() as state:
                assert state.get("s", b"a") == state.get("s", b"b")
    assert [writer.exception() for writer in writers] == [None] * 3
    assert store.get("s", b"a") == b"180"
    store.close()


@pytest.mark.parametrize("depth", [0, 1])
def test_ctrl_c_at_any_moment_of_a_transaction_leaves_all_or_nothing(store, depth):
    outcomes = set()
    for moment in count():
        write(store, a=b"old", gone=b"old")
        write(store, "dropped", a=b"old")
        before = contents(store)
        if depth:
            store.transactions.begin()
        with interrupted_at(moment) as interrupts:
            store.transactions.begin()
            store.put("s", b"a", b"new")
            store.delete("s", b"gone")
            store.transactions.begin()
            store.put("s", b"undone", b"new")
            store.transactions.rollback(depth + 1)
            store.drop("dropped")
            store.transactions.commit()
        store.transactions.rollback(depth)
        assert store.transactions.depth() == depth
        if depth:
            store.transactions.commit()
        after = elsewhere(contents, store)
        assert after in (before, {("s", b"a"): b"new"})
        elsewhere(lambda: (store.transactions.begin(), store.transactions.commit()))
        if not interrupts:
            break
        outcomes.add(after == before)
    assert outcomes == {True, False}


def test_ctrl_c_at_any_moment_of_a_read_leaves_no_old_state(store):
    for moment in count():
        write(store, a=b"old", b=b"old", c=b"old")
        with interrupted_at(moment) as interrupts, store.snapshot() as state:
            store.get("s", b"a")
            state.range("s", b"", None, False, 2)
        elsewhere(write, store, a=b"new")
        assert store.get("s", b"a") == b"new"
        if not interrupts:
            break
    assert moment > 5
