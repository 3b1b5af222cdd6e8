"""The members that the operations on items share, and which of their faults are reported."""

from typing import Any

from msgspec.structs import replace

from partiql.engine.dynamodb.shapes import (
    FLAG,
    ITEM,
    NAME,
    VALUE,
    Shape,
    Violations,
    constraint_error,
    enum,
    list_of,
    map_of,
    required,
    structure,
    text,
)
from partiql.engine.errors import ONE_ERROR, Reason, ValidationException
from partiql.engine.tables.arns import table_arn_fault, table_name_of
from partiql.engine.values.model import Json

_NOT_IN_SET = "Failed to satisfy constraint: Member must satisfy enum value set: "

TABLE = required(replace(NAME, arn_fault=table_arn_fault))
ATTRIBUTES = required(ITEM)
EXPRESSION = text()
RETURN_METRICS = enum("SIZE", "NONE")
RETURN_VALUES = enum(
    *("ALL_NEW", "UPDATED_OLD", "ALL_OLD", "NONE", "UPDATED_NEW"),
    wording=f"{_NOT_IN_SET}[ALL_OLD, UPDATED_OLD, ALL_NEW, UPDATE_NEW, NONE]",  # sic, as recorded
)
CONDITIONAL_OPERATOR = enum("OR", "AND", wording=f"{_NOT_IN_SET}[ALL, OR]")  # sic, as recorded

_COMPARISON = enum(
    *("IN", "NULL", "BETWEEN", "LT", "NOT_CONTAINS", "EQ", "GT", "NOT_NULL", "NE", "LE"),
    *("BEGINS_WITH", "GE", "CONTAINS"),
)
CONDITIONS = map_of(
    structure(ComparisonOperator=required(_COMPARISON), AttributeValueList=list_of(VALUE))
)
EXPECTED = map_of(
    structure(
        Value=VALUE, Exists=FLAG, ComparisonOperator=_COMPARISON, AttributeValueList=list_of(VALUE)
    )
)
ATTRIBUTE_UPDATES = map_of(structure(Value=VALUE, Action=enum("ADD", "PUT", "DELETE")))
ATTRIBUTES_TO_GET = list_of(text(), 1)

_NAMES = map_of(text())
PLACEHOLDERS = {"ExpressionAttributeNames": _NAMES, "ExpressionAttributeValues": ITEM}
PROJECTION = {"ProjectionExpression": EXPRESSION, "ExpressionAttributeNames": _NAMES}

_PRESENT_NAME = structure(TableName=text(1, terse=True))
_LEGACY_VALIDATOR_DEPTH = 63
_LEGACY_ORDER = ("ConditionalOperator", "ReturnConsumedCapacity", "TableName", "ReturnValues")


def report_all(faults: Violations, request: Json) -> ValidationException:
    """The refusal of a request on one table. AWS reports a bad table name alone (recorded)."""
    return constraint_error(_name_faults(faults, request)[:1] or faults)


def report_first(faults: Violations, request: Json) -> ValidationException:
    return constraint_error((_name_faults(faults, request) or faults)[:1])


def report_update(faults: Violations, request: Json) -> ValidationException:
    """UpdateItem lists every rule that the name breaks, the pattern first (recorded on AWS)."""
    if names := _name_faults(faults, request):
        return constraint_error(names[::-1])
    return report_bare(faults[:1], request)


def report_bare(faults: Violations, request: Json) -> ValidationException:
    """UpdateItem and SearchVectors give a bad capacity option no prefix (AWS-checked tests)."""
    if [fault.member for fault in faults] == ["ReturnConsumedCapacity"]:
        return ValidationException(faults[0].text)
    return report_all(faults, request)


def _name_faults(faults: Violations, request: Json) -> Violations:
    if request.get("TableName") == "":
        return _PRESENT_NAME.violations({"TableName": ""})
    table_name_of(request.get("TableName") or "")  # Another region's ARN outranks the rest.
    return [fault for fault in faults if fault.member == "TableName"]


def _legacy_refusal(shape: Shape, request: Json) -> ValidationException | None:
    """The faults of the members, worded and ordered as AWS did for all requests before 2026."""
    members = {name: shape.members[name] for name in _LEGACY_ORDER} | shape.members
    if request.get("TableName") == "":
        members["TableName"] = text(1)  # one error, where the usual rules would give two
    legacy = structure(**{name: replace(member, wording=None) for name, member in members.items()})
    return constraint_error(faults) if (faults := legacy.violations(request)) else None


def reworded(
    error: ValidationException, shape: Shape, request: Json, of_members: bool
) -> ValidationException:
    """How PutItem, UpdateItem and DeleteItem word a fault that was found without the table.

    Recorded on AWS in 2026: they add a prefix, except that an update without a key and a request
    with very deep values still get the wording of earlier years.
    """
    is_keyless_update = "UpdateExpression" in shape.members and request.get("Key") is None
    if is_keyless_update or _depth(request) >= _LEGACY_VALIDATOR_DEPTH:
        return _legacy_refusal(shape, request) or error
    if of_members or error.reason is Reason.NOT_ONE_TYPE:
        return error
    return ValidationException(ONE_ERROR + error.message).because(error.reason)


def _depth(request: Json) -> int:
    """How many maps and lists are around the request's deepest value, as far as that matters."""
    level = [value for member in request.values() for value in _contents(member)]
    # A legacy entry holds its values one step further down.
    entries = [value for value in level if isinstance(value, dict)]
    level += [entry.get("Value") for entry in entries]
    level += [value for entry in entries for value in _contents(entry.get("AttributeValueList"))]
    depth = 0
    while depth < _LEGACY_VALIDATOR_DEPTH:
        # By identity, since a caller's value may hold itself more than once.
        values = {id(value): value for value in level if isinstance(value, dict)}.values()
        level = [inner for value in values for tag in "ML" for inner in _contents(value.get(tag))]
        if not level:
            break
        depth += 1
    return depth


def _contents(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return list(container.values())
    return list(container) if isinstance(container, list | tuple) else []
