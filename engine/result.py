"""What `db.sql()` returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any, Self

from msgspec import Struct

from partiql.engine.errors import ValidationException
from partiql.engine.execution import Execution
from partiql.engine.executor.operators import Batches
from partiql.engine.executor.row_shapes import NO_ROWS, RowShape
from partiql.engine.executor.spill import Spool
from partiql.engine.explain import Plan
from partiql.engine.expressions.evaluate import Row
from partiql.engine.tables.backend import Stats
from partiql.engine.values.model import Item

WRITES = ("INSERT", "UPSERT", "UPDATE", "DELETE", "TRUNCATE")


class Answer(Struct, gc=False):
    """What a statement has given so far."""

    kind: str
    first: list[Row]
    shape: RowShape = NO_ROWS
    run: Execution | None = None
    """None for a statement without a plan, such as COMMIT."""
    later: Batches | None = None


class BaseResult:
    """The rows of a statement, as an iterator of dicts. They are read as they are asked for."""

    _failure: BaseException | None = None
    _spooled: Batches | None = None
    """Batches that were read ahead, to learn the columns or the count."""
    _names: Mapping[str, None] = {}

    def __init__(self, answer: Answer) -> None:
        run, first = answer.run, answer.first
        self.kind = answer.kind
        """The statement's first words: SELECT, UPSERT, CREATE TABLE, SHOW TABLES, EXPLAIN, ..."""
        self.stats = stats = Stats() if run is None else run.stats
        stats.items_returned += len(first)
        self._run, self._shape, self._later = run, answer.shape, answer.later
        self._unnoted = first
        """The latest batch, whose column names are not yet in `_names`."""
        self._ahead = iter(first)
        """The rows that are left of that batch."""

    def __iter__(self) -> Iterator[Any]:
        if self._later or self._spooled or self._failure:
            return self._streamed(self._shape.to_python)
        return self._shape.to_python(self._ahead)

    def __next__(self) -> Any:
        for row in self._shape.to_python(self._rest() or iter(())):
            return row
        raise StopIteration

    def items(self) -> Iterator[Item]:
        """The remaining rows in DynamoDB's JSON form. A SELECT VALUE that is no map is `_1`."""
        return self._streamed(self._shape.to_items)

    def _streamed(self, convert: Callable[[Iterator[Row]], Iterator[Any]]) -> Iterator[Any]:
        # After an error, `chain` drops the iterator that raised it, and so would end normally on a
        # second try. The iterator behind it raises that error again.
        def raise_again() -> None:
            self._rest()

        batches = map(convert, iter(self._rest, None))
        return chain(chain.from_iterable(batches), iter(raise_again, None))

    def close(self) -> None:
        """Give up the rows that are left, and release the snapshot that they would come from."""
        if self._later or self._spooled or self._ahead.__length_hint__():  # type: ignore[attr-defined]
            self._failure = self._failure or ValidationException("The result is closed")
        self._later, self._spooled, self._ahead = None, None, iter([])
        if self._run is not None:
            self._run.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def plan(self) -> Plan:
        return Plan(self._run)

    @property
    def warnings(self) -> list[str]:
        """Likely slips, such as a name that no item has. Complete once the rows are read."""
        return [] if self._run is None else self._run.all_warnings()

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
        self._note([])
        return list(dict.fromkeys([*self.key_names, *self._names]))

    @property
    def rowcount(self) -> int:
        """The items that a write changed, or the rows of a read, which it then reads to the end."""
        if self.kind in WRITES or self.stats.items_written:
            return self.stats.items_written
        self._read_ahead()
        return self.stats.items_returned

    def _note(self, batch: list[Row]) -> None:
        """Collect the column names of the batch before this one.

        Staying one batch behind spares that work for a short result whose columns nobody asks for.
        """
        last, self._unnoted = self._unnoted, batch
        if self._shape.open_columns:
            self._names = {**self._names, **self._shape.names(last)}

    def _rest(self) -> Iterator[Row] | None:
        """The rows that are left of the batch in hand, or else the next batch. None at the end."""
        if self._ahead.__length_hint__():  # type: ignore[attr-defined]
            return self._ahead
        batch = (self._spooled and next(self._spooled, None)) or self._read_batch()
        self._ahead = iter(batch or [])
        return self._ahead if batch else None

    def _read_ahead(self) -> None:
        """Read the remaining rows into a spool."""
        if self._later or self._failure:
            assert self._run is not None
            spool: Spool[Any] = Spool(self._run.budget)
            try:
                while batch := self._read_batch():
                    spool.extend(batch)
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
        else:
            self.stats.items_returned += len(batch)
            self._note(batch)
        return batch
