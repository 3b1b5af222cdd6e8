"""Query and Scan."""

from functools import partial

from partiql.engine.dynamodb.expressions.parameters import (
    RequestClauses,
    read_attributes,
    read_clauses,
)
from partiql.engine.dynamodb.key_rules import filter_fault, not_projected, query_range
from partiql.engine.dynamodb.responses import with_capacity
from partiql.engine.errors import ONE_ERROR, ValidationException, invalid
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.storage.keys import KeyRange, encode_key
from partiql.engine.storage.records import decode_record
from partiql.engine.tables.arns import table_name_of
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.reads import NO_LIMIT, PageRead, Segment, matching_items
from partiql.engine.tables.schema import Index, Table, empty_key_error, index_key_error
from partiql.engine.tables.vectors import check_not_vector_index
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import STORED, check_values

_BAD_START = "The provided starting key is invalid"
_EVERYTHING = Predicate(None)
_PROJECTIONS = ("ProjectionExpression", "AttributesToGet")


def query(backend: LocalBackend, request: Json) -> Json:
    name = table_name_of(request["TableName"])
    _check_select(request, ONE_ERROR)
    start_key = _start_key(request)
    if request.get("KeyConditionExpression") is None and request.get("KeyConditions") is None:
        if request.get("ConditionalOperator"):
            read_clauses(request)  # AWS reports a stray operator first (AWS-checked tests).
        raise ValidationException(
            "Either the KeyConditions or KeyConditionExpression parameter must be specified in the "
            "request."
        )
    clauses = read_clauses(request)
    reverse = request.get("ScanIndexForward") is False
    with backend.snapshot() as view:
        table = view.describe(name)
        index = _named_index(table, request, "Query")
        if clauses.condition:
            member = "QueryFilter" if clauses.legacy else "Filter Expression"
            names = sorted(clauses.condition.names)
            if fault := filter_fault(table, index, names, index.key_names, member):
                raise ValidationException(fault)
        start = _start_position(table, index, start_key, "Query")
        keys = query_range(index, clauses.key_conditions, clauses.args)
        last = _last_possible_key(index, keys, reverse)
        if start is not None:
            _check_start(index, keys, start, last, reverse)
        read = PageRead(table, index, keys.low, keys.high, reverse, start)
        return _read_page(view, read, request, clauses, last)


def scan(backend: LocalBackend, request: Json) -> Json:
    name = table_name_of(request["TableName"])
    # AWS finds a bad value in a legacy filter before a bad segment (AWS-checked tests).
    for test in (request.get("ScanFilter") or {}).values():
        check_values(test.get("AttributeValueList") or (), STORED)
    parallel = _requested_segment(request)
    _check_select(request, "")  # Its messages lack Query's prefix (moto's AWS-verified tests).
    start_key = _start_key(request)
    clauses = read_clauses(request)
    with backend.snapshot() as view:
        table = view.describe(name)
        index = _named_index(table, request, "Scan")
        start = _start_position(table, index, start_key, "Scan")
        segment = Segment(index, *parallel) if parallel else None
        if segment and start is not None and start not in segment:
            raise ValidationException(
                f"{_BAD_START}: Invalid ExclusiveStartKey. Please use "
                f"ExclusiveStartKey with correct Segment. TotalSegments: {segment.total} "
                f"Segment: {segment.number}"
            )
        return _read_page(
            view, PageRead(table, index, after=start, segment=segment), request, clauses
        )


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


def _check_select(request: Json, prefix: str) -> None:
    if (select := request.get("Select")) is None:
        return
    given = [member for member in _PROJECTIONS if request.get(member) is not None]
    if select == "SPECIFIC_ATTRIBUTES" and not given:
        raise ValidationException(
            f"{prefix}Must specify the AttributesToGet or ProjectionExpression when choosing to "
            "get SPECIFIC_ATTRIBUTES"
        )
    if select != "SPECIFIC_ATTRIBUTES" and given:
        chosen = "only the Count" if select == "COUNT" else select
        raise ValidationException(
            f"{ONE_ERROR}Cannot specify the {given[0]} when choosing to get {chosen}"
        )
    if select == "ALL_PROJECTED_ATTRIBUTES" and request.get("IndexName") is None:
        raise ValidationException(
            f"{prefix}{select} can be used only when Querying using an IndexName"
        )


def _named_index(table: Table, request: Json, operation: str) -> Index:
    if (name := request.get("IndexName")) is None:
        return table.primary
    if (index := table.index(name)) is None:
        check_not_vector_index(table, name, operation, end=".")
        raise ValidationException(f"The table does not have the specified index: {name}")
    if request.get("ConsistentRead") and index.is_global:
        raise ValidationException("Consistent reads are not supported on global secondary indexes")
    return index


