"""The request members that the item operations share, and how their faults are chosen."""

from functools import lru_cache

from msgspec.structs import replace

from partiql.engine.dynamodb.shapes import (
    FLAG,
    ITEM,
    NAME,
    VALUE,
    Shape,
    constraint_error,
    enum,
    list_of,
    map_of,
    required,
    structure,
    text,
    violations,
)
from partiql.engine.errors import ValidationException
from partiql.engine.tables.arns import table_name_of
from partiql.engine.values.model import Json
from partiql.engine.values.validation import MAX_NAME_BYTES

_NOT_IN_SET = "Failed to satisfy constraint: Member must satisfy enum value set: "

TABLE = required(replace(NAME, subject=table_name_of))
ONLY_TABLE = required(text(most=1024))
"""The table of a request on one table. `check_members` holds its name to the rules of `TABLE`."""
ATTRIBUTES = required(ITEM)
EXPRESSION = text()
RETURN_METRICS = enum("SIZE", "NONE")
RETURN_VALUES = enum(
    *("ALL_NEW", "UPDATED_OLD", "ALL_OLD", "NONE", "UPDATED_NEW"),
    wording=f"{_NOT_IN_SET}[ALL_OLD, UPDATED_OLD, ALL_NEW, UPDATED_NEW, NONE]",
)
CONDITIONAL_OPERATOR = enum("OR", "AND", wording=f"{_NOT_IN_SET}[ALL, OR]")  # sic

_ATTRIBUTE_NAME = text(most=MAX_NAME_BYTES)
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
ATTRIBUTES_TO_GET = list_of(_ATTRIBUTE_NAME, 1)

_NAMES = map_of(_ATTRIBUTE_NAME)
PLACEHOLDERS = {"ExpressionAttributeNames": _NAMES, "ExpressionAttributeValues": ITEM}
PROJECTION = {"ProjectionExpression": EXPRESSION, "ExpressionAttributeNames": _NAMES}

_PRESENT_NAME = text(1, terse=True)
_OLDER_ORDER = ("ConditionalOperator", "ReturnConsumedCapacity", "TableName", "ReturnValues")

# Matching a name against its pattern takes longer than checking all the other members.
_is_plain_name = lru_cache(maxsize=256)(NAME.accepts)


def check_members(shape: Shape, request: Json, first_only: bool = False) -> str:
    """Check the members of a request on one table, and return that table's name."""
    if shape.accepts(request) and _is_plain_name(request["TableName"]):
        name: str = request["TableName"]
        return name
    faults = violations(shape, request)
    is_update = "UpdateExpression" in shape.members
    if name_faults := _table_name_faults(request.get("TableName"), is_update):
        raise constraint_error(name_faults)
    if faults:
        raise constraint_error(faults[:1] if first_only else faults)
    return table_name_of(request["TableName"])


def _table_name_faults(name: str | None, is_update: bool) -> list[str]:
    """UpdateItem lists every rule that a name breaks, pattern first; the others list one."""
    if name == "":
        return violations(_PRESENT_NAME, name, ("TableName",))
    faults = violations(structure(TableName=TABLE), {"TableName": name})
    return faults[::-1] if is_update else faults[:1]


def older_member_error(shape: Shape, request: Json) -> ValidationException | None:
    """The faults of the members as DynamoDB's older checker words and orders them."""
    members = {name: shape.members[name] for name in _OLDER_ORDER} | shape.members
    members["TableName"] = TABLE
    older = structure(**{name: replace(member, wording=None) for name, member in members.items()})
    return constraint_error(faults) if (faults := violations(older, request)) else None
