"""Divides a space in memory into blocks, each the same object until a write lands in it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from itertools import islice

from sortedcontainers import SortedList

from partiql.engine.storage.store import Block, Stretch

BLOCK_ENTRIES = 1024
"""A block is split when it has grown to twice as many, and joins the next below a quarter."""


class Blocks:
    """A block is forgotten before its bounds move, so Ctrl-C may land anywhere."""

    def __init__(self) -> None:
        self._starts = [b""]
        self.known: dict[bytes, Block] = {}

    def forget(self, key: bytes) -> None:
        self.known.pop(self._starts[bisect_right(self._starts, key) - 1], None)

    def stretch(
        self, keys: SortedList[bytes], values: dict[bytes, bytes], low: bytes, high: bytes | None
    ) -> Stretch | None:
        """As much of the range's beginning as one block holds."""
        first = next(keys.irange(low, high, (True, False)), None)
        if first is None:
            return None
        number = bisect_right(self._starts, first) - 1
        block = self.known.get(self._starts[number]) or self._make(keys, values, number)
        if block.keys[-1] < first:
            return None  # It was split, and another scan will go on from there.
        stop = len(block.keys) if high is None else bisect_left(block.keys, high)
        following = keys.irange(block.keys[stop - 1], high, (False, False))
        more = next(following, None) is not None
        return Stretch(block, bisect_left(block.keys, first), stop, more)

    def _make(self, keys: SortedList[bytes], values: dict[bytes, bytes], number: int) -> Block:
        starts = self._starts
        while True:
            end = starts[number + 1] if number + 1 < len(starts) else None
            held = list(islice(keys.irange(starts[number], end, (True, False)), 2 * BLOCK_ENTRIES))
            if end is None or len(held) >= BLOCK_ENTRIES // 4:
                break
            self.known.pop(end, None)
            del starts[number + 1]
        if len(held) == 2 * BLOCK_ENTRIES:
            starts.insert(number + 1, held[BLOCK_ENTRIES])
            del held[BLOCK_ENTRIES:]
        block = self.known[starts[number]] = Block(held, list(map(values.__getitem__, held)))
        return block
