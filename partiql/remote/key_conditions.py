"""A key range as the tightest key condition that DynamoDB can express."""

import sys
from typing import NamedTuple

from partiql.engine.storage.keys import after_all
from partiql.engine.tables.ranges import KeyRange, KeyTest
from partiql.engine.tables.schema import Index
from partiql.engine.values.model import Value
from partiql.remote.expressions import Translator

_BEFORE_SURROGATES, _AFTER_SURROGATES = 0xD7FF, 0xE000


class KeyCondition(NamedTuple):
    expression: str
    is_exact: bool
    """If not, it also selects keys outside the range, which the reader must drop."""


def key_condition(index: Index, key_range: KeyRange, translator: Translator) -> KeyCondition:
    tests = [
        f"{translator.name(name)} = {translator.value(value)}"
        for name, value in zip(index.key_names, key_range.equal, strict=False)
    ]
    ends = _ends(key_range)
    if not ends:
        return KeyCondition(" AND ".join(tests), True)
    attribute = index.key[len(key_range.equal)]
    sendable = [end for end in ends if index.can_hold(attribute, end[1])]
    name, values = translator.name(attribute.name), [translator.value(v) for _, v in sendable]
    is_exact = sendable == ends
    match [operator for operator, _ in sendable]:
        case ["begins_with"]:
            tests.append(f"begins_with({name}, {values[0]})")
        case [operator]:
            tests.append(f"{name} {operator} {values[0]}")
        case [lower, upper]:
            tests.append(f"{name} BETWEEN {values[0]} AND {values[1]}")
            is_exact = (lower, upper) == (">=", "<=")
    return KeyCondition(" AND ".join(tests), is_exact)


def _ends(key_range: KeyRange) -> list[KeyTest]:
    """The one test that is the whole range, or else its ends as plain comparisons."""
    lower, upper = key_range.lower, key_range.upper
    if lower and lower == upper:
        return [lower]
    ends = []
    if lower:
        ends.append((">" if lower[0] == ">" else ">=", lower[1]))
    if upper and upper[0] != "begins_with":
        ends.append(("<" if upper[0] == "<" else "<=", upper[1]))
    elif upper and (past := _past_prefix(upper[1])):
        ends.append(("<", past))
    return ends


def _past_prefix(prefix: Value) -> Value | None:
    """The least value after all that begin with the prefix; None if there is none."""
    if "B" in prefix:
        past = after_all(prefix["B"])
        return {"B": past} if past else None
    stem = prefix["S"].rstrip(chr(sys.maxunicode))
    if not stem:
        return None
    last = ord(stem[-1])
    return {"S": stem[:-1] + chr(_AFTER_SURROGATES if last == _BEFORE_SURROGATES else last + 1)}
