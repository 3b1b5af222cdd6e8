"""Several processes on one file: crashes, races and forks."""

import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count
from threading import Event

import pytest

import partiql
from partiql import BusyError, ResourceNotFoundException, StorageError
from partiql.engine.storage import file
from partiql.engine.storage.connections import ConnectionPool
from partiql.engine.storage.file import FileStore
from partiql.engine.storage.sqlite import LOG_BYTES
from tests.storage.helpers import (
    child_processes,
    connections_to,
    contents,
    create_table,
    elsewhere,
    in_child,
    numbers,
    put_number,
    write,
)

fork = multiprocessing.get_context("fork")


@contextmanager
def running(work, *arguments):
    """Run `work` in a forked child, with one end of a pipe. Leaving the block is `kill -9`."""
    ours, theirs = fork.Pipe()
    child = fork.Process(target=work, args=(theirs, *arguments))
    child.start()
    theirs.close()
    try:
        yield ours
    finally:
        child.kill()
        child.join()


@pytest.fixture
def path(path):
    with partiql.connect(path) as db:
        create_table(db)
        put_number(db, "a", 0)
        put_number(db, "b", 0)
    return path


def transfer_for_ever(pipe, path):
    db = partiql.connect(path)
    for moved in count(numbers(db)["b"] + 1):
        with db.transaction():
            put_number(db, "a", -moved)
            put_number(db, "b", moved)
        pipe.send(moved)


def test_kill_9_loses_no_acknowledged_transfer_and_leaves_no_half_one(path):
    moments = random.Random(0)
    for _ in range(15):
        with running(transfer_for_ever, path) as pipe:
            acknowledged = pipe.recv()
            time.sleep(moments.uniform(0, 0.03))
        with pytest.raises(EOFError):
            while True:
                acknowledged = pipe.recv()
        with partiql.connect(path) as db:
            balances = numbers(db)
        assert balances["a"] + balances["b"] == 0
        assert balances["b"] in (acknowledged, acknowledged + 1)


def increment(path, times):
    with partiql.connect(path) as db:
        for _ in range(times):
            with db.transaction():
                put_number(db, "a", numbers(db)["a"] + 1)


def test_four_processes_lose_no_increment(path):
    with child_processes(4) as children:
        list(children.map(increment, [path] * 4, [50] * 4))
    with partiql.connect(path) as db:
        assert numbers(db)["a"] == 200


def open_with_the_others(pipe, barrier, paths, name):
    for path in paths:
        barrier.wait(30)
        with closing(FileStore(str(path))) as store:
            write(store, **{name: b""})
    pipe.send("done")


def test_racing_first_opens_all_succeed(tmp_path):
    paths = [tmp_path / f"{n}.db" for n in range(20)]
    race = open_with_the_others, fork.Barrier(3), paths
    with running(*race, "a") as a, running(*race, "b") as b, running(*race, "c") as c:
        assert [a.recv(), b.recv(), c.recv()] == ["done"] * 3
    for path in paths:
        with closing(FileStore(str(path))) as store:
            assert len(contents(store)) == 3


def hold_a_transaction(pipe, path):
    with partiql.connect(path) as db, db.transaction():
        put_number(db, "a", 1)
        pipe.send("open")
        pipe.recv()


def test_an_open_transaction_holds_up_writers_but_not_readers(path):
    with running(hold_a_transaction, path) as pipe:
        pipe.recv()
        db = partiql.connect(path, timeout=0.05)
        assert numbers(db) == {"a": 0, "b": 0}
        with pytest.raises(BusyError, match=r"shop\.db after 0\.05 s"):
            put_number(db, "b", 1)
    with db:
        put_number(db, "b", 2)
        assert numbers(db) == {"a": 0, "b": 2}


def drop_table(path):
    with partiql.connect(path) as db:
        db.delete_table(TableName="app")


def create_numbered_table(path):
    with partiql.connect(path) as db:
        db.sql("CREATE TABLE app (n NUMBER PRIMARY KEY)")
        db.sql("INSERT INTO app VALUE {'n': 7, 'id': 'a'}")


