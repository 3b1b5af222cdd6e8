"""The quick way to one item, for GetItem and for a SELECT that names a whole key and nothing else.

It gives up on whatever is unusual, and the caller then takes the general way, which has all the
checks and messages.
"""

from collections.abc import Callable, Sequence
from typing import Any

from partiql.engine.errors import ResourceNotFoundException
from partiql.engine.limits import MAX_SORT_BYTES
from partiql.engine.storage.keys import ENCODERS
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Item, Json
from partiql.engine.values.numbers import is_normal

_IS_PLAIN: dict[str, Callable[[Any], object]] = {
    "S": str.__len__,
    "N": is_normal,
    "B": bytes.__len__,
}
"""Whether content is fit for a key as it is. Each raises TypeError for another Python type."""


class PreparedGet:
    """Gets items of one table, by the schema that it had when this was made. `places` says where
    the key values are: under names in a `Key`, or at positions in a statement's arguments."""

    def __init__(self, table: Table, places: Sequence[str | int]) -> None:
        self.table = table
        self._parts = [
            (place, attribute.type, _IS_PLAIN[attribute.type], ENCODERS[attribute.type])
            for place, attribute in zip(places, table.primary.key, strict=True)
        ]

    def key(self, values: Any) -> bytes | None:
        """The encoded key, if the values are just a short, canonical key. They may be unchecked."""
        key = b""
        try:
            for place, tag, is_plain, encode in self._parts:
                value = values[place]
                if len(value) != 1 or not is_plain(content := value[tag]):
                    return None
                key += encode(content)
        except (LookupError, TypeError, UnicodeError):
            return None
        return key if len(values) == len(self._parts) and len(key) <= MAX_SORT_BYTES else None

    def items(self, backend: LocalBackend, values: Any, request: Json) -> list[Item] | None:
        """The item in a list, or an empty list; None if the caller must take the general way.

        Reading the catalog costs as much as reading the item, so only a miss does it. A hit proves
        that the table still exists, since a dropped table's space is never reused. A read that is
        charged takes the general way, or a miss in a dropped table would be charged too.
        """
        is_charged = backend.meters or request.get("ReturnConsumedCapacity", "NONE") != "NONE"
        if is_charged or not (key := self.key(values)):
            return None
        table, consistent = self.table, request.get("ConsistentRead", False)
        if item := backend.reader.get(backend.store, table, key, None, consistent)[1]:
            return [item]
        try:
            return [] if backend.describe(table.name) is table else None
        except ResourceNotFoundException:
            return None
