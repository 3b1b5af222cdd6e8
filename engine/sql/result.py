"""What `db.sql()` and `db.preview()` return."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from msgspec import Struct

from partiql.engine.errors import DynamoDBError
from partiql.engine.tables.source import Stats
from partiql.engine.values.model import Item
from partiql.engine.values.plain import item_to_python, to_python
from partiql.engine.values.records import copy_item

VALUE_COLUMN = "_1"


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
    """Counts the items that an UPDATE, DELETE or DROP TABLE would touch, by reading them."""
    plan: Plan = Plan()


class Result:
    """The rows of a statement, as an iterator of dicts. Rows are read as they are asked for."""

    def __init__(
        self,
        kind: str,
        batches: Iterable[list[Item]] = (),
        columns: Iterable[str] = (),
        *,
        plan: Plan | None = None,
        stats: Stats | None = None,
        key_names: tuple[str, ...] = (),
        open_columns: bool = False,
        bare_values: bool = False,
    ) -> None:
        self.kind = kind
        """The statement's first words: SELECT, UPSERT, CREATE TABLE, SHOW TABLES, EXPLAIN, ..."""
        self.plan = plan or Plan()
        self.stats = stats or Stats()
        self.key_names = key_names
        """For `*`, the key attributes, which a display puts first."""
        self.open_columns = open_columns
        """Whether the rows decide the columns, as with `*`."""
        self._columns = list(columns)
        self._convert = _bare_value if bare_values else item_to_python
        self._finished = False
        self._items: Iterator[Item] = chain.from_iterable(self._counted(batches))

    def __iter__(self) -> Result:
        return self

    def __next__(self) -> Any:
        return self._convert(next(self._items))

    def items(self) -> Iterator[Item]:
        """The remaining rows in DynamoDB's JSON form. A SELECT VALUE that is no map is `_1`."""
        for item in self._items:
            value = item.get(VALUE_COLUMN) if self._convert is _bare_value else None
            yield copy_item(value["M"] if value and "M" in value else item)

    @property
    def columns(self) -> list[str]:
        """The column names. With `open_columns` it reads all the remaining rows to learn them."""
        if self.open_columns:
            names = dict.fromkeys(self._columns or self.key_names)
            for item in self._buffer():
                value = item.get(VALUE_COLUMN) if self._convert is _bare_value else None
                names.update(dict.fromkeys(value["M"] if value and "M" in value else item))
            self._columns = list(names)
        return list(self._columns)

    @property
    def rowcount(self) -> int:
        """The items that a write changed, or the rows of a read, which it then reads to the end."""
        if self.kind in ("INSERT", "UPSERT", "UPDATE", "DELETE"):
            return self.stats.items_written
        if not self._finished:
            self._buffer()
        return self.stats.items_returned

    def _buffer(self) -> list[Item]:
        rest = list(self._items)
        self._items = iter(rest)
        return rest

    def _counted(self, batches: Iterable[list[Item]]) -> Iterator[list[Item]]:
        for batch in batches:
            self.stats.items_returned += len(batch)
            yield batch
        self._finished = True


def _bare_value(item: Item) -> Any:
    return to_python(item[VALUE_COLUMN])