def _start_position(table: Table, index: Index, key: Item | None, operation: str) -> bytes | None:
    if key is None:
        return None
    attributes = dict.fromkeys(table.primary.key + index.key)
    if len(key) != len(attributes) or any(a.type not in key.get(a.name, ()) for a in attributes):
        raise ValidationException(_BAD_START)
    if table.primary.encode(key) is not None and index.encode(key) is not None:
        return table.position(index, key)
    for attribute in attributes:
        if error := empty_key_error(attribute.name, value := key[attribute.name]):
            # Scan blames an index for any empty value, even of the table's key (AWS-checked tests).
            blamed = index if index.name else next(iter(table.indexes_by_name), None)
            if blamed and operation == "Scan":
                raise index_key_error(blamed, attribute, value, update=False)
            raise error
    raise ValidationException(table.primary.size_fault(key) or index.size_fault(key) or _BAD_START)


def _last_possible_key(index: Index, keys: KeyRange, reverse: bool) -> bytes | None:
    """The last key that the condition allows, if it names one, as `sk <= 5` does.

    AWS neither gives nor takes that as a start key (AWS-checked tests). An index has no last key,
    since its keys can repeat.
    """
    if index.name is not None:
        return None
    if len(keys.equal) == len(index.key):
        return keys.low
    end = keys.lower if reverse else keys.upper
    if end and end[0] in ((">=", "begins_with") if reverse else ("<=",)):
        return encode_key(keys.equal[0]) + encode_key(end[1])
    return None


def _check_start(
    index: Index, keys: KeyRange, start: bytes, last: bytes | None, reverse: bool
) -> None:
    """Refuse a start key outside the query's range, in the words of AWS-checked tests."""
    if index.name is None and (not index.sort or (start == last and len(keys.equal) > 1)):
        raise ValidationException("The provided exclusive start key is invalid")
    partition = b"".join(map(encode_key, keys.equal[: len(index.partition)]))
    is_elsewhere = not start.startswith(partition)
    # AWS tests the sort condition first, even if the start key is in another partition.
    moved = partition + start.removeprefix(index.partition_of(start))
    is_prefix = reverse and keys.lower is not None and keys.lower[0] == "begins_with"
    if moved not in keys or (start == last and not is_prefix):
        raise ValidationException(
            "The provided starting key does not match the range key predicate"
        )
    if is_elsewhere and (keys.lower or keys.upper or len(keys.equal) > len(index.partition)):
        raise ValidationException("The query can return at most one row and cannot be restarted")
    if is_elsewhere or start == last:
        raise ValidationException(
            "The provided starting key is outside query boundaries based on provided conditions"
        )


def _read_page(
    view: LocalBackend,
    read: PageRead,
    request: Json,
    clauses: RequestClauses,
    last: bytes | None = None,
) -> Json:
    """The response for one page of the range in `read`. No page follows the position `last`."""
    clauses.check_paths(read.table)
    select, projection = request.get("Select"), clauses.projection
    read.fetch = _needs_table(
        read.table, read.index, select, projection.names if projection else []
    )
    read.limit = int(request.get("Limit") or NO_LIMIT)
    read.consistent = bool(request.get("ConsistentRead"))
    capacity = Capacity.if_wanted(request)
    page = view.reader.page(view.store, read, capacity)

    matching = partial(matching_items, page, clauses.condition or _EVERYTHING, clauses.args)
    response: Json
    if select == "COUNT":
        response = {"Count": len(matching(frozenset()) if clauses.condition else page.keys)}
    else:
        items = matching(frozenset(projection.names) if projection else None)
        items = list(map(projection.apply, items)) if projection else items
        response = {"Items": items, "Count": len(items)}
    response["ScannedCount"] = len(page.keys)
    if page.full and page.keys[-1] != last:
        _, item = decode_record(page.records[-1])
        response["LastEvaluatedKey"] = read.table.key_of(item, read.index)
    return with_capacity(response, request, capacity) if capacity else response


def _needs_table(table: Table, index: Index, select: str | None, names: list[str]) -> bool:
    """Whether a local index lacks wanted attributes. For a global index, that is refused."""
    if index.projection == "ALL":
        return False
    lacking = table.unprojected(index, names)
    if index.local:
        return select == "ALL_ATTRIBUTES" or bool(lacking)
    if select == "ALL_ATTRIBUTES":
        raise invalid(
            "Select type ALL_ATTRIBUTES is not supported for global secondary index "
            f"{index.name} because its projection type is not ALL"
        )
    if lacking:
        raise not_projected(index, lacking)
    return False
