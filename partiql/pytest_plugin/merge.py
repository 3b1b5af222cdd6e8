"""Repeats on one database what happened between two copies of another.

Fixtures do not always end in the reverse order of their beginning, so restoring an earlier copy
would sometimes undo too much.
"""

from collections.abc import Iterator

from partiql.database import Database, connect
from partiql.engine.storage.records import decode_record
from partiql.engine.storage.store import Store, entries
from partiql.engine.tables.catalog import load_table, remove_table, table_names
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Change, store_change


def replay_changes(before: Database, after: Database, target: Database) -> None:
    """Nothing is announced to callbacks. Where `target` changed an item too, `after` wins."""
    old, new, store = map(_store, (before, after, target))

    def replay() -> None:
        spaces = {*old.spaces(), *new.spaces()}
        for table in _common_tables(old, new, store):
            # These go through the write path, which keeps the target's own indexes right.
            spaces -= {index.space for index in (table.primary, *table.indexes)}
            for key, record in _differences(old, new, table.primary.space):
                _write(store, table, key, record)
        for space in spaces:
            for key, value in _differences(old, new, space):
                if value is None:
                    store.delete(space, key)
                else:
                    store.put(space, key, value)

    store.transactions.atomically(replay)


def copy_missing_tables(source: Database, target: Database) -> None:
    with connect() as empty, source.copy() as missing:
        store = _store(missing)
        with missing.transaction():
            for name in {*source.table_names()} & {*target.table_names()}:
                remove_table(store, load_table(store, name))
        if missing.table_names():
            replay_changes(empty, missing, target)


def _store(db: Database) -> Store:
    return db._local("copy").store


def _common_tables(old: Store, new: Store, target: Store) -> Iterator[Table]:
    """The target's tables that are in both copies, with the same indexes in each copy."""
    for name in {*table_names(old)} & {*table_names(new)} & {*table_names(target)}:
        was, became, table = (load_table(store, name) for store in (old, new, target))
        if was.primary == became.primary == table.primary and was.indexes == became.indexes:
            yield table


def _differences(old: Store, new: Store, space: str) -> Iterator[tuple[bytes, bytes | None]]:
    """The keys whose value is another in `new`, with None for one that is gone."""
    gone = dict(entries(old, space))
    for key, value in entries(new, space):
        if gone.pop(key, None) != value:
            yield key, value
    yield from ((key, None) for key in gone)


def _write(store: Store, table: Table, key: bytes, record: bytes | None) -> None:
    stored = store.get(table.primary.space, key)
    old_size, old = decode_record(stored) if stored else (0, None)
    new_size, new = decode_record(record) if record else (0, None)
    store_change(store, Change(table, key, old, old_size, new, new_size))
