"""Opening files, good and bad."""

import os
import resource
import signal
import tempfile
from contextlib import closing
from pathlib import Path

import apsw
import pytest

import partiql
from partiql import ReadOnlyError, StorageError
from partiql.engine.storage.file import FileStore
from partiql.engine.storage.sqlite import BATCH_BYTES
from tests.storage.helpers import (
    connections_to,
    contents,
    create_table,
    elsewhere,
    files_in,
    in_child,
    numbers,
    put_number,
    write,
)

NOBODY = 65534


def make_database(path):
    with partiql.connect(path) as db:
        create_table(db)
        put_number(db, "a", 1)


def run_sqlite(path, script):
    with closing(apsw.Connection(str(path))) as connection:
        connection.execute(script).fetchall()


def newer_version(path):
    make_database(path)
    run_sqlite(path, "PRAGMA user_version = 3")


def cut_to(length):
    return lambda path: (make_database(path), path.write_bytes(path.read_bytes()[:length]))


BAD_FILES = {
    "newer version": (newer_version, "format version 3.*Upgrade"),
    "foreign": (lambda path: run_sqlite(path, "CREATE TABLE t (x)"), "another program's"),
    "foreign with a log": (
        lambda path: run_sqlite(path, "PRAGMA journal_mode = wal; CREATE TABLE entries (x)"),
        "another program's",
    ),
    "text": (lambda path: path.write_text("SELECT 1;\n" * 50), "not a partiql database"),
    "one byte": (lambda path: path.write_text("\n"), "not a partiql database"),
    "cut by 100 bytes": (cut_to(-100), "truncated"),
    "cut by a page": (cut_to(-4096), "truncated"),
    "cut in the header": (cut_to(50), "truncated|not a partiql database"),
}


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_refused_and_left_alone(path, case, read_only):
    make, message = BAD_FILES[case]
    make(path)
    before = files_in(path.parent)
    with pytest.raises(StorageError, match=f"shop.db.*({message})"):
        partiql.connect(path, read_only=read_only)
    assert path.read_bytes() == before[path.name]
    assert read_only or files_in(path.parent) == before


def test_the_log_of_a_foreign_file_is_not_moved_into_it(path):
    with closing(apsw.Connection(str(path))) as connection:
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        connection.execute("PRAGMA journal_mode = wal; CREATE TABLE t (x)").fetchall()
    before = files_in(path.parent)
    with pytest.raises(StorageError, match="another program's"):
        partiql.connect(path)
    after = files_in(path.parent)
    assert all(after[name] == before[name] for name in ("shop.db", "shop.db-wal"))


def test_a_damaged_page_is_reported_when_it_is_read(path):
    make_database(path)
    path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff"))
    with partiql.connect(path) as db, pytest.raises(StorageError, match="damaged"):
        numbers(db)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent/shop.db", "folder does not exist"),
        (".", "not a regular file"),
        ("", "not a file name"),
        ("a\0b", "not a file name"),
        ("x" * 300, "too long"),
    ],
)
def test_a_bad_name_is_refused(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StorageError, match=message):
        partiql.connect(name)
    assert not files_in(tmp_path)


