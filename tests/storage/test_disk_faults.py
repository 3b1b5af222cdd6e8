"""The disk fails beneath SQLite."""

from contextlib import closing, suppress
from itertools import count

import apsw
import pytest

from partiql import StorageError
from partiql.engine.storage import file
from partiql.engine.storage.file import FileStore
from partiql.engine.storage.memory import MemoryStore
from partiql.engine.storage.save import save_store
from tests.storage.helpers import connections_to, contents, files_in, write

LARGE = bytes(6000)
FAULTS = [(apsw.FullError, "the disk is full"), (apsw.IOError, "I/O error")]


class Disk(apsw.VFS):
    """The real disk, until it is told to fail one write or sync."""

    def __init__(self):
        super().__init__("faulty", "", makedefault=True)
        self.fail(None, -1)

    def fail(self, fault, after):
        self.fault, self.left = fault, after

    def use(self):
        self.left -= 1
        if self.left == -1:
            raise self.fault("disk I/O error")

    def xOpen(self, name, flags):
        return DiskFile(self, name, flags)


class DiskFile(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__(disk.beneath, name, flags)
        self.disk = disk

    def xWrite(self, data, offset):
        self.disk.use()
        super().xWrite(data, offset)

    def xSync(self, flags):
        self.disk.use()
        super().xSync(flags)


@pytest.fixture
def disk():
    Disk.beneath = apsw.vfs_names()[0]
    faulty = Disk()
    yield faulty
    faulty.unregister()
    assert apsw.vfs_names()[0] == Disk.beneath


def attempt(store, key):
    """One statement of a caller who catches its error and carries on."""
    depth = store.transactions.depth()
    with suppress(StorageError):
        try:
            store.transactions.begin()
            store.put("table", key, LARGE)
            store.put("index", key, LARGE)
            store.transactions.commit()
            return {("table", key): LARGE, ("index", key): LARGE}
        finally:
            store.transactions.rollback(depth)
    return {}


@pytest.mark.parametrize("fault", [fault for fault, _ in FAULTS])
def test_whichever_write_fails_a_transaction_keeps_what_it_acknowledged(disk, tmp_path, fault):
    failures = 0
    for after in count():
        path = tmp_path / f"{after}.db"
        with closing(FileStore(str(path))) as store:
            connections_to(path)[0].pragma("cache_size", 1)  # It writes before the commit, too.
            disk.fail(fault, after)
            store.transactions.begin()
            acknowledged = attempt(store, b"a") | attempt(store, b"b") | attempt(store, b"c")
            try:
                store.transactions.commit()
            except StorageError:
                acknowledged = {}
                failures += 1
            has_failed = disk.left < 0
            disk.fail(None, -1)
            assert store.transactions.depth() == 0
            assert contents(store) == acknowledged
            acknowledged |= attempt(store, b"later")
        with closing(FileStore(str(path))) as store:
            assert contents(store) == acknowledged
            assert store.get("table", b"later") == LARGE
        if not has_failed:
            break
    assert failures > 10


def test_a_commit_that_finds_the_disk_full_undoes_the_whole_transaction(path):
    with closing(FileStore(str(path))) as store:
        connections_to(path)[0].pragma("max_page_count", 10)
        store.transactions.begin()
        write(store, first=b"1")
        write(store, second=bytes(100_000))
        with pytest.raises(StorageError, match="the disk is full"):
            store.transactions.commit()
        write(store, third=b"3")
        assert contents(store) == {("s", b"third"): b"3"}


@pytest.mark.parametrize(("fault", "message"), FAULTS)
def test_whichever_write_fails_a_new_file_can_be_opened_later(disk, tmp_path, fault, message):
    for after in count():
        path = str(tmp_path / f"{after}.db")
        disk.fail(fault, after)
        try:
            store = FileStore(path)
            break
        except StorageError as error:
            assert message in error.message
        with closing(FileStore(path)) as store:
            assert attempt(store, b"a") == contents(store) != {}
    store.close()
    assert after > 3


@pytest.mark.parametrize(("fault", "message"), FAULTS)
def test_whichever_write_fails_a_save_leaves_no_file(disk, path, fault, message):
    store = MemoryStore()
    write(store, a=LARGE)
    for after in count():
        disk.fail(fault, after)
        try:
            save_store(store, str(path), False)
            break
        except StorageError as error:
            assert message in error.message
        assert not files_in(path.parent)
    assert disk.left >= 0
    disk.fail(None, -1)
    with closing(FileStore(str(path))) as copy:
        assert contents(copy) == contents(store)


def test_a_full_temporary_folder_is_named_and_the_transaction_goes_on(
    disk, path, tmp_path_factory, monkeypatch
):
    monkeypatch.setenv("SQLITE_TMPDIR", str(folder := tmp_path_factory.mktemp("temporary")))
    monkeypatch.setattr(file, "SPILL_BYTES", 1_000_000)
    with closing(FileStore(str(path))) as store:
        store.transactions.begin()
        store.put("s", b"small", b"1")
        disk.fail(apsw.FullError, 0)
        with pytest.raises(StorageError, match=f"in {folder}: the disk is full") as caught:
            store.transactions.atomically(lambda: store.put("s", b"large", bytes(5_000_000)))
        assert path.name not in caught.value.message
        store.transactions.commit()
        assert contents(store) == {("s", b"small"): b"1"}
