"""A batch of items as a source gives them, and the plain values at their paths."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from msgspec import Struct

from partiql.engine.expressions.paths import follow
from partiql.engine.storage.records import NO_CELL, CellBatch, decode_items, load_cell
from partiql.engine.values.model import Item
from partiql.engine.values.plain import MISSING, MissingType, load
from partiql.grammar.nodes import Step

Steps = tuple[Step, ...]
_Decoded = tuple[Sequence[Any], type | None]
"""A column, and the type of all its values if that is known."""

_FEW = 8
"""Up to this many records are decoded whole, which is quicker than building a decoder for a
part."""
_SAMPLE = 32
_JOINED = 128


class Chunk(Struct):
    stored: Sequence[Any]
    """The items: records from a local table, and else wire items."""
    origins: Sequence[Any]
    """For each item, its key, its record or its number in a scan, by which a warning can
    name it."""
    decoded: dict[Steps, Sequence[Any]] = {}
    """The columns that have been decoded, by path. If they are kept ones, `stored` may be empty."""
    types: dict[Steps, set[type]] = {}
    """For each of those columns, the types that its values may have."""
    plain: dict[str, list[Any]] | None = None
    """In place of `stored`, a file may give the plain values of the attributes in use."""

    def items(self, only: frozenset[str] | None = None) -> list[Item]:
        """As wire items. Attributes outside `only` may be left out."""
        is_encoded = self.stored and type(self.stored[0]) is bytes
        return decode_items(self.stored, only) if is_encoded else list(self.stored)

    def columns(self, paths: Sequence[Steps]) -> list[Sequence[Any]]:
        """For each path, its value in each item. The empty path gives the stored items."""
        if lacking := [path for path in paths if path not in self.decoded]:
            for path, (values, kind) in zip(lacking, self._decode(lacking), strict=True):
                self.decoded[path] = values
                self.types[path] = {kind} if kind else set(map(type, values))
        return [self.decoded[path] for path in paths]

    def _decode(self, paths: Sequence[Steps]) -> list[_Decoded]:
        if self.plain is not None:
            return [(_of_plain(self.plain[str(path[0])], path[1:]), None) for path in paths]
        stored = self.stored
        names = tuple(dict.fromkeys([str(path[0]) for path in paths if path]))
        whole = stored, type(stored[0]) if stored else None
        if names and len(stored) > _FEW and type(stored[0]) is bytes:
            with suppress(ValueError):
                batch = CellBatch(stored, names)
                return [_of_batch(batch, path) if path else whole for path in paths]
        items = self.items() if names else []
        return [(_of_items(items, path), None) if path else whole for path in paths]


def joined(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Joins small chunks, since each chunk has a fixed cost as high as that of twenty items."""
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


def _of_plain(values: list[Any], steps: Steps) -> list[Any]:
    for step in steps:
        if isinstance(step, str):
            values = [v.get(step, MISSING) if type(v) is dict else MISSING for v in values]
        else:
            values = [
                v[step] if type(v) is list and 0 <= step < len(v) else MISSING for v in values
            ]
    return values


def _of_batch(batch: CellBatch, path: Steps) -> _Decoded:
    """Most attributes are all text or all numbers, and then no cell is looked at twice."""
    name, steps = str(path[0]), path[1:]
    if not steps:
        tag, texts = batch.contents(name)
        if all(texts):
            return _numbers(texts) if tag == "N" else (texts, str)
    cells = batch.cells(name)
    if cells[0] is NO_CELL and not [cell for cell in cells if cell is not NO_CELL]:
        # No item has the attribute, as when it belongs to another table of a join.
        return [MISSING] * len(cells), MissingType
    for step in steps:
        if isinstance(step, str):
            cells = [cell.M.get(step, NO_CELL) if cell.M else NO_CELL for cell in cells]
        else:
            cells = [c.L[step] if c.L and 0 <= step < len(c.L) else NO_CELL for c in cells]
    numbers = iter(_numbers([cell.N for cell in cells if cell.N])[0])
    return [
        MISSING if c is NO_CELL else c.S or (next(numbers) if c.N else c.BOOL or load_cell(c))
        for c in cells
    ], None


def _numbers(texts: list[str]) -> _Decoded:
    """Quantities and rates repeat, and then each is converted, and later hashed, only once."""
    kind = Decimal if "." in "".join(texts) else int
    if len(set(texts[:_SAMPLE])) > _SAMPLE * 7 // 8:
        return list(map(kind, texts)), kind
    known = {text: kind(text) for text in set(texts)}
    return [known[text] for text in texts], kind
