"""How the rows of a plan become those of a result: Python dicts, or items in DynamoDB's form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

from msgspec import Struct

from partiql.engine.expressions.bound import VALUE
from partiql.engine.expressions.evaluate import Row
from partiql.engine.storage.records import as_item, copy_item, load_stored
from partiql.engine.values.model import Item
from partiql.engine.values.plain import MISSING, UNSHARED, dump, export

COLUMNS, ITEM, MAP, BARE = "columns", "item", "map", "bare"

_first = itemgetter(0)


class RowShape(Struct, frozen=True, eq=False):
    """The columns of a result. The converted rows are copies, which a caller may change."""

    form: str = ITEM
    """A row has a value for each of the COLUMNS, or one: a stored ITEM, a MAP or a BARE value."""
    columns: tuple[str, ...] = ()
    open_columns: bool = False
    key_names: tuple[str, ...] = ()
    headings: dict[str, str] = {}

    def to_python(self, rows: Iterable[Row]) -> Iterator[Any]:
        if self.form == ITEM:
            return map(load_stored, map(_first, rows))
        if self.form != COLUMNS:
            return map(export, map(_first, rows))
        names = self.columns
        return (
            {
                n: v if type(v) in UNSHARED else export(v)
                for n, v in zip(names, row)  # noqa: B905
                if v is not MISSING
            }
            for row in rows
        )

    def to_items(self, rows: Iterable[Row]) -> Iterator[Item]:
        if self.form == ITEM:
            return (as_item(v) if type(v) is bytes else copy_item(v) for (v,) in rows)
        if self.form != COLUMNS:
            return (value.get("M", {VALUE: value}) for value in map(dump, map(_first, rows)))
        pairs = (zip(self.columns, row, strict=False) for row in rows)
        return ({name: dump(v) for name, v in row if v is not MISSING} for row in pairs)

    def names(self, rows: Iterable[Row]) -> dict[str, Any]:
        """For `SELECT *`: the attribute names in these rows, in order of first appearance."""
        names: dict[str, Any] = {}
        for (value,) in rows:
            row = as_item(value) if self.form == ITEM else value
            names.update(row if type(row) is dict else {VALUE: None})
        return dict.fromkeys(names)


NO_ROWS = RowShape()
