"""The functions that DynamoDB itself has."""

from partiql.engine.expressions.functions.function import Function, Operand
from partiql.engine.expressions.operators import whole
from partiql.engine.expressions.signatures import by_name
from partiql.engine.values.model import type_of


def _begins_with(value: Operand, prefix: Operand) -> bool:
    if value is None or prefix is None or (tag := type_of(prefix)) not in ("S", "B"):
        return False
    return tag in value and value[tag].startswith(prefix[tag])


def _contains(container: Operand, part: Operand) -> bool:
    if container is None or part is None:
        return False
    ((tag, content),) = container.items()
    if tag == "L":
        return part in content
    return tag in ("S", "B", "SS", "NS", "BS") and tag[0] in part and part[tag[0]] in content


def _can_begin_with(value: Operand, prefix: Operand) -> bool:
    return bool(value and prefix and (tag := type_of(prefix)) in ("S", "B") and tag in value)


def _can_contain(container: Operand, part: Operand) -> bool:
    if container is None or part is None or "NULL" in part:
        return False
    tag = type_of(container)
    return tag == "L" or (tag in ("S", "B", "SS", "NS", "BS") and tag[0] in part)


def _size(value: Operand) -> Operand:
    if value is None or (tag := type_of(value)) in ("N", "BOOL", "NULL"):
        return None
    return whole(len(value["S"].encode("utf-16-le")) // 2 if tag == "S" else len(value[tag]))


def _list_append(first: Operand, second: Operand) -> Operand:
    if first and second and "L" in first and "L" in second:
        return {"L": first["L"] + second["L"]}
    return None


PREDICATES = by_name([
    Function("attribute_exists(path) -> boolean", "Whether the attribute is there, even as NULL.",
        lambda value: value is not None, handles_absence=True),
    Function("attribute_not_exists(path) -> boolean", "Whether the attribute is absent.",
        lambda value: value is None, handles_absence=True),
    Function("attribute_type(path, tag: text) -> boolean", "Whether it has a type such as `'SS'`.",
        lambda value, tag: bool(value and tag and tag.get("S") in value)),
    Function("begins_with(x, prefix) -> boolean", "Whether a string or binary has the prefix.",
        _begins_with, is_known=_can_begin_with),
    Function("contains(x, part) -> boolean", "Whether a string, binary, list or set has the part.",
        _contains, is_known=_can_contain),
])  # fmt: skip
CONDITION_FUNCTIONS = PREDICATES | by_name([
    Function("size(x) -> int", "Members, bytes of a binary, or UTF-16 units of a string.", _size),
])  # fmt: skip
UPDATE_FUNCTIONS = by_name([
    Function("list_append(a: list, b: list) -> list", "One list after the other.", _list_append),
    Function("if_not_exists(path, default)", "The attribute, or the default if it is absent.",
        lambda value, default: value or default, handles_absence=True),
])  # fmt: skip