def test_ddl_in_another_process_reaches_a_cached_statement(path):
    with partiql.connect(path) as db:

        def select():
            return db.execute_statement("SELECT n FROM app WHERE id = 'a'")["Items"]

        assert select() == [{"n": {"N": "0"}}]
        in_child(drop_table, path)
        with pytest.raises(ResourceNotFoundException):
            select()
        in_child(create_numbered_table, path)
        assert select() == [{"n": {"N": "7"}}]


def write_when_told(pipe, db):
    while True:
        try:
            put_number(db, pipe.recv(), 1)
            pipe.send("written")
        except StorageError as error:
            pipe.send(error.message)


def ask(pipe, key):
    pipe.send(key)
    return pipe.recv()


def test_a_forked_child_keeps_its_commits_when_the_parent_closes(path):
    """Without locks of the child's own, the parent would delete the log as the last one out."""
    db = partiql.connect(path)
    put_number(db, "parent", 1)
    with running(write_when_told, db) as pipe:
        assert ask(pipe, "early") == "written"
        db.close()
        assert ask(pipe, "late") == "written"
    with partiql.connect(path) as db:
        assert set(numbers(db)) == {"a", "b", "parent", "early", "late"}


def test_a_child_forked_in_a_transaction_is_refused_and_does_no_harm(path):
    with partiql.connect(path) as db:
        with db.transaction():
            put_number(db, "a", 1)
            with running(write_when_told, db) as pipe:
                assert "forked in the middle of a transaction" in ask(pipe, "child")
            with pytest.raises(BusyError):
                in_child(try_to_write, path)
        assert numbers(db) == {"a": 1, "b": 0}


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_fork_falls_between_the_transactions_of_other_threads(path):
    stop = Event()
    with partiql.connect(path) as db, ThreadPoolExecutor(1) as thread:

        def keep_writing():
            written = 0
            while not stop.is_set():
                written += 1
                put_number(db, "b", written)
            return written

        writing = thread.submit(keep_writing)
        try:
            for _ in range(8):
                in_child(increment, path, 1)
        finally:
            stop.set()
        written = writing.result()
        assert numbers(db) == {"a": 8, "b": written}


