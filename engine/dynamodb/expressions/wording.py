"""How PutItem, UpdateItem and DeleteItem reword the faults that need no table to be found."""

from typing import Any

from partiql.engine.dynamodb.expressions.members import older_member_error
from partiql.engine.dynamodb.shapes import Shape
from partiql.engine.errors import ONE_ERROR, ValidationException
from partiql.engine.values.model import Json
from partiql.engine.values.validation import NO_TYPE, TWO_TYPES

_OLDER_CHECKER_DEPTH = 63


def reworded(
    error: ValidationException, shape: Shape, request: Json, of_members: bool
) -> ValidationException:
    """DynamoDB hands an update without a key, and very deep values, to its older checker."""
    is_keyless_update = "UpdateExpression" in shape.members and request.get("Key") is None
    if is_keyless_update or _depth(request) >= _OLDER_CHECKER_DEPTH:
        return older_member_error(shape, request) or error
    if of_members or error.message in (NO_TYPE, TWO_TYPES):
        return error
    return ValidationException(ONE_ERROR + error.message)


def _depth(request: Json) -> int:
    """How many maps and lists are around the request's deepest value, as far as that matters."""
    level = [value for member in request.values() for value in _contents(member)]
    # A legacy entry holds its values one step further down.
    entries = [value for value in level if isinstance(value, dict)]
    level += [entry.get("Value") for entry in entries]
    level += [value for entry in entries for value in _contents(entry.get("AttributeValueList"))]
    depth = 0
    while depth < _OLDER_CHECKER_DEPTH:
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
