"""A transaction belongs to the thread, task or connection that began it."""

import asyncio
import gc
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from contextvars import Context
from itertools import count
from threading import Event, Thread

import apsw
import pytest

import partiql
from partiql import BusyError, StorageError, dbapi
from partiql.engine.storage.transactions import no_waiting, tickets
from tests.storage.helpers import (
    create_table,
    elsewhere,
    in_child,
    interrupted_at,
    numbers,
    put_number,
)

INSERT = "INSERT INTO app VALUE {'id': ?, 'n': 1}"


@pytest.fixture
def db(db):
    create_table(db)
    return db


async def hold(db, key, until, error=None):
    with db.transaction():
        put_number(db, key, 1)
        await until.wait()
        if error:
            raise error


async def started(work):
    task = asyncio.create_task(work)
    await asyncio.sleep(0)
    return task


@pytest.mark.parametrize("nested", [False, True])
def test_another_task_sees_no_write_and_cannot_join(db, nested):
    async def main():
        go = asyncio.Event()
        task = await started(hold(db, "a", go, ZeroDivisionError))
        assert (numbers(db), db.in_transaction) == ({}, nested)
        with pytest.raises(BusyError, match="would never end"):
            put_number(db, "b", 1)
        with pytest.raises(BusyError, match="would never end"), db.transaction():
            pass
        go.set()
        with pytest.raises(ZeroDivisionError):
            await task
        put_number(db, "c", 1)

    with ExitStack() as stack:
        if nested:
            stack.enter_context(db.transaction())
        asyncio.run(main())
    assert numbers(db) == {"c": 1}


def test_another_task_can_wait_on_a_thread(db):
    async def main():
        go = asyncio.Event()
        task = await started(hold(db, "a", go, ZeroDivisionError))
        writing = await started(asyncio.to_thread(put_number, db, "b", 1))
        await asyncio.sleep(0.02)
        assert not writing.done()
        go.set()
        await asyncio.gather(task, writing, return_exceptions=True)

    asyncio.run(main())
    assert numbers(db) == {"b": 1}


@pytest.mark.parametrize("fails", [False, True])
def test_tasks_started_in_a_block_share_its_fate(db, fails):
    async def put(key):
        put_number(db, key, 1)

    async def main():
        with db.transaction():
            threads = (asyncio.to_thread(put_number, db, f"t{n}", 1) for n in range(20))
            await asyncio.gather(put("a"), put("b"), *threads)
            assert (len(numbers(db)), elsewhere(numbers, db)) == (22, {})
            if fails:
                raise ZeroDivisionError

    with suppress(ZeroDivisionError):
        asyncio.run(main())
    assert len(numbers(db)) == (0 if fails else 22)


def test_a_task_that_outlives_its_block_is_on_its_own(db):
    async def later(go):
        await go.wait()
        assert not db.in_transaction
        with pytest.raises(BusyError):
            put_number(db, "late", 1)

    async def main():
        go = asyncio.Event()
        with db.transaction():
            task = await started(later(go))
        with db.transaction():
            go.set()
            await task

    asyncio.run(main())


def test_a_block_never_commits_half_of_another_tasks_block(db):
    async def child(go):
        with db.transaction():
            put_number(db, "first half", 1)
            await go.wait()
            put_number(db, "second half", 1)

    async def main():
        go = asyncio.Event()
        with pytest.raises(BusyError), db.transaction():
            task = await started(child(go))
        go.set()
        with pytest.raises(StorageError, match="rolled back"):
            await task

    asyncio.run(main())
    put_number(db, "a", 1)
    assert numbers(db) == {"a": 1}


def test_a_cancelled_task_rolls_back(db):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(hold(db, "a", asyncio.Event()), 0.01)
        put_number(db, "b", 1)

    asyncio.run(main())
    assert numbers(db) == {"b": 1}


@pytest.fixture(params=["one context", "a context each"])
def run_cell(request):
    """Runs a function in a task of its own, as a notebook runs a cell."""

    async def cell(work):
        return work()

    with asyncio.Runner() as runner:
        context = Context if request.param == "a context each" else lambda: None
        yield lambda work: runner.run(cell(work), context=context())


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_begin_outlasts_its_cell(db, run_cell, end):
    put_number(db, "a", 1)
    run_cell(lambda: db.sql("BEGIN"))
    gc.collect()
    run_cell(lambda: db.sql("DELETE FROM app"))
    with pytest.raises(BusyError):
        elsewhere(no_waiting()(put_number), db, "b", 1)
    with pytest.raises(ZeroDivisionError):
        run_cell(lambda: 1 / 0)
    assert (run_cell(lambda: numbers(db)), elsewhere(numbers, db)) == ({}, {"a": 1})
    run_cell(lambda: db.sql(end))
    run_cell(lambda: put_number(db, "c", 1))
    assert elsewhere(numbers, db) == ({"c": 1} if end == "COMMIT" else {"a": 1, "c": 1})