def run_apart(path, statement):
    """In a new interpreter, through Python's own SQLite, which knows nothing of our locks."""
    program = (
        "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute(sys.argv[2]); c.close()"
    )
    subprocess.run([sys.executable, "-c", program, path, statement], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere those writes fail")
def test_commits_last_after_the_folder_is_copied(path, tmp_path_factory):
    with partiql.connect(path) as db:
        put_number(db, "before", 1)
        shutil.copytree(path.parent, tmp_path_factory.mktemp("backup"), dirs_exist_ok=True)
        run_apart(path, "PRAGMA user_version")
        put_number(db, "after", 1)
        in_child(increment, path, 1)
    with partiql.connect(path) as db:
        assert numbers(db) == {"a": 1, "b": 0, "before": 1, "after": 1}


def try_to_write(path):
    with partiql.connect(path, timeout=0.02) as db:
        put_number(db, "b", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs locks that belong to a descriptor")
def test_a_transaction_keeps_its_turn_after_the_folder_is_copied(path, tmp_path_factory):
    with partiql.connect(path) as db, db.transaction():
        shutil.copytree(path.parent, tmp_path_factory.mktemp("backup"), dirs_exist_ok=True)
        with pytest.raises(BusyError):
            in_child(try_to_write, path)


def test_no_commit_goes_to_a_log_that_was_deleted(path):
    with partiql.connect(path) as db:
        with pytest.raises(StorageError, match="log was deleted"), db.transaction():
            put_number(db, "a", 1)
            os.unlink(f"{path}-wal")
        with pytest.raises(StorageError, match="log was deleted"):
            put_number(db, "a", 2)


def test_a_fork_leaves_a_spilled_transaction_alone(path, monkeypatch):
    monkeypatch.setattr(file, "SPILL_BYTES", 1_000_000)
    items = ({"id": {"S": f"k{n}"}, "pad": {"B": bytes(100_000)}} for n in range(60))
    with partiql.connect(path) as db:
        with db.transaction():
            db.load("app", items)
            in_child(os.getpid)
        assert db.sql("SELECT id FROM app").rowcount == 62


def test_closing_empties_the_log_even_while_an_error_is_kept(path):
    with partiql.connect(path) as db, partiql.connect(path) as second:
        with db.transaction(), pytest.raises(BusyError) as kept:
            put_number(second, "a", 1)
        put_number(db, "a", 2)
    assert kept.tb
    assert os.listdir(path.parent) == [path.name]


def rewrite_and_empty_the_log(path):
    with partiql.connect(path) as db:
        db.sql("UPDATE app SET n = 2 WHERE n = 1")
        connections_to(path)[0].pragma("wal_checkpoint", "TRUNCATE")


@pytest.mark.skipif(sys.platform != "linux", reason="needs locks that belong to a descriptor")
def test_an_open_result_keeps_its_state_after_the_folder_is_copied(path, tmp_path_factory):
    with partiql.connect(path) as db:
        db.load("app", ({"id": {"S": f"k{n}"}, "n": {"N": "1"}} for n in range(5000)))
    with partiql.connect(path) as db:
        result = db.sql("SELECT VALUE n FROM app")
        shutil.copytree(path.parent, tmp_path_factory.mktemp("backup"), dirs_exist_ok=True)
        in_child(rewrite_and_empty_the_log, path)
        assert sum(result) == 5000
        in_child(rewrite_and_empty_the_log, path)
        assert not os.path.getsize(f"{path}-wal")


def read_for_ever(pipe, path):
    """The next read starts before the last one ends, so the log is never without a reader."""
    store = FileStore(str(path))
    pipe.send("reading")
    while True:
        state = store.snapshot()
        state.pin()
        time.sleep(0.002)


def test_busy_readers_do_not_make_the_log_grow(path, monkeypatch):
    monkeypatch.setattr(file, "_LOG_PATIENCE", 1.5)  # The machine may be very busy.
    sizes = []
    with (
        running(read_for_ever, path) as first,
        running(read_for_ever, path) as second,
        closing(FileStore(str(path))) as store,
    ):
        first.recv(), second.recv()
        for n in range(150):
            write(store, a=bytes([n]) * 300_000)
            sizes.append(os.path.getsize(f"{path}-wal"))
    assert max(sizes) < 2.5 * LOG_BYTES < 150 * 300_000


@pytest.mark.parametrize("is_own", [False, True])
def test_an_open_result_holds_a_writer_up_only_as_the_log_doubles(path, monkeypatch, is_own):
    """A writer never waits for a result of its own thread, as in a loop that updates each row."""
    monkeypatch.setattr(file, "LOG_BYTES", 100_000)
    with closing(FileStore(str(path))) as store:
        state, waits = store.snapshot() if is_own else elsewhere(store.snapshot), []
        monkeypatch.setattr(ConnectionPool, "wait", lambda _, deadline: waits.append(deadline))
        for n in range(60):
            write(store, a=bytes([n]) * 10_000)
        assert len(waits) in ([0] if is_own else range(1, 6))
        assert state.get("s", b"a") is None


def commit_back_to_back(pipe, path):
    store = FileStore(str(path))
    for n in count():
        store.transactions.begin()
        if not n:
            pipe.send("writing")
        store.put("s", b"a", b"%d" % n)
        time.sleep(0.03)
        store.transactions.commit()


def test_a_writer_gets_its_turn_beside_one_that_never_pauses(path):
    with running(commit_back_to_back, path) as pipe, closing(FileStore(str(path))) as store:
        pipe.recv()
        for n in range(5):
            write(store, b=b"%d" % n)
            time.sleep(0.01)
        assert int(store.get("s", b"a")) < 40  # By luck alone, each turn takes about 30.


@pytest.mark.skipif(sys.platform != "linux", reason="needs locks that belong to a descriptor")
def test_a_snapshot_that_reads_the_log_keeps_its_state_after_the_folder_is_copied(
    path, tmp_path_factory
):
    with partiql.connect(path) as db:
        db.load("app", ({"id": {"S": f"k{n}"}, "n": {"N": "1"}} for n in range(5000)))
        with db.snapshot() as frozen:
            connections_to(path)[0].release_memory()
            shutil.copytree(path.parent, tmp_path_factory.mktemp("backup"), dirs_exist_ok=True)
            in_child(rewrite_and_empty_the_log, path)
            assert sum(frozen.sql("SELECT VALUE n FROM app")) == 5000
