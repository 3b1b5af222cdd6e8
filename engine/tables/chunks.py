"""A batch of items as a source gives them, and the plain values at their paths."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from msgspec import Struct

from partiql.engine.expressions.paths import follow
from partiql.engine.storage.records import NO_CELL, Cell, decode_cells, decode_items, load_cell
from partiql.engine.values.model import Item
from partiql.engine.values.plain import MISSING, load
from partiql.grammar.nodes import Step

Steps = tuple[Step, ...]

_FEW = 8
"""So few records are quicker decoded whole."""
_SAMPLE = 32
_JOINED = 128


class Chunk(Struct):
    stored: Sequence[Any]
    """The items: records from a local table, and else wire items."""
    origins: Sequence[Any]
    """For each item, something from which its source can tell a user which item it is."""
    decoded: dict[Steps, Sequence[Any]] = {}
    """By path, the columns so far. If all that are needed were kept, `stored` is empty."""
    types: dict[Steps, set[type]] = {}
    """For each of those columns, the types that its values may have."""

    def items(self, only: frozenset[str] | None = None) -> list[Item]:
        """As wire items. Attributes outside `only` may be left out."""
        is_encoded = self.stored and type(self.stored[0]) is bytes
        return decode_items(self.stored, only) if is_encoded else list(self.stored)

    def columns(self, paths: Sequence[Steps]) -> list[Sequence[Any]]:
        """For each path, its value in each item. The empty path gives the stored items."""
        if lacking := [path for path in paths if path not in self.decoded]:
            for path, values in zip(lacking, self._decode(lacking), strict=True):
                self.decoded[path], self.types[path] = values, set(map(type, values))
        return [self.decoded[path] for path in paths]

    def _decode(self, paths: Sequence[Steps]) -> list[Sequence[Any]]:
        stored = self.stored
        names = tuple(dict.fromkeys([str(path[0]) for path in paths if path]))
        are_many_records = len(stored) > _FEW and type(stored[0]) is bytes
        if names and are_many_records and (decoded := decode_cells(stored, names)):
            cells = dict(zip(names, decoded, strict=True))
            return [_of_cells(cells[str(p[0])], p[1:]) if p else stored for p in paths]
        items = self.items() if names else []
        return [_of_items(items, path) if path else stored for path in paths]


def joined(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Fewer and larger chunks, since each has a fixed cost as high as that of twenty items."""
    stored: list[Any] = []
    origins: list[Any] = []
    for chunk in chunks:
        stored += chunk.stored
        origins += chunk.origins
        if len(stored) >= _JOINED:
            yield Chunk(stored, origins)
            stored, origins = [], []
    yield Chunk(stored, origins)


def _of_items(items: list[Item], path: Steps) -> list[Any]:
    name, steps = str(path[0]), path[1:]
    values = [item.get(name) for item in items]
    if steps:
        values = [follow(value, steps) for value in values]
    return [MISSING if v is None else v["S"] if "S" in v else load(v) for v in values]


def _of_cells(cells: list[Cell], steps: Steps) -> list[Any]:
    """Most attributes have one type, so the first value chooses the quickest loop."""
    for step in steps:
        if isinstance(step, str):
            cells = [cell.M.get(step, NO_CELL) if cell.M else NO_CELL for cell in cells]
        else:
            cells = [c.L[step] if c.L and 0 <= step < len(c.L) else NO_CELL for c in cells]
    first = next((cell for cell in cells if cell is not NO_CELL), NO_CELL)
    if first.BOOL is not None:
        return [load_cell(cell) if (flag := cell.BOOL) is None else flag for cell in cells]
    if first.N is None:
        return [cell.S or (MISSING if cell is NO_CELL else load_cell(cell)) for cell in cells]
    if all(texts := [cell.N for cell in cells]):
        return _numbers(texts)
    numbers = iter(_numbers(list(filter(None, texts))))
    return [next(numbers) if c.N else MISSING if c is NO_CELL else load_cell(c) for c in cells]


def _numbers(texts: list[str]) -> list[Any]:
    """Quantities and rates repeat, and then each is converted, and later hashed, only once."""
    convert: Callable[[str], Any] = Decimal if "." in "".join(texts) else int
    if len(set(texts[:_SAMPLE])) > _SAMPLE * 7 // 8:
        return list(map(convert, texts))
    known = {text: convert(text) for text in set(texts)}
    return list(map(known.__getitem__, texts))
