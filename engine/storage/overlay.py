"""A transaction's changes, read as if they were already made to the state beneath them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from partiql.engine.storage.keys import just_after
from partiql.engine.storage.store import Batch, Store
from partiql.engine.storage.tree import EMPTY, Node, assign, scan

BATCH_BYTES = 1024 * 1024
DELETED = ""
"""The value that marks a deleted key. Every real value is bytes."""

_MOST_AT_ONCE = 2048


class Overlay(Store):
    """`recent` changes lie over those that were `spilled` to disk, which lie over the `base`."""

    def __init__(
        self,
        base: Store,
        recent: Store,
        spilled: dict[str, Store],
        dropped: frozenset[str],
        gaps: dict[str, Node],
    ) -> None:
        self.base = base
        self.recent = recent
        self.spilled = spilled
        self.dropped = dropped
        """The spaces in which the base no longer shows."""
        self.gaps = gaps
        """By space, an ordered map from the end to the start of ranges that reads have found to
        hold only deleted keys. Without it, a loop that takes the first item and deletes it would
        pass over all its earlier deletions each time. Overlays of equal contents share the dict."""

    def get(self, space: str, key: bytes) -> bytes | None:
        value = self.recent.get(space, key)
        if value is None and space in self.spilled:
            value = self.spilled[space].get(space, key)
        if value is None and space not in self.dropped:
            return self.base.get(space, key)
        return value if isinstance(value, bytes) else None

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        layers = [] if space in self.dropped else [self.base]
        if space in self.spilled:
            layers.append(self.spilled[space])
        if self.recent.range(space, low, high, reverse, 1)[0]:
            layers.append(self.recent)
        if layers == [self.base]:
            return self.base.range(space, low, high, reverse, limit)
        keys: list[bytes] = []
        values: list[bytes] = []
        wanted = limit + 1  # Only an entry past the last one proves that there are more.
        gap_edge = None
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
        is_changed = space in {*self.dropped, *self.spilled, *self.recent.spaces()}
        return super().values(space) if is_changed else self.base.values(space)

    def spaces(self) -> list[str]:
        kept = set(self.base.spaces()) - self.dropped
        return list(kept.union(self.spilled, self.recent.spaces()))

    def snapshot(self) -> Store:
        return Overlay(self.base.snapshot(), self.recent, self.spilled, self.dropped, self.gaps)

    def version(self, space: str) -> Hashable | None:
        if space in self.recent.spaces():
            return self.recent.version(space)  # A spill or a drop starts the space afresh there.
        return None if space in self.spilled or space in self.dropped else self.base.version(space)

    def rough_count(self, space: str) -> int:
        """A changed or deleted entry counts once more."""
        layers = self.recent, self.spilled.get(space), None if space in self.dropped else self.base
        return sum(layer.rough_count(space) for layer in layers if layer)

    def pin(self) -> bool:
        return self.base.pin()

    def close(self) -> None:
        self.base.close()

    def split_gap(self, space: str, key: bytes) -> None:
        """Take a key that is being put out of the gap that holds it, if any."""
        root, edit = self.gaps[space], object()
        ends, starts, _ = scan(root, after := just_after(key), None, False, 1)
        if ends and starts[0] <= key:
            root = assign(root, ends[0], after if after < ends[0] else None, edit)
            self.gaps[space] = assign(root, key, starts[0], edit) if starts[0] < key else root

    def _add_gap(self, space: str, start: bytes, end: bytes) -> tuple[bytes, bytes]:
        """Returns the gap as it is once those that touch it have been joined to it."""
        root, edit = self.gaps.get(space, EMPTY), object()
        while (near := scan(root, start, None, False, 1))[0] and near[1][0] <= end:
            start, end = min(start, near[1][0]), max(end, near[0][0])
            root = assign(root, near[0][0], None, edit)
        self.gaps[space] = assign(root, end, start, edit)
        return start, end


def _merge(layers: list[Batch], reverse: bool) -> tuple[list[tuple[bytes, bytes]], bytes | None]:
    """The entries of batches in order, the last layer's for each key, as far as all the batches
    reach. Also the key at which that is, or None if they all reach the end of the range."""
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
