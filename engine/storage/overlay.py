"""A transaction's changes, read as if they were already made to the state beneath them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from partiql.engine.storage.keys import just_after
from partiql.engine.storage.spill import SpilledChanges
from partiql.engine.storage.sqlite import BATCH_BYTES
from partiql.engine.storage.store import EntryBatch, Store
from partiql.engine.storage.tree import EMPTY, TreeNode, assign, entries_between

DELETED = ""
"""The value that marks a deleted key. Every real value is bytes."""

_MOST_AT_ONCE = 2048


@dataclass(eq=False)
class Overlay(Store):
    """`recent` changes lie over those that were `spilled` to disk, which lie over the `base`."""

    base: Store
    recent: Store
    spilled: dict[str, SpilledChanges]
    dropped: frozenset[str]
    """The spaces in which the base no longer shows."""
    gaps: dict[str, TreeNode]
    """By space, the ranges that reads have found to hold only deleted keys, as a map from end to
    start. Without them, a loop that takes the first item and deletes it would pass over all its
    earlier deletions each time. Overlays of equal contents share the dict."""

    def get(self, space: str, key: bytes) -> bytes | None:
        value = self.recent.get(space, key)
        if value is None and space in self.spilled:
            value = self.spilled[space].get(space, key)
        if value is None and space not in self.dropped:
            return self.base.get(space, key)
        return value if isinstance(value, bytes) else None

    def range(
        self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> EntryBatch:
        layers = self._layers(space)
        if layers[-1] is self.recent and not self.recent.range(space, low, high, reverse, 1)[0]:
            layers.pop()
        if layers == [self.base]:
            return self.base.range(space, low, high, reverse, limit)
        keys: list[bytes] = []
        values: list[bytes] = []
        wanted = limit + 1  # Only an entry past the last one proves that there are more.
        gap_edge = None  # The first of the deleted keys that have been met since the last entry.
        while True:
            found, end = _merge(
                [each.range(space, low, high, reverse, wanted) for each in layers], reverse
            )
            count_before = len(keys)
            for key, value in found:
                if isinstance(value, bytes):
                    keys.append(key)
                    values.append(value)
            if len(keys) > limit or (end is not None and _is_full(values)):
                count = min(limit, len(keys) - 1)
                return keys[:count], values[:count], True
            if end is None:
                return keys, values, False
            if len(keys) > count_before:
                gap_edge, passed = None, (end, just_after(end))
            else:
                gap_edge = found[0][0] if gap_edge is None else gap_edge
                passed = self._add_gap(space, min(gap_edge, end), just_after(max(gap_edge, end)))
            low, high = (low, passed[0]) if reverse else (passed[1], high)
            wanted = max(wanted, min(4 * wanted, _MOST_AT_ONCE))

    def values(self, space: str) -> Iterator[list[bytes]]:
        is_unchanged = self._layers(space) == [self.base]
        return self.base.values(space) if is_unchanged else super().values(space)

    def spaces(self) -> list[str]:
        kept = set(self.base.spaces()) - self.dropped
        return list(kept.union(self.spilled, self.recent.spaces()))

    def rough_count(self, space: str) -> int:
        """A changed or deleted entry counts once more."""
        return sum(layer.rough_count(space) for layer in self._layers(space))

    def snapshot(self) -> Store:
        base, recent = self.base.snapshot(), self.recent.snapshot()
        return Overlay(base, recent, self.spilled.copy(), self.dropped, self.gaps)

    def version(self, space: str) -> Hashable | None:
        # The top layer's version is enough, since a spill or a drop empties the space in `recent`.
        return self._layers(space)[-1].version(space)

    def pin(self) -> bool:
        return self.base.pin()

    def close(self) -> None:
        self.base.close()

    def _layers(self, space: str) -> list[Store]:
        """The layers that may hold keys of the space, from the bottom up. There is at least one."""
        layers = [] if space in self.dropped else [self.base]
        if space in self.spilled:
            layers.append(self.spilled[space])
        if not layers or space in self.recent.spaces():
            layers.append(self.recent)
        return layers

    def _add_gap(self, space: str, start: bytes, end: bytes) -> tuple[bytes, bytes]:
        """Note a gap, joined with the known ones that it touches. Returns its start and end."""
        root, edit = self.gaps.get(space, EMPTY), object()
        while True:
            ends, starts, _ = entries_between(root, start, None, False, 1)
            if not ends or starts[0] > end:
                self.gaps[space] = assign(root, end, start, edit)
                return start, end
            start, end = min(start, starts[0]), max(end, ends[0])
            root = assign(root, ends[0], None, edit)

    def _split_gap(self, space: str, key: bytes) -> None:
        """Take a key that is being put out of the gap that holds it, if any."""
        root, edit = self.gaps[space], object()
        ends, starts, _ = entries_between(root, after := just_after(key), None, False, 1)
        if ends and starts[0] <= key:
            root = assign(root, ends[0], after if after < ends[0] else None, edit)
            self.gaps[space] = assign(root, key, starts[0], edit) if starts[0] < key else root


def _merge(
    layers: list[EntryBatch], reverse: bool
) -> tuple[list[tuple[bytes, bytes]], bytes | None]:
    """Merge a batch of each layer, where the last layer's value for a key wins.

    Past the end of an unfinished batch, its layer may hide an entry. So the result stops at the
    first such end, whose key comes with it; None if every batch reaches the end of the range.
    """
    merged: dict[bytes, bytes] = {}
    for keys, values, _ in layers:
        merged.update(zip(keys, values, strict=True))
    found = sorted(merged.items(), reverse=reverse)
    ends = [keys[-1] for keys, _, more in layers if more]
    if not ends:
        return found, None
    end = max(ends) if reverse else min(ends)
    return found[: found.index((end, merged[end])) + 1], end


def _is_full(values: list[bytes]) -> bool:
    return len(values) > 1 and sum(map(len, values)) >= BATCH_BYTES
