"""A block as a handle, as a decorator, and inside a generator."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager, suppress
from contextvars import copy_context

import pytest

from partiql import StorageError, dbapi
from partiql.engine.storage.transactions import Level
from tests.storage.helpers import create_table, elsewhere, numbers, put_number


@pytest.fixture
def db(db):
    create_table(db)
    return db


@pytest.mark.parametrize("fails", [False, True])
def test_any_thread_joins_through_the_handle(db, fails):
    with suppress(ZeroDivisionError), db.transaction() as tx, ThreadPoolExecutor(4) as pool:
        list(pool.map(put_number, [tx] * 40, map(str, range(40)), range(40)))
        assert pool.submit(tx.sql, "UPDATE app SET n = n + 1").result().rowcount == 40
        elsewhere(dbapi.connect(tx).execute, "DELETE FROM app WHERE id = '0'")
        assert (len(elsewhere(numbers, tx)), elsewhere(numbers, db)) == (39, {})
        assert len(elsewhere(lambda: numbers(tx.copy()))) == 39
        if fails:
            raise ZeroDivisionError
    assert numbers(db) == ({} if fails else {str(n): n + 1 for n in range(1, 40)})


@pytest.mark.parametrize("end", ["committed", "rolled back"])
def test_a_handle_ends_with_its_block_and_its_rows_do_not(db, end):
    db.load("app", ({"id": {"S": str(n)}} for n in range(1500)))
    with suppress(ZeroDivisionError), db.transaction() as tx:
        assert elsewhere(lambda: tx.in_transaction)
        rows = tx.sql("SELECT * FROM app")
        if end == "rolled back":
            raise ZeroDivisionError
    assert (tx.in_transaction, len(list(rows))) == (False, 1500)
    for use in (numbers, lambda tx: put_number(tx, "late", 1), lambda tx: tx.transaction()(int)()):
        with pytest.raises(StorageError, match=f"has been {end}"):
            use(tx)
    with db.transaction(), pytest.raises(StorageError, match=f"has been {end}"):
        put_number(tx, "late", 1)


def test_blocks_nest_in_a_handle_on_another_thread(db):
    def attempt(tx):
        with suppress(ZeroDivisionError), tx.transaction() as inner:
            put_number(tx, "undone", 1)
            elsewhere(put_number, inner, "undone too", 1)
            raise ZeroDivisionError
        with tx.transaction() as inner:
            put_number(inner, "kept", 1)

    with db.transaction() as tx:
        elsewhere(attempt, tx)
        assert elsewhere(numbers, db) == {}
    assert numbers(db) == {"kept": 1}


def test_a_dependency_is_entered_used_and_left_on_three_threads(db):
    """As FastAPI runs one: each step in a copy of the context, on whichever worker is free."""

    @contextmanager
    def dependency():
        with db.transaction() as tx:
            yield tx

    first, second = dependency(), dependency()
    tx = elsewhere(copy_context().run, first.__enter__)  # That thread has ended since.
    elsewhere(put_number, tx, "first", 1)
    elsewhere(first.__exit__, None, None, None)
    with ThreadPoolExecutor(1) as worker:
        tx = worker.submit(copy_context().run, second.__enter__).result()
        waiting = worker.submit(copy_context().run, put_number, db, "unrelated", 1)
        put_number(tx, "second", 1)
        with pytest.raises(TimeoutError):
            waiting.result(0.02)
        second.__exit__(KeyError, KeyError(), None)
        waiting.result()
    assert numbers(db) == {"first": 1, "unrelated": 1}


def test_each_call_of_a_decorated_function_is_a_transaction(db):
    @db.transaction()
    def put(key, fails=False):
        put_number(db, key, 1)
        assert elsewhere(numbers, db).get(key) is None
        return 1 / (not fails)

    @db.transaction()
    async def put_later(key, fails=False):
        await asyncio.sleep(0)
        put(key)
        return 1 / (not fails)

    assert (put("a"), asyncio.run(put_later("b")), put.__name__) == (1, 1, "put")
    for failing in (lambda: put("c", fails=True), lambda: asyncio.run(put_later("d", fails=True))):
        with pytest.raises(ZeroDivisionError):
            failing()
    assert numbers(db) == {"a": 1, "b": 1}
    with pytest.raises(TypeError, match="inside a generator"):
        db.transaction()(lambda: (yield))


@contextmanager
def wrapped(db):
    with db.transaction() as tx:
        yield tx


OWN_WRITES = {
    "none": lambda db, tx: None,
    "one item": lambda db, tx: put_number(db, "own", 1),
    "a statement": lambda db, tx: db.sql("UPDATE app SET n = 5"),
    "a nested block": lambda db, tx: db.transaction()(put_number)(db, "own", 1),
    "another thread": lambda db, tx: elsewhere(put_number, tx, "own", 1),
}


@pytest.mark.parametrize("block", [lambda db: db.transaction(), wrapped])
@pytest.mark.parametrize("own_write", OWN_WRITES)
def test_closing_a_generator_commits_its_consumers_writes_unless_it_wrote(db, own_write, block):
    def rows():
        with block(db) as tx:
            OWN_WRITES[own_write](db, tx)
            yield from db.sql("SELECT * FROM app")

    def consume():  # The consumer is a generator too.
        put_number(db, f"copy of {next(reading)['id']}", 1)
        yield reading.close()

    put_number(db, "a", 1)
    reading = rows()
    if own_write == "none":
        next(consume())
        assert elsewhere(numbers, db) == {"a": 1, "copy of a": 1}
    else:
        with pytest.raises(StorageError, match="generator was closed"):
            next(consume())
        assert numbers(db) == {"a": 1}
    assert not db.in_transaction


def test_a_break_commits_what_the_loop_wrote(db):
    def rows():
        with db.transaction():
            yield from "abc"

    async def rows_later():
        with db.transaction():
            yield "x"

    async def main():
        async with aclosing(rows_later()) as keys:
            put_number(db, await anext(keys), 1)

    for key in rows():
        put_number(db, key, 1)
        if key == "b":
            break
    asyncio.run(main())
    assert elsewhere(numbers, db) == {"a": 1, "b": 1, "x": 1}


def test_a_block_that_is_closed_before_its_body_has_ended_commits_nothing(db):
    def dependency():
        with db.transaction() as tx:
            yield tx

    put_number(next(generator := dependency()), "half", 1)
    with pytest.raises(StorageError, match="generator was closed"):
        generator.close()
    (manager := wrapped(db)).__enter__()
    put_number(db, "half", 1)
    with pytest.raises(StorageError, match="generator was closed"):
        manager.gen.close()
    assert numbers(db) == {}


def test_a_worker_that_writes_just_as_its_block_rolls_back_fails(db, monkeypatch):
    refusals, release = [], Level.release

    def release_and_let_the_worker_in(level):
        release(level)
        if workers:
            with pytest.raises(StorageError, match="rolled back") as refusal:
                elsewhere(workers.pop().run, put_number, db, "half", 1)
            refusals.append(refusal)

    with suppress(ZeroDivisionError), db.transaction():
        workers = [copy_context()]  # As `asyncio.to_thread` makes one.
        monkeypatch.setattr(Level, "release", release_and_let_the_worker_in)
        raise ZeroDivisionError
    assert (len(refusals), numbers(db)) == (1, {})
