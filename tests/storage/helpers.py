"""Small tools that the store tests share."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import apsw

from partiql.engine.storage.file import FileStore
from partiql.engine.storage.memory import MemoryStore
from partiql.engine.storage.store import entries


def open_store(kind, path, **options):
    return MemoryStore(**options) if kind == "memory" else FileStore(str(path), **options)


def write(store, space="s", **values):
    """Commit some keys, named by the keywords."""
    store.transactions.begin()
    for key, value in values.items():
        store.put(space, key.encode(), value)
    store.transactions.commit()


def contents(store):
    """Everything that this thread sees, by space and key."""
    with store.snapshot() as state:
        return {(s, key): value for s in state.spaces() for key, value in entries(state, s)}


def elsewhere(work, *arguments, **keywords):
    """Run `work` in a new thread, and return or raise what it does."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work, *arguments, **keywords).result()


def child_processes(count=1):
    return ProcessPoolExecutor(count, multiprocessing.get_context("fork"))


def in_child(work, *arguments):
    """Run `work` in a forked process, and return or raise what it does."""
    with child_processes() as child:
        return child.submit(work, *arguments).result()


def connections_to(path):
    return [c for c in apsw.connections() if c.filename == os.path.realpath(path)]


def files_in(folder):
    """Use it only while this process has no database open there: reading one drops its locks."""
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def create_table(db, name="app", **more):
    db.create_table(
        TableName=name,
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        BillingMode="PAY_PER_REQUEST",
        **more,
    )


def put_number(db, key, number):
    db.put_item(TableName="app", Item={"id": {"S": key}, "n": {"N": str(number)}})


def numbers(db):
    return {item["id"]["S"]: int(item["n"]["N"]) for item in db.scan(TableName="app")["Items"]}


def _is_in_finalizer(frame):
    while frame and frame.f_code.co_name != "__del__":
        frame = frame.f_back
    return frame is not None


@contextmanager
def interrupted_at(moment):
    """Raise KeyboardInterrupt at one of the moments at which Python handles signals: as a call
    starts or ends. Yields a list that holds the interrupt, if the block lasted that long."""
    raised = []

    def count_down(frame, event, returned):
        nonlocal moment
        del returned  # The traceback would keep it alive, which a real interrupt's does not.
        is_ours = frame.f_globals.get("__name__", "partiql").startswith("partiql")  # Or generated.
        # What is raised while a generator or a connection is being collected reaches nobody.
        is_collected = frame.f_code.co_name == "<genexpr>" or _is_in_finalizer(frame)
        if is_ours and not is_collected and event in ("call", "return", "c_return"):
            moment -= 1
            if moment < 0:
                raise KeyboardInterrupt

    sys.setprofile(count_down)
    try:
        yield raised
    except KeyboardInterrupt as interrupt:
        raised.append(interrupt)  # With its frames, as an interactive Python keeps them.
    finally:
        sys.setprofile(None)
