"""What `db.sql()` returns."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

from partiql.engine.executor.operators import VALUE, Row
from partiql.engine.executor.spill import Spool
from partiql.engine.explain import Plan
from partiql.engine.planner.plan import NO_ROWS, RowShape
from partiql.engine.statement import Statement
from partiql.engine.storage.records import copy_item, decode_singly
from partiql.engine.tables.backend import Stats
from partiql.engine.values.model import Item
from partiql.engine.values.plain import item_to_python, to_python

WRITES = ("INSERT", "UPSERT", "UPDATE", "DELETE")

Batch = list[Row] | list[bytes]
"""Rows or, where they are whole items of a table, their records."""

_item = itemgetter(0)


def _items_of(batch: Any) -> Iterator[Item]:
    return decode_singly(batch) if batch and type(batch[0]) is bytes else map(_item, batch)


class Rows:
    """The rows of a statement, as an iterator of dicts. They are read as they are asked for."""

    _failure: BaseException | None = None
    _spooled: Iterator[Batch] | None = None
    """Batches that were read ahead, to learn the columns or the count."""

    def __init__(
        self,
        kind: str,
        first: Batch,
        later: Iterator[Batch] | None = None,
        shape: RowShape = NO_ROWS,
        statement: Statement | None = None,
    ) -> None:
        self.kind = kind
        """The statement's first words: SELECT, UPSERT, CREATE TABLE, SHOW TABLES, EXPLAIN, ..."""
        self.stats = Stats() if statement is None else statement.stats
        self._statement = statement
        self._shape = shape
        self._later = later
        self.stats.items_returned += len(first)
        self._first = first
        self._ahead = _items_of(first)
        """The items that are left of the batch in hand."""

    def __iter__(self) -> Iterator[Any]:
        if self._shape.bare_values:
            return self
        if self._later or self._spooled or self._failure:
            # A generator that has raised would look complete, so `__next__` has the last word.
            return chain(self._dicts(), iter(self.__next__, None))
        return map(item_to_python, self._ahead)

    def _dicts(self) -> Iterator[dict[str, Any]]:
        while (item := self._next_item()) is not None:
            yield item_to_python(item)
            yield from map(item_to_python, self._ahead)

    def __next__(self) -> Any:
        if (item := self._next_item()) is None:
            raise StopIteration
        return to_python(item[VALUE]) if self._shape.bare_values else item_to_python(item)

    def items(self) -> Iterator[Item]:
        """The remaining rows in DynamoDB's JSON form. A SELECT VALUE that is no map is `_1`."""
        is_unshared = self._shape.is_unshared
        if is_unshared and self._statement is not None:
            # The caller may change these items, so the checks for slips get a copy.
            self._statement.copy_first_batches()
            self._note_first()
        while (item := self._next_item()) is not None:
            yield item if is_unshared else copy_item(self._as_item(item))

    @property
    def plan(self) -> Plan:
        return Plan(self._statement)

    @property
    def warnings(self) -> list[str]:
        """Likely slips, such as a name that no item has. Complete once the rows are read."""
        return [] if self._statement is None else self._statement.all_warnings()

    @property
    def key_names(self) -> tuple[str, ...]:
        """For `*`, the key attributes, which a display puts first."""
        return self._shape.key_names

    @property
    def open_columns(self) -> bool:
        """Whether the rows decide the columns, as with `*`."""
        return self._shape.open_columns

    @property
    def headings(self) -> dict[str, str]:
        """For each unnamed column, such as `_2`, its expression."""
        return dict(self._shape.headings)

    @property
    def columns(self) -> list[str]:
        """The column names. With `open_columns` it reads all the remaining rows to learn them."""
        if not self.open_columns:
            return list(self._shape.columns)
        self._read_ahead()
        self._note_first()
        return list(dict.fromkeys(self.key_names) | self._names)

    @property
    def rowcount(self) -> int:
        """The items that a write changed, or the rows of a read, which it then reads to the end."""
        if self.kind in WRITES or self.stats.items_written:
            return self.stats.items_written
        self._read_ahead()
        return self.stats.items_returned

    def _as_item(self, item: Item) -> Item:
        row: Item = item[VALUE].get("M", item) if self._shape.bare_values else item
        return row

    @cached_property
    def _names(self) -> dict[str, object]:
        return {}

    def _note(self, item: Item) -> Item:
        self._names.update(self._as_item(item) if self._shape.bare_values else item)
        return item

    def _note_all(self, batch: Batch) -> None:
        for item in _items_of(batch) if self._shape.open_columns else ():
            self._note(item)

    def _note_first(self) -> None:
        """The first batch waits until now, since most callers never ask for the columns."""
        first, self._first = self._first, []
        self._note_all(first)

    def _next_item(self) -> Item | None:
        if (item := next(self._ahead, None)) is not None:
            return item
        if self._spooled and (batch := next(self._spooled, None)):
            self._ahead = _items_of(batch)
        elif batch := self._read_batch():
            items = _items_of(batch)
            self._ahead = map(self._note, items) if self._shape.open_columns else items
        return next(self._ahead, None)

    def _read_ahead(self) -> None:
        """Read the remaining rows into a spool, and note their names."""
        if self._later or self._failure:
            assert self._statement is not None
            if not self._first:
                self._ahead = iter(list(self._ahead))  # Taking the rest of the batch notes it.
            spool: Spool[Any] = Spool(self._statement.budget)
            try:
                while batch := self._read_batch():
                    spool.extend(batch)
                    self._note_all(batch)
            except BaseException as error:
                self._failure = error
                raise
            finally:
                self._spooled = self._spooled or spool.batches()

    def _read_batch(self) -> Batch | None:
        if self._failure:
            raise self._failure  # a result that was cut short must never look complete
        if self._later is None:
            return None
        try:
            batch = next(filter(None, self._later), None)
        except BaseException as error:
            self._failure = error
            raise
        if batch is None:
            self._later = None
        else:
            self.stats.items_returned += len(batch)
            self._note_first()
        return batch
