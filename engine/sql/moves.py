"""Keeps a read of an index from meeting an item again that a write moved ahead of it."""

from partiql.engine.sql.operators import Batches
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.schema import Index, Table
from partiql.engine.tables.writes import Change
from partiql.engine.values.model import Item


def each_once(
    source: Backend, table: Table, index: Index, reverse: bool, batches: Batches
) -> Batches:
    """The items must hold the index's and the table's key."""
    last: Item | None = None
    passed: set[bytes] = set()

    def notice(change: Change) -> None:
        old = change.old
        if last and old and change.table.name == table.name and index.encode(old):
            was, reached = table.position(index, old), table.position(index, last)
            if was >= reached if reverse else was <= reached:
                passed.add(change.key)

    try:
        source.watchers.add(notice)
        for batch in batches:
            if batch:
                last = batch[-1]
            yield [i for i in batch if table.primary.encode(i) not in passed] if passed else batch
    finally:
        source.watchers.discard(notice)