def test_a_cell_that_fails_after_begin_leaves_the_next_one_free(db, run_cell):
    with pytest.raises(ZeroDivisionError):
        run_cell(lambda: (db.sql("BEGIN"), put_number(db, "lost", 1), 1 / 0))
    run_cell(lambda: put_number(db, "kept", 1))
    assert elsewhere(numbers, db) == {"kept": 1}


async def begin_and_wait(db, until):
    db.sql("BEGIN")
    put_number(db, "a", 1)
    await until


def test_other_tasks_are_kept_out_until_the_task_of_begin_has_ended(db):
    async def main():
        task = await started(begin_and_wait(db, go := asyncio.Future()))
        with pytest.raises(BusyError, match="would never end"):
            put_number(db, "b", 1)
        go.set_result(None)
        await task
        put_number(db, "c", 1)
        db.sql("COMMIT")

    asyncio.run(main())
    assert numbers(db) == {"a": 1, "c": 1}


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_task_that_fails_after_begin_frees_the_file_at_once(path, is_cancelled):
    async def main():
        task = await started(begin_and_wait(db, go := asyncio.Future()))
        task.cancel() if is_cancelled else go.set_exception(KeyError())
        await asyncio.wait([task])
        with closing(apsw.Connection(str(path))) as other:
            other.execute("BEGIN IMMEDIATE")
        return task

    with partiql.connect(path) as db:
        create_table(db)
        task = asyncio.run(main())
        assert (numbers(db), db.in_transaction) == ({}, False)
        assert is_cancelled or (task._log_traceback and task.exception())


def test_the_tasks_of_one_that_fails_after_begin_cannot_commit_their_half(db):
    async def credit():
        await asyncio.sleep(0.005)
        put_number(db, "credit", 1)

    async def transfer(tasks):
        db.sql("BEGIN")
        tasks.append(asyncio.create_task(credit()))
        raise ZeroDivisionError

    async def main():
        with suppress(ZeroDivisionError):
            await asyncio.create_task(transfer(tasks := []))
        put_number(db, "next", 1)
        with pytest.raises(StorageError, match="rolled back"):
            await tasks[0]

    asyncio.run(main())
    assert numbers(db) == {"next": 1}


def test_a_long_task_keeps_nothing_of_its_ended_transactions(db):
    async def main():
        before = len(asyncio.current_task()._callbacks)
        for _ in range(3):
            db.sql("BEGIN")
            db.sql("COMMIT")
        assert (len(asyncio.current_task()._callbacks), tickets.get()) == (before, ())

    Context().run(asyncio.run, main())


def test_a_closed_or_dropped_database_leaves_its_file_to_the_others(path):
    with partiql.connect(path, timeout=0) as db, ThreadPoolExecutor(1) as thread:
        create_table(db)
        thread.submit((other := partiql.connect(path)).sql, "BEGIN").result()
        other.close()
        partiql.connect(path).sql("BEGIN")
        gc.collect()
        put_number(db, "a", 1)


def test_each_connection_has_its_own_transaction(db):
    first, second = dbapi.connect(db), dbapi.connect(db)
    first.execute(INSERT, ["a"])
    assert (second.execute("SELECT id FROM app").fetchall(), numbers(db)) == ([], {})
    assert first.execute("SELECT id FROM app").fetchall() == [("a",)]
    with pytest.raises(dbapi.OperationalError, match="would never end"):
        second.execute(INSERT, ["b"])
    with pytest.raises(BusyError):
        put_number(db, "b", 1)
    second.commit()
    first.rollback()
    second.execute(INSERT, ["c"])
    first.rollback()
    elsewhere(second.commit)
    assert numbers(db) == {"c": 1}


def test_a_dropped_connection_rolls_back(db):
    dbapi.connect(db).execute(INSERT, ["a"])
    put_number(db, "b", 1)
    assert numbers(db) == {"b": 1}


def test_begin_on_an_autocommit_connection_is_its_own(db):
    connection = dbapi.connect(db, autocommit=True)
    connection.execute("BEGIN")
    connection.execute(INSERT, ["a"])
    assert not db.in_transaction
    connection.commit()
    assert numbers(db) == {"a": 1}


def test_two_databases_on_one_file_and_thread_do_not_wait_for_each_other(path):
    with partiql.connect(path) as first, partiql.connect(path) as second:
        create_table(first)
        with first.transaction(), pytest.raises(BusyError, match="would never end"):
            put_number(second, "a", 1)
        put_number(second, "a", 1)


def test_no_waiting_refuses_at_once(db):
    def impatient():
        with no_waiting(), pytest.raises(BusyError, match="after 0 s"):
            put_number(db, "a", 1)

    with db.transaction():
        elsewhere(impatient)


