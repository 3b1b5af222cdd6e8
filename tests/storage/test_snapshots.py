"""A statement, and a `db.snapshot()`, read one state whoever writes meanwhile."""

import gc
import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from threading import Event

import pytest

import partiql
from partiql import ReadOnlyError, StorageError, dbapi
from partiql.engine.dynamodb import descriptions
from partiql.engine.storage import file
from partiql.formats.exporting import write_dump
from tests.storage.helpers import (
    connections_to,
    create_table,
    elsewhere,
    numbers,
    open_store,
    put_number,
    write,
)

COUNT = 3000
BY_SHOP = "SELECT id, shop FROM orders WHERE shop IN ?"
SHOPS = [["a", "b", "c"]]


def fill(db):
    db.sql("CREATE TABLE orders (id NUMBER PRIMARY KEY)")
    db.sql("CREATE INDEX by_shop ON orders (shop STRING)")
    db.load("orders", ({"id": {"N": str(n)}, "shop": {"S": "ab"[n % 2]}} for n in range(COUNT)))


def is_as_filled(rows):
    found = sorted((row["id"], row["shop"]) for row in rows)
    return found == [(n, "ab"[n % 2]) for n in range(COUNT)]


@pytest.mark.parametrize("writer", ["this thread", "another thread"])
@pytest.mark.parametrize(
    "write",
    ["DROP INDEX by_shop ON orders", "DROP TABLE orders", "UPDATE orders SET shop = 'c'"],
)
def test_an_open_result_outlasts_any_write(db, write, writer):
    fill(db)
    result = db.sql(BY_SHOP, SHOPS)
    assert "by_shop" in result.plan.access
    first = next(result)
    db.sql(write) if writer == "this thread" else elsewhere(db.sql, write)
    assert is_as_filled([first, *elsewhere(list, result)])


def test_an_open_result_ignores_a_second_connection(path):
    with partiql.connect(path) as db, partiql.connect(path) as second:
        fill(db)
        result = db.sql(BY_SHOP, SHOPS)
        second.sql("UPDATE orders SET shop = 'c'")
        assert is_as_filled(result)


@pytest.mark.parametrize("spill_bytes", [file.SPILL_BYTES, 100_000])
@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_a_result_in_a_transaction_has_its_earlier_writes_only(db, end, spill_bytes, monkeypatch):
    monkeypatch.setattr(file, "SPILL_BYTES", spill_bytes)
    db.sql("BEGIN")
    fill(db)
    result = db.sql(BY_SHOP, SHOPS)
    db.sql("UPDATE orders SET shop = 'c' WHERE id > 1500")
    db.sql(end)
    assert is_as_filled(result)


def test_inserting_while_reading_comes_to_an_end(db):
    fill(db)
    with db.transaction():
        for row in db.sql("SELECT id FROM orders"):
            db.put_item(TableName="orders", Item={"id": {"N": str(row["id"] + COUNT)}})
    assert db.sql("SELECT id FROM orders").rowcount == 2 * COUNT


def test_a_frozen_database_answers_many_calls_from_one_state(db):
    create_table(db)
    put_number(db, "a", 1)
    with db.snapshot() as frozen:
        put_number(db, "a", 2)
        create_table(db, "later")
        assert frozen.table_names() == ["app"]
        assert elsewhere(numbers, frozen) == {"a": 1}
        assert list(frozen.sql("SELECT VALUE n FROM app WHERE id = 'a'")) == [1]
        assert frozen.get_item(TableName="app", Key={"id": {"S": "a"}})["Item"]["n"] == {"N": "1"}
        assert numbers(frozen.copy()) == {"a": 1}
        for attempt in (lambda: put_number(frozen, "b", 1), lambda: frozen.sql("BEGIN")):
            with pytest.raises(ReadOnlyError, match="snapshot"):
                attempt()
    assert numbers(db) == {"a": 2}


def test_threads_share_a_frozen_database_beside_transfers(db):
    create_table(db)
    put_number(db, "a", 0)
    put_number(db, "b", 0)
    stop = Event()

    def transfer():
        while not stop.is_set():
            with db.transaction():
                db.sql("UPDATE app SET n = n - 1 WHERE id = 'a'")
                db.sql("UPDATE app SET n = n + 1 WHERE id = 'b'")

    def balance(frozen, key):
        return next(frozen.sql("SELECT VALUE n FROM app WHERE id = ?", [key]))

    with ThreadPoolExecutor(3) as threads:
        writing = threads.submit(transfer)
        try:
            for _ in range(15):
                with db.snapshot() as frozen:
                    assert sum(threads.map(balance, [frozen] * 2, "ab")) == 0
        finally:
            stop.set()
        writing.result()


def test_a_dropped_result_gives_its_connection_back(path):
    with partiql.connect(path) as db:
        fill(db)
        for _ in range(20):
            next(db.sql("SELECT * FROM orders"))
        gc.collect()
        assert not any(connection.txn_state() for connection in connections_to(path))


