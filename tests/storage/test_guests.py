"""A transaction can write to another database in place of its own."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest

import partiql
from partiql import BusyError, StorageError, ValidationException
from partiql.engine.storage.transactions import Session, no_waiting
from tests.storage.helpers import create_table, elsewhere, interrupted_at, numbers, put_number


@pytest.fixture
def other(db):
    create_table(db)
    return db


@pytest.fixture
def main():
    with partiql.connect() as db:
        create_table(db)
        yield db


def put(main, other, key):
    mine, theirs = main._backend.transactions, other._backend.transactions
    mine.atomically(lambda: put_number(other, key, 1), theirs)


def is_free(db):
    elsewhere(no_waiting()(db.transaction()(int)))
    return not db.in_transaction


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_its_writes_are_its_own_until_it_ends(main, other, end):
    put(main, other, "before")
    main.sql("BEGIN")
    put(main, other, "a")
    put(main, other, "b")
    assert (len(numbers(other)), len(elsewhere(numbers, other))) == (3, 1)
    assert len(Session().run(lambda: numbers(other))) == 1
    with pytest.raises(BusyError, match="would never end"):
        Session().run(lambda: put_number(other, "c", 1))
    main.sql(end)
    assert is_free(other) and len(numbers(other)) == (3 if end == "COMMIT" else 1)


def test_blocks_nest_and_a_failed_statement_leaves_the_rest(main, other):
    with main.transaction():
        with suppress(ZeroDivisionError), main.transaction():
            put(main, other, "undone")
            raise ZeroDivisionError
        with main.transaction():
            put(main, other, "kept")
            with main.transaction():
                assert numbers(other) == {"kept": 1}
        with pytest.raises(ZeroDivisionError):
            main._backend.transactions.atomically(
                lambda: (put_number(other, "half", 1), 1 / 0), other._backend.transactions
            )
        assert elsewhere(numbers, other) == {}
    assert is_free(other) and numbers(other) == {"kept": 1}


@pytest.mark.parametrize("first", range(3))
def test_it_writes_to_one_database(main, other, first):
    with partiql.connect() as third:
        create_table(third)
        writes = [
            lambda: put_number(main, "a", 1),
            lambda: put(main, other, "a"),
            lambda: put(main, third, "a"),
        ]
        with main.transaction():
            main.transaction()(writes.pop(first))()
            for write in writes + [lambda: main.load("app", [{"id": {"S": "b"}}])] * bool(first):
                with pytest.raises(ValidationException, match="writes to one database"):
                    write()
        assert [len(numbers(db)) for db in (main, other, third)] == [n == first for n in range(3)]


def test_a_guest_cannot_write_back_to_its_host(main, other):
    with main.transaction():
        put(main, other, "a")
        with pytest.raises(ValidationException, match="writes to one database"):
            put(other, main, "b")
    assert (numbers(main), numbers(other)) == ({}, {"a": 1})


@pytest.mark.parametrize("fails", [False, True])
def test_any_thread_joins_through_the_handle(main, other, fails):
    with suppress(ZeroDivisionError), main.transaction() as tx, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: tx._ticket.run(put, main, other, str(n)), range(20)))
        assert len(elsewhere(tx._ticket.run, numbers, other)) == 20
        assert elsewhere(numbers, other) == {}
        if fails:
            raise ZeroDivisionError
    with pytest.raises(StorageError, match="has been"):
        tx._ticket.run(put, main, other, "late")
    assert is_free(other) and len(numbers(other)) == (0 if fails else 20)


@pytest.mark.parametrize("fails", [False, True])
def test_it_follows_the_task_that_ran_begin(main, other, fails):
    async def begin():
        main.sql("BEGIN")
        put(main, other, "a")
        return 1 / (not fails)

    async def run():
        with suppress(ZeroDivisionError):
            await asyncio.create_task(begin())
        put_number(other, "b", 1)
        assert set(elsewhere(numbers, other)) == ({"b"} if fails else set())
        main._backend.transactions.rollback()

    asyncio.run(run())
    assert is_free(other)


def test_a_handler_runs_after_both_have_ended(main, other):
    other.on_change("app", lambda event: put_number(main, "heard", len(event["Records"])))
    with main.transaction():
        put(main, other, "a")
        put(main, other, "b")
    assert numbers(main) == {"heard": 2}


def test_it_fails_if_the_other_database_ends_its_part(main, other):
    with pytest.raises(StorageError, match="rolled back"), main.transaction():
        put(main, other, "a")
        other.sql("ROLLBACK")
        with pytest.raises(StorageError, match="rolled back"):
            put(main, other, "b")
    assert is_free(other) and numbers(other) == {}


def test_a_busy_database_can_be_tried_again_and_a_close_frees_it(main, other):
    (session := Session()).run(lambda: other.sql("BEGIN"))
    main.sql("BEGIN")
    with pytest.raises(BusyError):
        put(main, other, "a")
    session.run(lambda: other.sql("COMMIT"))
    put(main, other, "b")
    elsewhere(main.close)
    assert is_free(other) and numbers(other) == {}


def test_ctrl_c_at_any_moment_leaves_all_or_nothing(main):
    outcomes = set()
    create_table(other := partiql.connect())
    for moment in count(0, 3):
        with interrupted_at(moment) as interrupts, main.transaction():
            put(main, other, f"a{moment}")
            put(main, other, f"b{moment}")
        assert is_free(main) and is_free(other)
        outcomes.add(len({f"a{moment}", f"b{moment}"} & numbers(other).keys()))
        if not interrupts:
            break
    assert outcomes == {0, 2}
