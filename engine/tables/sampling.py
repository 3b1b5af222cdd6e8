"""A few records from all over a table, found without reading the rest."""

from collections import deque

from partiql.engine.storage.keys import just_after
from partiql.engine.storage.store import Store

SAMPLE_ITEMS = 240
_RUN = 3
"""How many neighbours are taken at each place, since a partition often holds several entities."""


def sample_records(store: Store, space: str) -> tuple[list[bytes], bool]:
    """Some records in key order, and whether they are all that there are.

    It halves the gaps between the keys that it has. So each prefix of a single-table design, such
    as `USER#` or `ORDER#`, is soon found, however few items it has.
    """
    keys, records, more = store.range(space, b"", None, False, SAMPLE_ITEMS)
    if not (more and keys):
        return records, True
    found = dict(zip(keys[:_RUN], records, strict=False))

    def take(low: bytes, high: bytes | None, reverse: bool) -> list[bytes]:
        keys, records, _ = store.range(space, low, high, reverse, _RUN)
        found.update(zip(keys, records, strict=True))
        return sorted(keys)

    gaps = deque([(max(found), take(b"", None, True)[0])])
    while gaps and len(found) < SAMPLE_ITEMS:
        low, high = gaps.popleft()
        middle = max(_halfway(low, high), just_after(low))
        if before := take(just_after(low), middle, True):
            gaps.append((low, before[0]))
        if after := take(middle, high, False):
            gaps.append((after[-1], high))
    return [found[key] for key in sorted(found)], False


def _halfway(low: bytes, high: bytes) -> bytes:
    width = max(len(low), len(high)) + 1
    total = sum(int.from_bytes(key.ljust(width, b"\0")) for key in (low, high))
    return (total // 2).to_bytes(width)
