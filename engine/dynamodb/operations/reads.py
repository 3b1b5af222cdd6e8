"""Query and Scan."""

from partiql.engine.dynamodb.expressions import members
from partiql.engine.dynamodb.expressions.key_conditions import key_tests, selected_range
from partiql.engine.dynamodb.expressions.members import check_members
from partiql.engine.dynamodb.expressions.parameters import read_attributes, read_clauses
from partiql.engine.dynamodb.expressions.reading import Reading, check_select
from partiql.engine.dynamodb.expressions.segments import Segment, requested_segment
from partiql.engine.dynamodb.shapes import (
    FLAG,
    ITEM,
    NAME,
    RETURN_CAPACITY,
    enum,
    integer,
    structure,
)
from partiql.engine.errors import ONE_ERROR, ValidationException
from partiql.engine.storage.records import uncollected
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.ranges import key_range
from partiql.engine.values.model import Item, Json
from partiql.grammar.nodes import attribute_names

MAX_SEGMENTS = 1_000_000

_READ = {
    "TableName": members.ONLY_TABLE,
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
    **_READ,
    KeyConditionExpression=members.EXPRESSION,
    KeyConditions=members.CONDITIONS,
    QueryFilter=members.CONDITIONS,
    ScanIndexForward=FLAG,
)
SCAN = structure(
    **_READ,
    Segment=integer(0, MAX_SEGMENTS - 1, terse=True),
    TotalSegments=integer(1, MAX_SEGMENTS, terse=True),
    ScanFilter=members.CONDITIONS,
)


def query(backend: LocalBackend, request: Json) -> Json:
    name = _check_query_members(request)
    check_select(request)
    start_key = _start_key(request)
    if request.get("KeyConditionExpression") is None and request.get("KeyConditions") is None:
        raise ValidationException(
            "Either the KeyConditions or KeyConditionExpression parameter must be specified in the "
            "request."
        )
    clauses = read_clauses(request)
    tests = key_tests(clauses.key_condition, clauses.args)
    with backend.snapshot:
        reading = Reading(backend.describe(name), request, clauses, start_key)
        index, start = reading.index, reading.start
        keys = selected_range(index, tests)
        if start is not None and start not in keys:
            raise ValidationException(
                "The provided starting key does not match the range key predicate"
                if start in key_range(keys.equal[: len(index.partition)])
                else "The provided starting key is outside query boundaries based on provided "
                "conditions"
            )
        for attribute in attribute_names(clauses.condition) if clauses.condition else ():
            if attribute in index.key_names:
                raise ValidationException(
                    f"{'QueryFilter' if clauses.legacy else 'Filter Expression'} can only contain "
                    f"non-primary key attributes: Primary key attribute: {attribute}"
                )
        reading.read(backend.store, keys.low, keys.high, request.get("ScanIndexForward") is False)
    return uncollected(reading.response)


def scan(backend: LocalBackend, request: Json) -> Json:
    name = check_members(SCAN, request, first_only=True)
    parallel = requested_segment(request)
    check_select(request)
    start_key = _start_key(request)
    clauses = read_clauses(request)
    with backend.snapshot:
        reading = Reading(backend.describe(name), request, clauses, start_key)
        segment = Segment(backend.store, reading.index, *parallel) if parallel else None
        if segment and reading.start is not None and reading.start not in segment:
            raise ValidationException(
                "The provided starting key is invalid: Invalid ExclusiveStartKey. Please use "
                f"ExclusiveStartKey with correct Segment. TotalSegments: {segment.total} "
                f"Segment: {segment.number}"
            )
        reading.read(backend.store, segment=segment)
    return uncollected(reading.response)


def _check_query_members(request: Json) -> str:
    try:
        return check_members(QUERY, request, first_only=True)
    except ValidationException as error:
        fault = error.message.removeprefix(ONE_ERROR)
        if fault == members.CONDITIONAL_OPERATOR.wording:
            raise ValidationException(fault) from None  # only Query gives this one bare
        raise


def _start_key(request: Json) -> Item | None:
    if request.get("ExclusiveStartKey") is None:
        return None
    return read_attributes(request, "ExclusiveStartKey")[0]
