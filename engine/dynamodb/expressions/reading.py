"""What Query and Scan share: the choice of index and attributes, one page, and the response."""

from typing import cast

from partiql.engine.dynamodb.expressions.clauses import Clauses
from partiql.engine.dynamodb.expressions.reports import add_capacity
from partiql.engine.dynamodb.expressions.segments import Segment
from partiql.engine.errors import INVALID, ONE_ERROR, ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.storage.records import decode_record, record_sizes
from partiql.engine.storage.store import Store
from partiql.engine.tables import pages
from partiql.engine.tables.capacity import Capacity, read_units
from partiql.engine.tables.schema import Index, Table
from partiql.engine.values.model import Item, Json

_PROJECTIONS = ("ProjectionExpression", "AttributesToGet")


def check_select(request: Json) -> None:
    if (select := request.get("Select")) is None:
        return
    given = [member for member in _PROJECTIONS if request.get(member) is not None]
    if select == "SPECIFIC_ATTRIBUTES" and not given:
        fault = (
            "Must specify the AttributesToGet or ProjectionExpression when choosing to get "
            "SPECIFIC_ATTRIBUTES"
        )
    elif select != "SPECIFIC_ATTRIBUTES" and given:
        chosen = "only the Count" if select == "COUNT" else select
        fault = f"Cannot specify the {given[0]} when choosing to get {chosen}"
    elif select == "ALL_PROJECTED_ATTRIBUTES" and request.get("IndexName") is None:
        fault = f"{select} can be used only when Querying using an IndexName"
    else:
        return
    raise ValidationException(ONE_ERROR + fault)


class Reading:
    """One Query or Scan. Make it and `read` inside a snapshot; the `response` needs none."""

    def __init__(self, table: Table, request: Json, clauses: Clauses, start: Item | None) -> None:
        self._table, self._request, self._clauses = table, request, clauses
        self._select = request.get("Select")
        self._limit = int(request.get("Limit") or pages.NO_LIMIT)
        self._consistent = bool(request.get("ConsistentRead"))
        self.index = self._named_index()
        self.start = None if start is None else self._position(start)

    def read(
        self,
        store: Store,
        low: bytes = b"",
        high: bytes | None = None,
        reverse: bool = False,
        segment: Segment | None = None,
    ) -> None:
        self._fetched = self._needs_table()
        if self.start is not None:
            low, high = pages.resume(low, high, reverse, self.start)
        ranges = cast(Store, segment or store)  # the read loop only asks for ranges
        is_scan = high is None and not segment
        self._page = pages.read_page(
            ranges, self.index.space, low, high, reverse, self._limit, is_scan=is_scan
        )
        if self._fetched:
            self._page = pages.fetch_records(store, self._table, self._page)

    def response(self) -> Json:
        page = self._page
        if self._select != "COUNT":
            items = self._items()
            response = {"Items": items, "Count": len(items)}
        elif self._clauses.condition:
            response = {"Count": len(self._matching(frozenset()))}
        else:
            response = {"Count": len(page.keys)}
        response["ScannedCount"] = len(page.keys)
        if len(page.keys) == self._limit or page.size >= pages.PAGE_BYTES:
            _, last = decode_record(page.records[-1])
            response["LastEvaluatedKey"] = self._table.key_of(last, self.index)
        if capacity := Capacity.if_wanted(self._request):
            capacity.charge(self._table, read_units(page.size, self._consistent), self.index)
            for size in record_sizes(page.records) if self._fetched else ():
                capacity.charge(self._table, read_units(size, self._consistent))
            add_capacity(response, self._request, capacity)
        return response

    def _named_index(self) -> Index:
        if (name := self._request.get("IndexName")) is None:
            return self._table.primary
        if (index := self._table.index(name)) is None:
            raise ValidationException(f"The table does not have the specified index: {name}")
        if self._consistent and index.is_global:
            raise ValidationException(
                "Consistent reads are not supported on global secondary indexes"
            )
        return index

    def _position(self, key: Item) -> bytes:
        table, index = self._table, self.index
        is_key = table.primary.encode(key) is not None and index.encode(key) is not None
        if not is_key or len(key) != len(table.entry_key_names(index)):
            raise ValidationException("The provided starting key is invalid")
        return table.position(index, key)

    def _needs_table(self) -> bool:
        """Whether the index's entries are not enough. Only a local index can go further."""
        index, projection = self.index, self._clauses.projection
        if index.projection == "ALL":
            return False
        lacking = self._table.unprojected(index, projection.names if projection else [])
        if index.local:
            return self._select == "ALL_ATTRIBUTES" or bool(lacking)
        if self._select == "ALL_ATTRIBUTES":
            raise ValidationException(
                f"{INVALID}Select type ALL_ATTRIBUTES is not supported for global secondary index "
                f"{index.name} because its projection type is not ALL"
            )
        if lacking:
            raise ValidationException(
                f"{INVALID}Global secondary index {index.name} does not project "
                f"[{', '.join(lacking)}]"
            )
        return False

    def _items(self) -> list[Item]:
        if projection := self._clauses.projection:
            return list(map(projection.apply, self._matching(frozenset(projection.names))))
        return self._matching(None)

    def _matching(self, only: frozenset[str] | None) -> list[Item]:
        predicate = Predicate(self._clauses.condition)
        return pages.matching_items(self._page, predicate, self._clauses.args, only)
