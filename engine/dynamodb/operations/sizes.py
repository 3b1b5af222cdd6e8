"""How many items and bytes a table or an index holds.

Writes keep no totals, so they are counted. As on AWS, a large table's figures may lag.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from partiql.engine.storage.keys import just_after
from partiql.engine.storage.store import Store
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.pages import Page, read_page

EXACT_ITEMS = 10_000
EXACT_BYTES = 16 * 1024 * 1024
# The dearer a count, the longer it serves: 10 seconds for the smallest, 17 minutes for a million.
_SECONDS_KEPT = 10
_MOST_SECONDS_KEPT = 6 * 3600
_PAGE_ITEMS = 1000


class Size(NamedTuple):
    items: int
    bytes: int

    def plus(self, page: Page) -> "Size":
        return Size(self.items + len(page.keys), self.bytes + page.size)


_counted: WeakKeyDictionary[LocalBackend, dict[str, tuple[float, Size]]] = WeakKeyDictionary()


def pages(store: Store, space: str) -> Iterator[Page]:
    """The records of a table or an index. The store may be written to between pages."""
    low = b""
    while (page := read_page(store, space, low, None, limit=_PAGE_ITEMS)).keys:
        yield page
        low = just_after(page.keys[-1])


def measure(backend: LocalBackend, space: str) -> Size:
    """Exact up to the two limits above; past them, perhaps an earlier count. Needs a snapshot."""
    now = time.monotonic()
    known = {name: entry for name, entry in _counted.get(backend, {}).items() if entry[0] > now}
    size, scale = Size(0, 0), 0.0
    for page in pages(backend.store, space):
        size = size.plus(page)
        scale = max(size.items / EXACT_ITEMS, size.bytes / EXACT_BYTES)
        if scale > 1 and space in known:
            return known[space][1]
    known.pop(space, None)
    if scale > 1:
        known[space] = now + min(scale * _SECONDS_KEPT, _MOST_SECONDS_KEPT), size
    _counted[backend] = known
    return size
