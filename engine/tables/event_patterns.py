"""The patterns of a trigger's `FilterCriteria`, which have the syntax of EventBridge's.

A pattern has the shape of a record, with a list of alternatives in place of each value:
`{"eventName": ["INSERT"], "dynamodb": {"NewImage": {"id": {"S": [{"prefix": "order#"}]}}}}`.
"""

import operator
import re
from collections.abc import Callable
from typing import Any

from msgspec import DecodeError, json

Matcher = Callable[[Any], bool]

_ABSENT = object()
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    ">=": operator.ge,
    ">": operator.gt,
}
_TEXT_RULES = {"prefix": "{}.*", "suffix": ".*{}", "equals-ignore-case": "(?i:{})"}


def compile_pattern(text: str) -> Matcher:
    try:
        return _object_test(json.decode(text))
    except (DecodeError, RecursionError) as error:
        raise ValueError(f"the Pattern {text} is not JSON: {error}") from None


def _object_test(pattern: Any) -> Matcher:
    if not isinstance(pattern, dict):
        raise ValueError(f"a Pattern needs an object or a list in place of {pattern!r}")
    tests = [_member_test(name, wanted) for name, wanted in pattern.items()]
    return lambda value: all(test(value) for test in tests)


def _member_test(name: str, wanted: Any) -> Matcher:
    if name == "$or" and isinstance(wanted, list):
        return _any_of(list(map(_object_test, wanted)))
    test = _any_of(list(map(_rule, wanted))) if isinstance(wanted, list) else _object_test(wanted)

    def passes(parent: Any) -> bool:
        value = parent.get(name, _ABSENT) if isinstance(parent, dict) else _ABSENT
        # A list, such as a set's members, passes if one of its elements does.
        return any(map(test, (value or [_ABSENT]) if isinstance(value, list) else [value]))

    return passes


def _rule(rule: Any) -> Matcher:
    match rule:
        case str() | int() | float() | None:
            return lambda value: value == rule and (type(value) is bool) == (type(rule) is bool)
        case {"exists": bool(wanted)}:
            return lambda value: _is_leaf(value) == wanted
        case {"anything-but": excluded}:
            test = _any_of(list(map(_rule, excluded if isinstance(excluded, list) else [excluded])))
            return lambda value: _is_leaf(value) and not test(value)
        case {"numeric": [str(sign), int() | float() as bound, *rest]} if sign in _COMPARISONS:
            # As on AWS, this never matches an attribute's `N`, which is text in a record.
            more = _rule({"numeric": rest}) if rest else _is_leaf
            return lambda v: type(v) in (int, float) and _COMPARISONS[sign](v, bound) and more(v)
        case dict() if len(rule) == 1 and (expression := _regular_expression(rule)):
            matches = re.compile(expression, re.DOTALL).fullmatch
            return lambda value: isinstance(value, str) and bool(matches(value))
    raise ValueError(f"{json.encode(rule).decode()} is not a rule of a Pattern")


def _regular_expression(rule: dict[str, Any]) -> str | None:
    match next(iter(rule.items())):
        case "wildcard", str(text):
            return ".*".join(map(re.escape, text.split("*")))
        case kind, str(text) if kind in _TEXT_RULES:
            return _TEXT_RULES[kind].format(re.escape(text))
        case "prefix" | "suffix" as kind, {"equals-ignore-case": str(text)}:
            return f"(?i:{_TEXT_RULES[kind].format(re.escape(text))})"
    return None


def _any_of(tests: list[Matcher]) -> Matcher:
    return lambda value: any(test(value) for test in tests)


def _is_leaf(value: Any) -> bool:
    return value is not _ABSENT and not isinstance(value, dict)
