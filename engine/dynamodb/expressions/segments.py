"""The segments of a parallel Scan, which divide an index by a hash of its partition key."""

import re
from itertools import compress
from zlib import crc32

from partiql.engine.errors import ValidationException
from partiql.engine.storage.keys import ENCODED_PATTERNS
from partiql.engine.storage.store import Batch, Store
from partiql.engine.tables.pages import resume
from partiql.engine.tables.schema import Index
from partiql.engine.values.model import Json

_BATCH = 1024


def requested_segment(request: Json) -> tuple[int, int] | None:
    """`Segment` and `TotalSegments`, if the scan is parallel."""
    number, total = request.get("Segment"), request.get("TotalSegments")
    if number is None and total is None:
        return None
    if total is None:
        raise ValidationException(
            "The TotalSegments parameter is required but was not present in the request when "
            "Segment parameter is present"
        )
    if number is None:
        raise ValidationException(
            "The Segment parameter is required but was not present in the request when parameter "
            "TotalSegments is present"
        )
    if int(number) >= int(total):
        raise ValidationException(
            "The Segment parameter is zero-based and must be less than parameter TotalSegments"
        )
    return int(number), int(total)


class Segment:
    """A view of a store whose ranges hold only the entries of one segment of an index."""

    def __init__(self, store: Store, index: Index, number: int, total: int) -> None:
        self._store, self.number, self.total = store, number, total
        pattern = b"".join(ENCODED_PATTERNS[attribute.type] for attribute in index.partition)
        self._match_partition = re.compile(pattern, re.DOTALL).match

    def __contains__(self, key: bytes) -> bool:
        partition = self._match_partition(key)
        return partition is not None and crc32(partition[0]) % self.total == self.number

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        wanted = min(limit * self.total, _BATCH)
        while True:
            keys, records, more = self._store.range(space, low, high, reverse, wanted)
            if not keys:
                return [], [], False
            inside = list(map(self.__contains__, keys))
            if any(inside) or not more:
                keys, records = list(compress(keys, inside)), list(compress(records, inside))
                return keys[:limit], records[:limit], more or len(keys) > limit
            low, high = resume(low, high, reverse, keys[-1])
            wanted = _BATCH
