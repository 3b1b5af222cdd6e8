"""Query and Scan."""

from partiql.engine.dynamodb import members
from partiql.engine.dynamodb.expressions.clauses import Clauses
from partiql.engine.dynamodb.expressions.key_conditions import key_tests, selected_range
from partiql.engine.dynamodb.expressions.parameters import read_attributes, read_clauses
from partiql.engine.dynamodb.responses import add_capacity
from partiql.engine.dynamodb.shapes import (
    FLAG,
    ITEM,
    NAME,
    RETURN_CAPACITY,
    Violation,
    check_request,
    enum,
    integer,
    structure,
)
from partiql.engine.errors import INVALID, ONE_ERROR, ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.limits import MAX_SEGMENTS
from partiql.engine.storage.records import decode_record
from partiql.engine.tables.arns import table_name_of
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.ranges import key_range
from partiql.engine.tables.reads import NO_LIMIT, PageRead, Segment, matching_items
from partiql.engine.tables.schema import Index, Table
from partiql.engine.values.model import Item, Json
from partiql.grammar.nodes import attribute_names


def _query_refusal(faults: list[Violation], request: Json) -> ValidationException:
    """Query alone gives a bad `ConditionalOperator` without a prefix (recorded on AWS)."""
    if faults[0].member == "ConditionalOperator":
        return ValidationException(faults[0].text)
    return members.report_first(faults, request)


_READ = {
    "TableName": members.TABLE,
    "ConditionalOperator": members.CONDITIONAL_OPERATOR,
    "ReturnConsumedCapacity": RETURN_CAPACITY,
    "Select": enum("SPECIFIC_ATTRIBUTES", "COUNT", "ALL_ATTRIBUTES", "ALL_PROJECTED_ATTRIBUTES"),
    "IndexName": NAME,
    "Limit": integer(1, terse=True),
    "ConsistentRead": FLAG,
    "ExclusiveStartKey": ITEM,
    "AttributesToGet": members.ATTRIBUTES_TO_GET,
    "FilterExpression": members.EXPRESSION,
    **members.PROJECTION,
    **members.PLACEHOLDERS,
}
QUERY = structure(
    _query_refusal,
    **_READ,
    KeyConditionExpression=members.EXPRESSION,
    KeyConditions=members.CONDITIONS,
    QueryFilter=members.CONDITIONS,
    ScanIndexForward=FLAG,
)
SCAN = structure(
    members.report_first,
    **_READ,
    Segment=integer(0, MAX_SEGMENTS - 1, terse=True),
    TotalSegments=integer(1, MAX_SEGMENTS, terse=True),
    ScanFilter=members.CONDITIONS,
)

_PROJECTIONS = ("ProjectionExpression", "AttributesToGet")


def query(backend: LocalBackend, request: Json) -> Json:
    name = table_name_of(check_request(QUERY, request)["TableName"])
    _check_select(request)
    start_key = _start_key(request)
    if request.get("KeyConditionExpression") is None and request.get("KeyConditions") is None:
        raise ValidationException(
            "Either the KeyConditions or KeyConditionExpression parameter must be specified in the "
            "request."
        )
    clauses = read_clauses(request)
    tests = key_tests(clauses.key_condition, clauses.args)
    with backend.snapshot() as view:
        page = _PageRequest(view.describe(name), request, clauses, start_key)
        index, start = page.index, page.start
        keys = selected_range(index, tests)
        if start is not None and start not in keys:
            raise ValidationException(
                "The provided starting key does not match the range key predicate"
                if start in key_range(keys.equal[: len(index.partition)])
                else "The provided starting key is outside query boundaries based on provided "
                "conditions"
            )
        for attribute in attribute_names(clauses.condition.condition) if clauses.condition else ():
            if attribute in index.key_names:
                raise ValidationException(
                    f"{'QueryFilter' if clauses.legacy else 'Filter Expression'} can only contain "
                    f"non-primary key attributes: Primary key attribute: {attribute}"
                )
        reverse = request.get("ScanIndexForward") is False
        page.read(view, PageRead(page.table, index, keys.low, keys.high, reverse))
    return page.response()


def scan(backend: LocalBackend, request: Json) -> Json:
    name = table_name_of(check_request(SCAN, request)["TableName"])
    parallel = _requested_segment(request)
    _check_select(request)
    start_key = _start_key(request)
    clauses = read_clauses(request)
    with backend.snapshot() as view:
        page = _PageRequest(view.describe(name), request, clauses, start_key)
        segment = Segment(page.index, *parallel) if parallel else None
        if segment and page.start is not None and page.start not in segment:
            raise ValidationException(
                "The provided starting key is invalid: Invalid ExclusiveStartKey. Please use "
                f"ExclusiveStartKey with correct Segment. TotalSegments: {segment.total} "
                f"Segment: {segment.number}"
            )
        page.read(view, PageRead(page.table, page.index, segment=segment))
    return page.response()


def _start_key(request: Json) -> Item | None:
    if request.get("ExclusiveStartKey") is None:
        return None
    return read_attributes(request, "ExclusiveStartKey")[0]


def _requested_segment(request: Json) -> tuple[int, int] | None:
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


def _check_select(request: Json) -> None:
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


class _PageRequest:
    """One Query or Scan. Make it and `read` inside a snapshot; the `response` needs none."""

    def __init__(self, table: Table, request: Json, clauses: Clauses, start: Item | None) -> None:
        self.table, self._request, self._clauses = table, request, clauses
        self._select = request.get("Select")
        self._capacity = Capacity.if_wanted(request)
        self._consistent = bool(request.get("ConsistentRead"))
        self.index = self._named_index()
        self.start = None if start is None else self._position(start)

    def read(self, backend: LocalBackend, read: PageRead) -> None:
        """Read a page of the range, segment and direction in `read`, as the request says."""
        read.after, read.consistent, read.fetch = self.start, self._consistent, self._needs_table()
        read.limit = int(self._request.get("Limit") or NO_LIMIT)
        self._page = backend.reader.page(backend.store, read, self._capacity)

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
        if page.full:
            _, last = decode_record(page.records[-1])
            response["LastEvaluatedKey"] = self.table.key_of(last, self.index)
        if self._capacity:
            add_capacity(response, self._request, self._capacity)
        return response

    def _named_index(self) -> Index:
        if (name := self._request.get("IndexName")) is None:
            return self.table.primary
        if (index := self.table.index(name)) is None:
            raise ValidationException(f"The table does not have the specified index: {name}")
        if self._consistent and index.is_global:
            raise ValidationException(
                "Consistent reads are not supported on global secondary indexes"
            )
        return index

    def _position(self, key: Item) -> bytes:
        table, index = self.table, self.index
        is_key = table.primary.encode(key) is not None and index.encode(key) is not None
        if not is_key or len(key) != len(table.entry_key_names(index)):
            raise ValidationException("The provided starting key is invalid")
        return table.position(index, key)

    def _needs_table(self) -> bool:
        """Whether the index's entries are not enough. Only a local index can go further."""
        index, projection = self.index, self._clauses.projection
        if index.projection == "ALL":
            return False
        lacking = self.table.unprojected(index, projection.names if projection else [])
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
        predicate = self._clauses.condition or Predicate(None)
        return matching_items(self._page, predicate, self._clauses.args, only)
