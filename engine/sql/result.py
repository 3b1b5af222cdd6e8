"""What `db.sql()` and `db.preview()` return."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from partiql.engine.errors import DynamoDBError
from partiql.engine.storage.records import copy_item
from partiql.engine.tables.backend import Stats
from partiql.engine.values.model import Item
from partiql.engine.values.plain import item_to_python, to_python

VALUE_COLUMN = "_1"
WRITES = ("INSERT", "UPSERT", "UPDATE", "DELETE")


class Plan:
    """How a statement runs. This one has no steps to show; `str()` gives those of the others."""

    @property
    def access(self) -> str:
        """The access paths in a few words, such as `index query app.inverse`."""
        return ""

    def __str__(self) -> str:
        return ""

    def refusal(self) -> DynamoDBError | None:
        """The error that DynamoDB would answer the same text with, if any."""
        return None

    def advice(self) -> list[str]:
        """How to spare DynamoDB each scan that it would make."""
        return []

    def empty_hint(self) -> str | None:
        """A likely slip, for a statement that matched nothing. It reads a few items."""
        return None


NO_PLAN = Plan()


class RowShape(NamedTuple):
    columns: Sequence[str] = ()
    open_columns: bool = False
    key_names: tuple[str, ...] = ()
    bare_values: bool = False
    is_unshared: bool = False
    """Whether each row was decoded for this result alone, so that a caller needs no copy."""


NO_ROWS = RowShape()


class Preview(Struct):
    kind: str
    """As `Result.kind`."""
    table: str | None = None
    """The table that it writes or drops; for a SELECT, the first one that it reads."""
    whole_key: bool = False
    """Whether it is a write that names one item."""
    scans: tuple[str, ...] = ()
    """The tables that it would scan."""
    count: Callable[[], int] = int
    """Counts the items that a write or DROP TABLE would touch, by reading them."""
    plan: Plan = NO_PLAN


class Result:
    """The rows of a statement, as an iterator of dicts. Rows are read as they are asked for."""

    def __init__(
        self,
        kind: str,
        batches: Iterable[list[Item]] = (),
        shape: RowShape = NO_ROWS,
        plan: Plan = NO_PLAN,
        stats: Stats | None = None,
    ) -> None:
        self.kind = kind
        """The statement's first words: SELECT, UPSERT, CREATE TABLE, SHOW TABLES, EXPLAIN, ..."""
        self.plan = plan
        self.stats = stats or Stats()
        self._shape = shape
        self._batches = iter(batches)
        self._ahead: deque[Item] = deque()
        self._failure: BaseException | None = None
        self._names: dict[str, object] = {}

    def __iter__(self) -> Result:
        return self

    def __next__(self) -> Any:
        if not (self._ahead or self._read_batch()):
            raise StopIteration
        item = self._ahead.popleft()
        return to_python(item[VALUE_COLUMN]) if self._shape.bare_values else item_to_python(item)

    def items(self) -> Iterator[Item]:
        """The remaining rows in DynamoDB's JSON form. A SELECT VALUE that is no map is `_1`."""
        while self._ahead or self._read_batch():
            item = self._ahead.popleft()
            yield item if self._shape.is_unshared else copy_item(self._row(item))

    @property
    def key_names(self) -> tuple[str, ...]:
        """For `*`, the key attributes, which a display puts first."""
        return self._shape.key_names

    @property
    def open_columns(self) -> bool:
        """Whether the rows decide the columns, as with `*`."""
        return self._shape.open_columns

    @property
    def columns(self) -> list[str]:
        """The column names. With `open_columns` it reads all the remaining rows to learn them."""
        if not self.open_columns:
            return list(self._shape.columns)
        while self._read_batch():
            pass
        return list(dict.fromkeys(self.key_names) | self._names)

    @property
    def rowcount(self) -> int:
        """The items that a write changed, or the rows of a read, which it then reads to the end."""
        if self.kind in WRITES:
            return self.stats.items_written
        while self._read_batch():
            pass
        return self.stats.items_returned

    def _row(self, item: Item) -> Item:
        row: Item = item[VALUE_COLUMN].get("M", item) if self._shape.bare_values else item
        return row

    def _read_batch(self) -> bool:
        if self._failure:
            raise self._failure  # a result that was cut short must never look complete
        try:
            batch = next(filter(None, self._batches), None)
        except BaseException as error:
            self._failure = error
            raise
        if batch is None:
            return False
        self.stats.items_returned += len(batch)
        self._ahead += batch
        if self._shape.open_columns:
            for row in map(self._row, batch) if self._shape.bare_values else batch:
                self._names |= row
        return True
