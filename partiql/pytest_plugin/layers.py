"""What each fixture wrote to a seed, so that it can be undone when the fixture ends.

Usually that is a matter of restoring a copy. But fixtures do not always end in the reverse order of
their beginning, and then only the one fixture's changes are taken back.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from partiql.database import Database, connect
from partiql.engine.storage.records import decode_record
from partiql.engine.storage.store import (
    FORMAT_SPACE,
    Store,
    entries,
    format_version,
    require_format,
)
from partiql.engine.tables.schema import Table, load_table, remove_table, table_names
from partiql.engine.tables.vectors import start_log
from partiql.engine.tables.writes import Change, store_change


@dataclass(eq=False)
class Layer:
    """A seed, and copies of it from before and after the set-up of one fixture."""

    seed: Database
    before: Database
    after: Database
    callbacks: set[object] = field(default_factory=set)
    """The keys of the `on_change` callbacks that the fixture added."""


class Layers:
    """The layers of the fixtures that have not ended yet, oldest first."""

    def __init__(self) -> None:
        self._layers: list[Layer] = []
        self._in_set_up: list[Layer] = []

    def add(self, seed: Database) -> Layer:
        self._layers.append(Layer(seed, seed.copy(), seed.copy()))
        return self._layers[-1]

    @contextmanager
    def setting_up(self, layer: Layer) -> Iterator[None]:
        earlier_callbacks = set(_callbacks(layer.seed))
        self._in_set_up.append(layer)
        try:
            yield
        finally:
            self._in_set_up.pop()
            layer.after = layer.seed.copy()
            claimed = (other.callbacks for other in self._layers)
            layer.callbacks = set(_callbacks(layer.seed)).difference(earlier_callbacks, *claimed)
            # A fixture that asked for this one with getfixturevalue did not make these changes.
            for outer in self._in_set_up:
                replay_changes(layer.before, layer.after, outer.before)

    @contextmanager
    def tearing_down(self, layer: Layer) -> Iterator[None]:
        """Afterwards, what the fixture wrote in its set-up and in this block is undone."""
        seed, before_tear_down = layer.seed, layer.seed.copy()
        try:
            yield
        finally:
            for key in layer.callbacks:
                _callbacks(seed).pop(key, None)
            position = self._layers.index(layer)
            del self._layers[position]
            if later := [other for other in self._layers[position:] if other.seed is seed]:
                # As when a session's fixture was first needed in the middle of a module.
                seed.restore(before_tear_down)
                _rewrite(seed, later, layer.after, layer.before)
            else:
                seed.restore(layer.before)

    def repeat(self, layer: Layer, seed: Database) -> None:
        """Make a layer's changes to another seed too, for good."""
        own = [other for other in self._layers if other.seed is seed]
        _rewrite(seed, own, layer.before, layer.after)


def _rewrite(seed: Database, layers: list[Layer], before: Database, after: Database) -> None:
    """Change a seed and its layers' copies too, so that undoing those layers keeps the change."""
    for db in seed, *(copy for layer in layers for copy in (layer.before, layer.after)):
        replay_changes(before, after, db)


def replay_changes(before: Database, after: Database, target: Database) -> None:
    """Do to `target` what turned `before` into `after`, without calling any callback."""
    old, new, store = map(_store, (before, after, target))

    def replay() -> None:
        spaces = {*old.spaces(), *new.spaces()} - {FORMAT_SPACE}
        require_format(store, format_version(new))
        for table in _common_tables(old, new, store):
            # These go through the write path, which keeps the target's own indexes right.
            spaces -= {s for index in (table.primary, *table.all_indexes) for s in index.spaces}
            for key, record in _differences(old, new, table.primary.space):
                _write(store, table, key, record)
        for space in spaces:
            for key, value in _differences(old, new, space):
                if value is None:
                    store.delete(space, key)
                else:
                    store.put(space, key, value)
        # The logs that two copies keep of a vector index cannot be merged.
        for name in table_names(store):
            for index in load_table(store, name).vector_indexes:
                if index.space in spaces:
                    start_log(store, index)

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


def _callbacks(db: Database) -> dict[Any, Any]:
    return db._local("on_change").feed.listeners


def _common_tables(old: Store, new: Store, target: Store) -> Iterator[Table]:
    """The target's tables that are in both copies, with the same indexes in each copy."""
    for name in {*table_names(old)} & {*table_names(new)} & {*table_names(target)}:
        was, became, table = (load_table(store, name) for store in (old, new, target))
        if was.primary == became.primary == table.primary and was.all_indexes == became.all_indexes:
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
