"""Vectors in memory, as a matrix that narrows a search down to a few entries. This needs numpy.

A product in 32 bits is quick but inexact. So each row gets bounds on its true distance, and the
shortlist has every row that may be among the nearest. The caller ranks those exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partiql.engine.values.distances import Vector
from partiql.engine.values.model import Item

Floats = NDArray[np.float64]
RowNumbers = NDArray[np.intp]
Accept = Callable[[list[bytes], list[Item]], Iterable[bool]]
"""Given the keys of entries and their inline filters, says which count for the search."""

_LARGEST = float(np.finfo(np.float32).max)
_ROUNDING = 2.0**-21
"""More than the relative error of rounding two vectors, and their score, to 32 bits."""
_UNDERFLOW = 1e-36
"""More than what a length or a product loses through numbers too small for 32 bits."""
_ROWS_AT_ONCE = 8192


class Matrix:
    """The vectors of one partition, in no order, with spare rows at the end."""

    def __init__(self, dimensions: int, distance: str) -> None:
        self._distance = distance
        self._rows: dict[bytes, int] = {}
        self._vectors = np.empty((0, dimensions), np.float32)
        self._lengths: Floats = np.empty(0)
        self._filters: list[Item] = []
        self.keys: list[bytes] = []

    def add(self, keys: Sequence[bytes], rows: Sequence[tuple[bytes, Item]]) -> None:
        """A row is a packed vector, and the values of the inline filters."""
        start, end = len(self.keys), len(self.keys) + len(keys)
        packed, filters = zip(*rows, strict=True)
        vectors = np.frombuffer(b"".join(packed), "<f4").reshape(len(keys), -1)
        if end > len(self._vectors):
            self._vectors = _grown(self._vectors[:start], 2 * end)
            self._lengths = _grown(self._lengths[:start], 2 * end)
        self._vectors[start:end] = vectors
        self._lengths[start:end] = np.linalg.norm(vectors.astype(np.float64), axis=1)
        self._filters += filters
        self._rows.update(zip(keys, range(start, end), strict=True))
        self.keys += keys

    def discard(self, key: bytes) -> None:
        """The last row takes the place of the removed one."""
        if (row := self._rows.pop(key, None)) is None:
            return
        last_key, filters = self.keys.pop(), self._filters.pop()
        if row < (last := len(self.keys)):
            self.keys[row], self._filters[row], self._rows[last_key] = last_key, filters, row
            self._vectors[row], self._lengths[row] = self._vectors[last], self._lengths[last]

    def shortlist(self, vector: Vector, count: int, accept: Accept | None) -> list[bytes]:
        """The keys of the `count` nearest accepted rows, and of those that may tie with them."""
        query, size = np.array(vector), len(self.keys)
        with np.errstate(all="ignore"):
            products = self._vectors[:size] @ query.astype(np.float32)
            lower, upper = self._bounds(products, self._lengths[:size], query)
            rows = self._accepted(lower, upper, count, accept)
            if len(rows) > count:
                # Vectors that lie close together, far from the origin, need 64 bits.
                parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
                products = np.concatenate([self._vectors[part] @ query for part in parts])
                lower, upper = self._bounds(products, self._lengths[rows], query)
                rows = rows[lower <= _cutoff(upper, count)]
        return [self.keys[row] for row in rows.tolist()]

    def _bounds(
        self, products: NDArray[Any], lengths: Floats, query: Floats
    ) -> tuple[Floats, Floats]:
        """Limits on each row's distance, whether or not the elements were rounded to 32 bits."""
        length = float(np.linalg.norm(query))
        # A sum of n products is off by less than n roundings, relative to the two lengths.
        summing = (len(query) + 4) * float(np.finfo(products.dtype).eps)
        lower, upper = np.empty((2, len(products)))
        # In parts, the intermediate arrays stay in the processor's cache.
        for start in range(0, len(products), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            lower[part], upper[part] = _distance_range(
                self._distance, products[part].astype(float), lengths[part], length, summing
            )
        # A product that overflowed, or the cosine of a zero vector, tells nothing.
        unknown = np.flatnonzero(~np.isfinite(upper))
        lower[unknown], upper[unknown] = -np.inf, np.inf
        return lower, upper

    def _accepted(
        self, lower: Floats, upper: Floats, count: int, accept: Accept | None
    ) -> RowNumbers:
        """The shortlist's rows. A condition is tested on the nearest rows first, and on no more
        than it takes to settle the search."""
        if accept is None:
            return np.flatnonzero(lower <= _cutoff(upper, count))
        found: RowNumbers = np.empty(0, np.intp)
        untested, reach = np.ones(len(lower), bool), count
        while True:
            is_settled = len(found) >= count or not untested.any()
            cutoff = _cutoff(upper[found], count) if is_settled else _cutoff(upper, reach)
            rows = np.flatnonzero(untested & (lower <= cutoff))
            untested[rows], listed = False, rows.tolist()
            flags = accept([self.keys[r] for r in listed], [self._filters[r] for r in listed])
            found = np.concatenate([found, rows[np.fromiter(flags, bool, len(rows))]])
            if is_settled:
                return found
            reach *= 4


def _distance_range(
    distance: str, products: Floats, lengths: Floats, length: float, summing: float
) -> tuple[Floats, Floats]:
    """The cosine and the dot product are negated, so that the nearest is always the lowest."""
    if distance == "EUCLIDEAN":
        squares = lengths * lengths + length * length
        estimate, error = squares - 2 * products, squares * summing + _UNDERFLOW
        rounding = (lengths + length) * _ROUNDING
        lower = np.sqrt(np.maximum(estimate - error, 0)) - rounding
        return lower, np.sqrt(estimate + error) + rounding
    error = lengths * (length * (summing + _ROUNDING) + _UNDERFLOW) + (length + 1) * _UNDERFLOW
    scale = -1 / (lengths * length) if distance == "COSINE" else -1
    return (products + error) * scale, (products - error) * scale


def _cutoff(upper: Floats, count: int) -> float:
    """A distance that at least `count` rows are within."""
    cutoff = np.partition(upper, count - 1)[count - 1] if count <= len(upper) else np.inf
    # Scores beyond the range of 32 bits are clamped, so they tie.
    return np.inf if cutoff >= _LARGEST else max(float(cutoff), -_LARGEST)


def _grown(array: NDArray[Any], size: int) -> NDArray[Any]:
    grown = np.empty((size, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


def shortest_decimals(packed: bytes) -> list[str]:
    """Each 32-bit float with the fewest digits that identify it. AWS writes 1 as `1.0`."""
    floats = np.frombuffer(packed, "<f4") + np.float32(0)  # Adding zero turns -0.0 into 0.0.
    return [np.format_float_positional(each, trim="0") for each in floats]
