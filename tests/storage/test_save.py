"""`db.save`."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from threading import Event

import pytest

import partiql
from partiql import StorageError
from partiql.engine.storage.file import FileStore
from partiql.engine.storage.save import save_store
from tests.storage.helpers import (
    connections_to,
    contents,
    create_table,
    files_in,
    in_child,
    interrupted_at,
    write,
)


@pytest.fixture
def target(tmp_path):
    (tmp_path / "copies").mkdir()
    return tmp_path / "copies" / "copy.db"


def contents_of(path):
    with closing(FileStore(str(path))) as store:
        return contents(store)


def test_the_copy_holds_everything_in_one_file(store, target):
    write(store, "many", **{str(n): b"%d" % n for n in range(700)})
    write(store, "large", a=bytes(400_000), b=b"")
    save_store(store, str(target), False)
    assert list(files_in(target.parent)) == [target.name]
    assert contents_of(target) == contents(store)


def test_the_copy_is_of_one_moment(store, target):
    stop = Event()

    def keep_writing():
        for n in count():
            store.transactions.begin()
            write(store, "a", n=b"%d" % n)
            write(store, "z", n=b"%d" % n)
            store.transactions.commit()
            if stop.wait(0.0001):
                return

    write(store, "between", **{str(n): b"" for n in range(3000)})
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(keep_writing)
        try:
            for _ in range(5):
                save_store(store, str(target), True)
                copied = contents_of(target)
                assert copied.get(("a", b"n")) == copied.get(("z", b"n"))
        finally:
            stop.set()
    writing.result()


def test_a_file_is_replaced_only_when_asked_and_keeps_its_mode(db, target):
    create_table(db)
    target.write_text("precious\n" * 50)
    target.chmod(0o600)
    before = files_in(target.parent)
    with pytest.raises(StorageError, match="already exists"):
        db.save(target)
    assert files_in(target.parent) == before
    db.save(target, overwrite=True)
    assert target.stat().st_mode & 0o777 == 0o600
    with partiql.connect(target) as copy:
        assert copy.table_names() == ["app"]


def save_an_empty_database(target):
    partiql.connect().save(target, overwrite=True)


@pytest.mark.parametrize("run", [lambda work, target: work(target), in_child])
def test_a_database_in_use_is_never_replaced(target, run):
    with closing(FileStore(str(target))) as live:
        for key in "ab":
            with pytest.raises(StorageError, match="open as a database"):
                run(save_an_empty_database, target)
            write(live, **{key: b"1"})
    assert list(files_in(target.parent)) == [target.name]
    assert contents_of(target) == {("s", b"a"): b"1", ("s", b"b"): b"1"}


@pytest.mark.parametrize("file_is_left", [False, True])
def test_the_log_of_a_crashed_database_does_not_reach_the_copy(store, target, file_is_left):
    crashed = target.parent.parent / "crashed.db"
    with closing(FileStore(str(crashed))) as old:
        write(old, a=b"stale")
        shutil.copy(f"{crashed}-wal", f"{target}-wal")
    if file_is_left:
        shutil.copy(crashed, target)
    write(store, a=b"fresh")
    save_store(store, str(target), file_is_left)
    assert contents_of(target) == {("s", b"a"): b"fresh"}


def test_an_interrupted_save_leaves_the_old_file_or_the_new(store, target):
    write(store, a=b"old")
    save_store(store, str(target), False)
    write(store, a=b"new")
    found = []
    for moment in count(step=3):
        with interrupted_at(moment) as interrupts:
            save_store(store, str(target), True)
        found += contents_of(target).values()
        if not interrupts:
            break
    assert found == sorted(found, reverse=True)
    assert set(found) == {b"old", b"new"}


def test_a_missing_folder_is_named(db, target):
    with pytest.raises(StorageError, match="folder does not exist"):
        db.save(target / "copy.db")


def test_saving_needs_no_hard_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    db = partiql.connect()
    db.sql("CREATE TABLE app (id STRING PRIMARY KEY)")
    db.save(tmp_path / "copy.db")
    assert os.listdir(tmp_path) == ["copy.db"]
    with partiql.connect(tmp_path / "copy.db") as copy:
        assert copy.table_names() == ["app"]


def test_a_file_is_closed_before_it_is_replaced(tmp_path, monkeypatch):
    """Windows can neither replace nor rename an open file."""
    replace, open_then = os.replace, []

    def watched(source, target):
        open_then.append(connections_to(source) + connections_to(target))
        replace(source, target)

    partiql.connect(tmp_path / "copy.db").close()
    monkeypatch.setattr(os, "replace", watched)
    partiql.connect().save(tmp_path / "copy.db", overwrite=True)
    assert open_then == [[]]
