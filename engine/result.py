"""What `db.sql()` returns."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

from partiql.engine.executor.operators import VALUE, Batches, Row
from partiql.engine.executor.spill import Spool
from partiql.engine.explain import Plan
from partiql.engine.planner.plan import NO_ROWS, RowShape
from partiql.engine.statement import Statement
from partiql.engine.storage.records import copy_item
from partiql.engine.tables.backend import Stats
from partiql.engine.values.model import Item
from partiql.engine.values.plain import item_to_python, to_python

WRITES = ("INSERT", "UPSERT", "UPDATE", "DELETE")


class Rows:
    """The rows of a statement, as an iterator of dicts. They are read as they are asked for."""

    _failure: BaseException | None = None
    _spooled: Batches | None = None
    """Batches that were read ahead, to learn the columns or the count."""

    def __init__(
        self,
        kind: str,
        first: list[Row],
        later: Batches | None = None,
        shape: RowShape = NO_ROWS,
        statement: Statement | None = None,
    ) -> None:
        self.kind = kind
        """The statement's first words: SELECT, UPSERT, CREATE TABLE, SHOW TABLES, EXPLAIN, ..."""
        self.stats = Stats() if statement is None else statement.stats
        self._statement = statement
        self._shape = shape
        self._later = later
        self._names: dict[str, object] = {}
        self._ahead = deque(self._noted(first))

    def __iter__(self) -> Rows:
        return self

    def __next__(self) -> Any:
        if not (self._ahead or self._fill()):
            raise StopIteration
        (item,) = self._ahead.popleft()
        return to_python(item[VALUE]) if self._shape.bare_values else item_to_python(item)

    def items(self) -> Iterator[Item]:
        """The remaining rows in DynamoDB's JSON form. A SELECT VALUE that is no map is `_1`."""
        is_unshared = self._shape.is_unshared
        if is_unshared and self._statement is not None:
            self._statement.copy_first_batches()
        while self._ahead or self._fill():
            (item,) = self._ahead.popleft()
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

    def _noted(self, batch: list[Row]) -> list[Row]:
        self.stats.items_returned += len(batch)
        if self._shape.open_columns:
            names = self._names
            for (item,) in batch:
                names |= self._as_item(item) if self._shape.bare_values else item
        return batch

    def _fill(self) -> bool:
        if batch := (self._spooled and next(self._spooled, None)) or self._read_batch():
            self._ahead += batch
        return bool(batch)

    def _read_ahead(self) -> None:
        if self._later or self._failure:
            assert self._statement is not None
            spool: Spool[Row] = Spool(self._statement.budget)
            try:
                while batch := self._read_batch():
                    spool.add(batch)
            except BaseException as error:
                self._failure = error
                raise
            finally:
                self._spooled = self._spooled or spool.batches()

    def _read_batch(self) -> list[Row] | None:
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
        return batch and self._noted(batch)