@pytest.mark.parametrize("fails", [False, True])
def test_ctrl_c_at_any_moment_of_a_block_leaves_it_closed(db, fails):
    for moment in count():
        with interrupted_at(moment) as interrupts, suppress(ZeroDivisionError), db.transaction():
            if fails:
                raise ZeroDivisionError
        elsewhere(put_number, db, "other", moment)
        put_number(db, "mine", moment)
        assert elsewhere(numbers, db) == {"other": moment, "mine": moment}
        if not interrupts:
            break


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_real_interrupts_lose_no_write_of_the_handler(db):
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for n in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-5 * (n % 40 + 5))
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    with db.transaction():
                        pass
                time.sleep(0.01)
            except KeyboardInterrupt:
                put_number(db, "a", n)
                assert elsewhere(numbers, db) == {"a": n}
    finally:
        signal.signal(signal.SIGALRM, usual)


def test_on_change_never_hears_a_thread_that_ended_without_committing(db):
    heard = []
    db.on_change("app", lambda event: heard.extend(r["dynamodb"]["Keys"] for r in event["Records"]))
    elsewhere(lambda: (db.sql("BEGIN"), put_number(db, "lost", 1)))
    for n in range(5):  # One of these threads is given the same id.
        elsewhere(put_number, db, "kept", n)
    assert heard == [{"id": {"S": "kept"}}] * 5


def test_a_handler_gets_the_errors_of_callbacks(db, caplog):
    errors = []
    db.on_callback_error = errors.append
    db.on_change("app", lambda event: 1 / 0)
    put_number(db, "a", 1)
    assert ([type(error) for error in errors], caplog.text) == ([ZeroDivisionError], "")


_inherited = []


def _write_in_child():
    put_number(_inherited[0], "child", 1)
    return numbers(_inherited[0])


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_child_forked_during_another_threads_statement_can_use_its_memory():
    _inherited[:] = [db := partiql.connect()]
    create_table(db)
    is_running, stop = Event(), Event()

    def items():
        yield {"id": {"S": "parent"}, "n": {"N": "1"}}
        is_running.set()
        stop.wait()

    (thread := Thread(target=db.load, args=("app", items()))).start()
    try:
        is_running.wait()
        assert in_child(_write_in_child) == {"child": 1}
    finally:
        stop.set()
        thread.join()
    assert numbers(db) == {"parent": 1}


@pytest.mark.parametrize("as_block", [False, True])
def test_a_task_that_outlives_a_rollback_cannot_commit_its_half(db, as_block):
    async def credit(go):
        await go.wait()
        with pytest.raises(StorageError, match="rolled back"):
            put_number(db, "credit", 1)
        with pytest.raises(StorageError, match="rolled back"), db.transaction():
            pass

    async def put(key):
        put_number(db, key, 1)

    async def main():
        go = asyncio.Event()
        if as_block:
            with suppress(ZeroDivisionError), db.transaction():
                task = await started(credit(go))
                raise ZeroDivisionError
        else:
            db.sql("BEGIN")
            task = await started(credit(go))
            db.sql("ROLLBACK")
        put_number(db, "owner", 1)
        await asyncio.create_task(put("later task"))
        go.set()
        await task

    asyncio.run(main())
    assert numbers(db) == {"owner": 1, "later task": 1}


def test_an_ordinary_statement_runs_no_finalizer_that_could_swallow_ctrl_c(db):
    def note(frame, event, _):
        if event == "call" and frame.f_code in finalizers:
            ran.append(frame.f_code.co_qualname)

    classes = [each for each in gc.get_objects() if issubclass(type(each), type)]
    ours = [vars(each) for each in classes if str(each.__module__).startswith("partiql")]
    finalizers, ran = {each["__del__"].__code__ for each in ours if "__del__" in each}, []
    db.sql("INSERT INTO app VALUE ?", [[{"id": str(n), "n": n} for n in range(50)]])
    gc.collect()
    sys.setprofile(note)
    try:
        db.sql("UPDATE app SET n = n + 1")
        list(db.sql("SELECT DISTINCT n FROM app ORDER BY n"))
    finally:
        sys.setprofile(None)
    assert ran == []


def test_a_cursor_is_an_iterator_and_a_block_and_ends_with_its_connection(db):
    for key in "abc":
        put_number(db, key, 1)
    connection = dbapi.connect(db)
    with connection.execute("SELECT id FROM app") as cursor:
        assert (next(cursor), list(cursor), next(cursor, None)) == (("a",), [("b",), ("c",)], None)
    with pytest.raises(dbapi.InterfaceError, match="cursor is closed"):
        cursor.fetchone()
    cursor = connection.execute("SELECT id FROM app")
    connection.close()
    for fetch in (cursor.fetchone, cursor.fetchmany, cursor.fetchall, cursor.__next__):
        with pytest.raises(dbapi.InterfaceError, match="connection is closed"):
            fetch()