def test_rows_can_be_taken_after_the_block_of_their_snapshot(db):
    fill(db)
    with db.snapshot() as frozen:
        result, items = frozen.sql(BY_SHOP, SHOPS), frozen.items("orders")
    db.sql("DELETE FROM orders")
    assert is_as_filled(result)
    assert len(list(items)) == COUNT


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_unfinished_results_of_one_state_take_no_descriptors(path):
    with partiql.connect(path) as db:
        fill(db)
        before = len(os.listdir("/proc/self/fd"))
        results = [db.sql("SELECT * FROM orders") for _ in range(125)]
        assert len(os.listdir("/proc/self/fd")) <= before + 4
        db.sql("DELETE FROM orders WHERE id < 10")
        assert db.sql("SELECT * FROM orders").rowcount == COUNT - 10
        del results[1:-1]
        assert all(map(is_as_filled, results))
        assert not any(connection.txn_state() for connection in connections_to(path))


def test_snapshots_of_many_states_ask_to_be_finished(path):
    with open_store("file", path) as store:
        states = [(write(store, a=bytes([n])), store.snapshot())[1] for n in range(20)]
        assert not states[-1].pin()
        assert [state.get("s", b"a")[0] for state in states] == list(range(20))
        del states[1:]
        assert store.snapshot().pin()


def test_a_result_of_a_closed_file_fails(path):
    with partiql.connect(path) as db:
        fill(db)
        result = db.sql("SELECT * FROM orders")
    assert os.listdir(path.parent) == [path.name]
    with pytest.raises(StorageError, match="closed"):
        list(result)


def test_a_copy_and_its_original_go_their_own_ways(db):
    fill(db)
    create_table(db)
    heard = []
    db.on_change("app", heard.append)
    copy = db.copy()
    db.sql("DELETE FROM orders WHERE id < 2000")
    put_number(copy, "a", 1)
    assert is_as_filled(copy.sql(BY_SHOP, SHOPS))
    copy.sql("DELETE FROM orders WHERE id > 5")
    assert copy.sql(BY_SHOP, SHOPS).rowcount == 6
    assert (db.sql(BY_SHOP, SHOPS).rowcount, numbers(db), heard) == (COUNT - 2000, {}, [])
    assert copy.location is None
    put_number(db.copy(callbacks=True), "b", 1)
    assert len(heard) == 1


def test_a_copy_made_in_a_transaction_keeps_what_is_rolled_back(db):
    create_table(db)
    with suppress(ZeroDivisionError), db.transaction():
        put_number(db, "a", 1)
        copy = db.copy()
        put_number(db, "b", 1)
        raise ZeroDivisionError
    assert (numbers(copy), copy.in_transaction, numbers(db)) == ({"a": 1}, False, {})


def test_restore_goes_back_any_number_of_times_and_keeps_callbacks(db):
    create_table(db)
    put_number(db, "a", 1)
    live, heard = db.copy(), []
    live.on_change("app", heard.append)
    for _ in range(2):
        put_number(live, "b", 2)
        live.sql("DROP TABLE app")
        live.sql("CREATE TABLE app (n NUMBER PRIMARY KEY)")
        live.restore(db)
        assert numbers(live) == {"a": 1}
    assert len(heard) == 2


def test_a_count_that_was_rolled_back_or_restored_is_forgotten(db, monkeypatch):
    monkeypatch.setattr(descriptions, "EXACT_ITEMS", 5)

    def count_after_loading(db, items):
        db.load("app", ({"id": {"S": str(n)}} for n in range(items)), replace=True)
        return db.describe_table(TableName="app")["Table"]["ItemCount"]

    create_table(db)
    with suppress(ZeroDivisionError), db.transaction():
        assert count_after_loading(db, 50) == 50
        raise ZeroDivisionError
    assert count_after_loading(db, 10) == 10
    copy = db.copy()
    assert count_after_loading(copy, 20) == 20
    copy.restore(db)
    assert count_after_loading(copy, 0) == 10


def test_a_file_cannot_be_restored(path):
    with closing(partiql.connect(path)) as db, pytest.raises(partiql.ValidationException):
        db.restore(partiql.connect())


def test_a_complete_result_holds_no_connection(path):
    with partiql.connect(path) as db:
        fill(db)
        kept = [db.sql("SELECT * FROM orders WHERE id = 1"), db.sql("SELECT * FROM orders")]
        assert [len(list(result)) for result in kept] == [1, COUNT]
        (cursor := dbapi.connect(db).execute("SELECT id FROM orders")).fetchone()
        cursor.close()
        assert not any(connection.txn_state() for connection in connections_to(path))


def test_a_dropped_result_releases_its_connection_without_a_collection(path):
    with partiql.connect(path) as db:
        fill(db)
        gc.disable()
        try:
            next(db.sql("SELECT id FROM orders WHERE note IS NULL"))
            assert not any(connection.txn_state() for connection in connections_to(path))
        finally:
            gc.enable()


def test_a_dump_has_all_its_tables_as_they_were_at_its_start(db):
    for name in ("payer", "payee"):
        create_table(db, name)
        db.sql(f"INSERT INTO {name} VALUE {{'id': 'a', 'n': 0}}")

    class TransferringOutput(io.StringIO):
        def write(self, text):
            db.sql("UPDATE payer SET n = n - 1 WHERE id = 'a'")
            db.sql("UPDATE payee SET n = n + 1 WHERE id = 'a'")
            return super().write(text)

    write_dump(db, out := TransferringOutput())
    assert out.getvalue().count("'n': 0") == 2
