"""Reads the expression parameters of a request, or the legacy ones in their place."""

import re
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from partiql.engine.dynamodb.expressions.clauses import (
    NO_CLAUSES,
    Clauses,
    Projection,
    UpdateClause,
)
from partiql.engine.dynamodb.expressions.legacy import translate_legacy, with_key_conditions
from partiql.engine.dynamodb.expressions.parsing import Binder, parse_expression
from partiql.engine.dynamodb.shapes import wrong_type
from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.expressions.operands import Check
from partiql.engine.limits import (
    MAX_EXPRESSION_BYTES,
    MAX_PLACEHOLDER_BYTES,
    MAX_SUBSTITUTION_BYTES,
)
from partiql.engine.values.model import Args, Item, Json
from partiql.engine.values.validation import (
    check_item,
    check_name_size,
    check_value,
    text_size,
)
from partiql.grammar.classic import Start

MAX_CACHED = 512

_NAMES = "ExpressionAttributeNames"
_VALUES = "ExpressionAttributeValues"
_STARTS: dict[str, Start] = {
    "UpdateExpression": "update",
    "ConditionExpression": "condition",
    "KeyConditionExpression": "condition",
    "FilterExpression": "condition",
    "SearchConditionExpression": "condition",
    "ProjectionExpression": "projection",
}
"""The expressions in the order that they are checked."""
_LISTED_EXPRESSIONS = (
    *("ProjectionExpression", "FilterExpression", "KeyConditionExpression"),
    *("UpdateExpression", "ConditionExpression"),
)
_LEGACY = (
    *("AttributesToGet", "AttributeUpdates", "Expected", "QueryFilter", "ScanFilter"),
    *("ConditionalOperator", "KeyConditions"),
)
_NO_TEXTS = (None,) * len(_STARTS)
_has_none = frozenset((*_STARTS, *_LEGACY, _NAMES, _VALUES)).isdisjoint
_has_no_legacy = frozenset(_LEGACY).isdisjoint
_is_word = re.compile(r"\w+", re.ASCII).fullmatch


_Checks = list[tuple[str, Check]]
"""Each with the member whose expression it checks."""


class _Prepared(NamedTuple):
    clauses: Clauses
    checks: _Checks
    names_size: int


_cache: dict[Hashable, _Prepared] = {}


def read_clauses(request: Json) -> Clauses:
    """Check all that can be checked without the table. The members have the right types."""
    if _has_none(request):
        return NO_CLAUSES
    texts = tuple(map(request.get, _STARTS))
    if texts == _NO_TEXTS:
        _check_combination(request)
        return translate_legacy(request)
    if has_legacy := not _has_no_legacy(request):
        check_not_mixed([request])

    names, values = request.get(_NAMES), request.get(_VALUES)
    if names == {} or values == {}:
        raise ValidationException(f"{_NAMES if names == {} else _VALUES} must not be empty")
    names, values = names or {}, values or {}
    key = texts, tuple(names.items()), tuple(values)
    prepared = _cache.get(key)
    names_size = prepared.names_size if prepared else _check_placeholders(names, values)
    args, sizes = [], []
    for sent in values.values():
        value, size = check_value(sent)
        args.append(value)
        sizes.append(size)
    if names_size + sum(sizes) > MAX_SUBSTITUTION_BYTES:
        raise ValidationException(f"{_VALUES} exceeds max size")
    if prepared is None:
        binder = Binder(names, values, args)
        prepared = _Prepared(*_bind(request, binder), names_size)
        if sum(map(len, names.values())) <= MAX_EXPRESSION_BYTES:
            _remember(key, prepared)
    elif prepared.checks:
        _check_again(prepared.checks, args)
    clauses = replace(prepared.clauses, args=args, sizes=sizes)
    return with_key_conditions(clauses, request) if has_legacy else clauses


def read_action_clauses(action: Json) -> Clauses:
    """An action of a transaction that has no expression may have any placeholders."""
    if _has_none(action) or tuple(map(action.get, _STARTS)) == _NO_TEXTS:
        return NO_CLAUSES
    return read_clauses(action)


def _check_combination(request: Json) -> None:
    check_not_mixed([request])
    if all(request.get(member) is None for member in _STARTS):
        for member in (_NAMES, _VALUES):
            if request.get(member) is not None:
                raise ValidationException(f"{member} can only be specified when using expressions")


def read_attributes(request: Json, member: str) -> tuple[Item, int]:
    """A checked item or key, and its size. A clash of parameters is reported before its faults."""
    try:
        return check_item(request[member])
    except ValidationException:
        _check_combination(request)
        raise


def check_not_mixed(parts: Iterable[Json]) -> None:
    """Refuse legacy parameters beside expressions, in any of the parts of one request."""
    given = {member for part in parts for member, value in part.items() if value is not None}
    legacy = [member for member in _LEGACY if member in given]
    expressions = [member for member in _LISTED_EXPRESSIONS if member in given]
    if "KeyConditions" in legacy and "KeyConditionExpression" not in expressions:
        legacy.remove("KeyConditions")  # It may go with any other expression (AWS-checked tests).
    if legacy and expressions:
        raise ValidationException(
            "Can not use both expression and non-expression parameters in the same request: "
            f"Non-expression parameters: {{{', '.join(legacy)}}} "
            f"Expression parameters: {{{', '.join(expressions)}}}"
        )


def _check_placeholders(names: dict[str, str], values: Json) -> int:
    """Returns the bytes of the placeholders, and of the names that they stand for."""
    for member, mark, keys in ((_NAMES, "#", names), (_VALUES, ":", values)):
        for key in keys:
            if not isinstance(key, str):
                raise wrong_type("Map", keys)
            if (size := text_size(key)) > MAX_PLACEHOLDER_BYTES:
                raise ValidationException(
                    f"{member} contains invalid key: The expression attribute map contains a key "
                    f"that is too long; size of key: {size}"
                )
            if not (key.startswith(mark) and _is_word(key, 1)):
                raise ValidationException(
                    f'{member} contains invalid key: Syntax error; key: "{key}"'
                )
    for key, name in names.items():
        if not text_size(name):
            raise ValidationException(
                f"{_NAMES} contains invalid value: Empty attribute name for key {key}"
            )
        check_name_size(name)
    return sum(map(text_size, (*names, *names.values(), *values)))


def _bind(request: Json, binder: Binder) -> tuple[Clauses, _Checks]:
    fields: dict[str, Any] = {}
    checks = []
    for member, start in _STARTS.items():
        if (text := request.get(member)) is None:
            continue
        try:
            roots, passed = binder.bind(parse_expression(text, start))
        except ValidationException as error:
            raise _invalid(member, error) from None
        checks += [(member, check) for check in passed]
        if start == "update":
            fields["update"] = UpdateClause(roots)
        elif start == "projection":
            fields["projection"] = Projection(roots)
        elif member == "KeyConditionExpression":
            fields["key_condition"] = roots[0]
        else:
            fields["condition"] = Predicate(roots[0])
    binder.check_all_used()
    return Clauses(**fields, containers=frozenset(binder.containers)), checks


def _check_again(checks: _Checks, args: Args) -> None:
    for member, check in checks:
        try:
            check(args)
        except ValidationException as error:
            raise _invalid(member, error) from None


def _remember(key: Hashable, prepared: _Prepared) -> None:
    # A full cache is emptied. Unlike evicting the oldest, that needs no lock and no work on a hit.
    if len(_cache) >= MAX_CACHED:
        _cache.clear()
    _cache[key] = prepared


def _invalid(member: str, error: ValidationException) -> ValidationException:
    return ValidationException(f"Invalid {member}: {error.message}")
