"""A batch of items as a source gives them, and the plain values at their paths."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from msgspec import Struct

from partiql.engine.expressions.paths import follow
from partiql.engine.storage.records import NO_CELL, Cell, decode_cells, decode_items
from partiql.engine.values.model import Item
from partiql.engine.values.plain import MISSING, load, load_item
from partiql.grammar.nodes import Step

Steps = tuple[Step, ...]

_FEW = 8
"""So few records are quicker decoded whole."""


class Chunk(Struct):
    stored: Sequence[Any]
    """The items: records from a local table, and else wire items."""
    origins: Sequence[Any]
    """For each, something from which its source can tell a user which item it is."""

    def items(self, only: frozenset[str] | None = None) -> list[Item]:
        """As wire items. Attributes outside `only` may be left out."""
        is_encoded = self.stored and type(self.stored[0]) is bytes
        return decode_items(self.stored, only) if is_encoded else list(self.stored)

    def columns(self, paths: Sequence[Steps]) -> list[Sequence[Any]]:
        """For each path, its value in each item. The empty path gives the stored items."""
        stored = self.stored
        names = tuple(dict.fromkeys([str(path[0]) for path in paths if path]))
        are_many_records = len(stored) > _FEW and type(stored[0]) is bytes
        if names and are_many_records and (decoded := decode_cells(stored, names)):
            cells = dict(zip(names, decoded, strict=True))
            return [_of_cells(cells[str(p[0])], p[1:]) if p else stored for p in paths]
        items = self.items() if names else []
        return [_of_items(items, path) if path else stored for path in paths]


def _of_items(items: list[Item], path: Steps) -> list[Any]:
    name, steps = str(path[0]), path[1:]
    values = [item.get(name) for item in items]
    if steps:
        values = [follow(value, steps) for value in values]
    return [MISSING if v is None else v["S"] if "S" in v else load(v) for v in values]


def _of_cells(cells: list[Cell], steps: Steps) -> list[Any]:
    """Most attributes have one type, so the loop is chosen by the first value."""
    if steps and isinstance(first := steps[0], str):
        values = [cell.M and cell.M.get(first) for cell in cells]
        return [load(follow(value or None, steps[1:])) for value in values]
    if steps:
        return [load(follow(cell.value(), steps)) for cell in cells]
    if cells.count(NO_CELL) == len(cells) if cells[0] is NO_CELL is cells[-1] else False:
        return [MISSING] * len(cells)
    if next(cell for cell in cells if cell is not NO_CELL).N is None:
        return [
            text if (text := cell.S) is not None else MISSING if cell is NO_CELL else _plain(cell)
            for cell in cells
        ]
    return [
        (Decimal(text) if "." in text else int(text))
        if (text := cell.N)
        else (MISSING if cell is NO_CELL else _plain(cell))
        for cell in cells
    ]


def _plain(cell: Cell) -> Any:
    if cell.BOOL is not None:
        return cell.BOOL
    return load(cell.value()) if cell.M is None else load_item(cell.M)