@pytest.mark.parametrize("name", ["file:a?mode=memory", "50% #1 é.db"])
def test_a_name_is_taken_literally_and_outlives_a_change_of_folder(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with partiql.connect(name) as db:
        monkeypatch.chdir("/")
        elsewhere(create_table, db)
    assert list(files_in(tmp_path)) == [name]


def test_an_empty_file_becomes_a_database(path):
    path.touch()
    make_database(path)
    with partiql.connect(path) as db:
        assert numbers(db) == {"a": 1}


def test_read_only_creates_nothing(path):
    with pytest.raises(StorageError, match="no such file"):
        partiql.connect(path, read_only=True)
    assert not files_in(path.parent)


def test_read_only_changes_nothing_and_follows_a_writer(path):
    make_database(path)
    before = path.read_bytes()
    with partiql.connect(path, read_only=True) as db:
        with pytest.raises(ReadOnlyError, match="opened read-only"):
            put_number(db, "a", 2)
        with partiql.connect(path) as writer:
            put_number(writer, "b", 2)
        assert numbers(db) == {"a": 1, "b": 2}
    assert path.read_bytes() == before  # Not even the writer's log was moved into it.


@pytest.fixture
def public_path():
    """A database that any user can reach, unlike one under `tmp_path`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "shop.db")
        make_database(path)
        with partiql.connect(path) as db:
            numbers(db)  # Imports what a child without rights may be unable to.
        yield path


def give_up_root():
    if os.getuid() == 0:
        os.setuid(NOBODY)


def read_then_write(path, message):
    give_up_root()
    with partiql.connect(path) as db:
        with pytest.raises(ReadOnlyError, match=message):
            put_number(db, "a", 2)
        return numbers(db)


def create_beside(path):
    give_up_root()
    partiql.connect(path.with_name("new.db"))


@pytest.mark.parametrize(
    ("folder_mode", "file_mode", "message"),
    [(0o555, 0o666, "folder is read-only"), (0o777, 0o444, "file is read-only")],
)
def test_without_the_right_to_write_reads_still_work(public_path, folder_mode, file_mode, message):
    public_path.chmod(file_mode)
    public_path.parent.chmod(folder_mode)
    before = files_in(public_path.parent)
    assert in_child(read_then_write, public_path, message) == {"a": 1}
    assert files_in(public_path.parent) == before


def test_a_read_only_folder_takes_no_new_file(public_path):
    public_path.parent.chmod(0o555)
    with pytest.raises(ReadOnlyError, match="folder is read-only"):
        in_child(create_beside, public_path)


def test_a_reader_without_rights_notices_a_writer_that_has_them(path, monkeypatch):
    make_database(path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)
        reader = partiql.connect(path)
    with reader, partiql.connect(path) as writer:
        assert numbers(reader) == {"a": 1}
        put_number(writer, "a", 2)
        with pytest.raises(StorageError, match="Open it again"):
            numbers(reader)


def write_past_the_size_limit(path):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    with partiql.connect(path) as db:
        db.put_item(TableName="app", Item={"id": {"S": "a"}, "text": {"S": "x" * 300_000}})


def test_a_write_that_the_system_refuses_leaves_the_file_as_it_was(path):
    make_database(path)
    before = files_in(path.parent)
    with pytest.raises(StorageError, match="I/O error"):
        in_child(write_past_the_size_limit, path)
    assert files_in(path.parent) == before


@pytest.mark.parametrize("replaced", [False, True])
def test_a_file_that_lost_its_name_takes_no_more_writes(path, replaced):
    with closing(FileStore(str(path))) as store:
        path.unlink()
        if replaced:
            path.touch()
        with pytest.raises(StorageError, match="moved, deleted or replaced"):
            store.transactions.begin()
        assert store.transactions.depth() == 0


def test_commits_are_synced_to_the_disk(path):
    with partiql.connect(path):
        (connection,) = connections_to(path)
        settings = map(connection.pragma, ["journal_mode", "synchronous", "fullfsync"])
        assert list(settings) == ["wal", 2, 1]


def test_a_batch_of_large_values_is_cut_short(path):
    with closing(FileStore(str(path))) as store:
        write(store, a=bytes(BATCH_BYTES + 1), b=bytes(BATCH_BYTES // 2), c=b"")
        assert store.range("s", b"", None, False, 100)[::2] == ([b"a"], True)
        assert store.range("s", b"b", None, False, 100)[::2] == ([b"b", b"c"], False)
        assert len(contents(store)) == 3


def test_connections_end_with_their_threads_and_with_the_store(path):
    store = FileStore(str(path))
    for _ in range(20):
        elsewhere(write, store, a=b"1")
    assert len(connections_to(path)) == 1
    store.close()
    assert not connections_to(path)
    assert list(files_in(path.parent)) == [path.name]
