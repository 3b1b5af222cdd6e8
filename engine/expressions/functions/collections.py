"""Functions of lists, sets and maps. A set is taken as the list of its members."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.aggregates import AGGREGATES
from partiql.engine.expressions.functions.function import Function, typed
from partiql.engine.expressions.operators import (
    Mistyped,
    bounded,
    check_value_count,
    is_unknown,
    join,
    make_set,
    members_of,
    whole_number,
)
from partiql.engine.values import times
from partiql.engine.values.order import member_keys, sorted_values
from partiql.engine.values.plain import MISSING, NUMBERS, dump
from partiql.engine.values.times import Interval, Time
from partiql.engine.values.validation import check_item


def _cardinality(value: Any) -> int:
    if type(value) not in (list, frozenset, dict):
        raise Mistyped(0, "a list, a set or a map")
    return len(value)


def _aggregate(name: str, members: list[Any]) -> Any:
    accumulator = AGGREGATES[name].start()
    accumulator.add(members)
    return accumulator.result()


def _over_members(name: str, aggregate: str, aliases: str) -> Function:
    help = f"`{aggregate}` of the members."
    return typed(f"{name}(l: list)", help, partial(_aggregate, aggregate), aliases)


def _distinct(members: Sequence[Any]) -> list[Any]:
    pairs = zip(member_keys(members), members, strict=True)
    return list({key: member for key, member in pairs if member is not None}.values())


def _shared(first: list[Any], second: list[Any]) -> list[Any]:
    keys = member_keys(first + second)
    others = set(keys[len(first) :])
    return _distinct([member for member, key in zip(first, keys, strict=False) if key in others])


def _position(members: list[Any], wanted: Any) -> int | None:
    *keys, key = member_keys([*members, wanted])
    return keys.index(key) + 1 if key in keys else None


def _extract(members: list[Any], position: int) -> Any:
    return members[position - (position > 0)] if 0 < abs(position) <= len(members) else None


def _slice(members: list[Any], first: int, last: int) -> list[Any]:
    return members[first - (first > 0) : (last + 1 or None) if last < 0 else last]


def _sort(members: list[Any], direction: str = "ASC") -> list[Any]:
    if direction.upper() not in ("ASC", "DESC"):
        raise ValidationException("A list is sorted 'ASC' or 'DESC'")
    known = sorted_values([member for member in members if member is not None])
    return known[:: 1 if direction.upper() == "ASC" else -1] + [None] * (len(members) - len(known))


def _flatten(members: Sequence[Any]) -> Any:
    inner = ([m] if (own := members_of(m)) is None else own for m in members if m is not None)
    return bounded([member for each in inner for member in each])


def _joined_lists(*lists: Any) -> Any:
    """As in PostgreSQL, NULL adds nothing. Otherwise `SET l = list_concat(l, x)` would lose `l`."""
    if any(value is MISSING for value in lists):
        return MISSING
    for position, value in enumerate(lists):
        if value is not None and members_of(value) is None:
            raise Mistyped(position, "a list or a set")
    return None if all(value is None for value in lists) else _flatten(lists)


def _to_set(members: list[Any]) -> Any:
    known = [member for member in members if member is not None]
    return make_set(known) if known else None


def _merge(*maps: Any) -> Any:
    merged: dict[str, Any] = {}
    for position, one in enumerate(maps):
        if type(one) is dict:
            merged |= one
        elif not is_unknown(one):
            raise Mistyped(position, "a map")
    return None if all(map(is_unknown, maps)) else bounded(merged)


def _series(inclusive: bool, *bounds: Any) -> list[Any]:
    if len(bounds) == 3 and type(bounds[2]) not in NUMBERS:
        start, stop, step = *map(times.read_time, bounds[:2]), times.read_interval(bounds[2])
        if start and stop and step:
            return _times(inclusive, start, stop, step)
    elif None not in (whole := list(map(whole_number, bounds))):
        return _numbers(inclusive, *whole)  # type: ignore[arg-type]
    raise ValidationException("A series takes whole numbers, or two times and an INTERVAL")


def _times(inclusive: bool, time: Time, stop: Time, step: Interval) -> list[Time]:
    end, following = stop.moment, time.plus(step).moment
    if following == time.moment:
        return []
    check_value_count((end - time.moment) // (following - time.moment))
    rises, found = following > time.moment, []
    while (inclusive and time.moment == end) or (time.moment < end if rises else time.moment > end):
        found.append(time)
        time = time.plus(step)
        check_value_count(len(found))
    return found


def _numbers(inclusive: bool, start: int, stop: int | None = None, step: int = 1) -> list[int]:
    if stop is None:
        start, stop = 0, start
    if not step:
        return []
    stop += inclusive * (1 if step > 0 else -1)
    check_value_count((stop - start) // step)
    return list(range(start, stop, step))


def _exists(value: Any) -> bool:
    return value is not MISSING and type(value) in (list, frozenset, dict) and bool(value)


COLLECTION_FUNCTIONS = [
    typed("cardinality(x) -> int", "The members of a list, set or map.", _cardinality,
        "array_length"),
    Function("exists(x) -> boolean", "Whether a subquery, list, set or map has any members.",
        _exists),
    typed("keys(m: map) -> list of text", "The names in a map or an item, in order.", sorted,
        "map_keys json_keys"),
    typed("map_values(m: map) -> list", "Its values, in the order of their names.",
        lambda m: [m[name] for name in sorted(m)]),
    typed("map_entries(m: map) -> list", "A map with `key` and `value` for each name.",
        lambda m: bounded([{"key": name, "value": m[name]} for name in sorted(m)])),
    Function("map_merge(m: map, ...) -> map",
        "The maps as one, where a later one's member wins. It skips NULL and absent ones.", _merge,
        "map_concat", handles_absence=True),
    typed("item_size(m: map) -> int", "The bytes that DynamoDB counts for an item.",
        lambda m: check_item(dump(m)["M"])[1]),
    typed("to_set(l: list)", "As a set, without repeats and NULL; NULL if no member is left.",
        _to_set),
    typed("list_contains(l: list, x) -> boolean", "Whether `x` is a member.",
        lambda members, x: bool(_position(members, x)), "array_contains list_has array_has"),
    typed("list_has_any(a: list, b: list) -> boolean", "Whether they share a member.",
        lambda a, b: bool(_shared(a, b)), "array_has_any"),
    typed("list_has_all(a: list, b: list) -> boolean", "Whether `a` has every member of `b`.",
        lambda a, b: len(_shared(b, a)) == len(_distinct(b)), "array_has_all"),
    typed("list_position(l: list, x) -> int", "Where `x` first is, from 1, or NULL.", _position,
        "array_position"),
    typed("list_extract(l: list, n: int)", "Member `n`, from 1, or from the end if negative.",
        _extract, "list_element array_extract"),
    typed("list_slice(l: list, first: int, last: int) -> list", "Those members, counted likewise.",
        _slice, "array_slice"),
    Function("list_concat(l: list, ...) -> list", "The lists, one after another. It skips NULL.",
        _joined_lists, "array_concat array_cat"),
    Function("array_append(l: list, x) -> list",
        "With one more member at the end, even NULL. A NULL list counts as empty.",
        lambda members, x: MISSING if x is MISSING else _joined_lists(members, [x])),
    typed("list_distinct(l: list) -> list", "Without repeats and NULL.", _distinct,
        "array_distinct"),
    typed("list_intersect(a: list, b: list) -> list", "The members that they share.", _shared,
        "array_intersect"),
    typed("list_sort(l: list, direction?: text) -> list", "Sorted `'ASC'` or `'DESC'`, NULL last.",
        _sort, "array_sort"),
    typed("list_reverse(l: list) -> list", "Backwards.", lambda members: members[::-1],
        "array_reverse"),
    typed("flatten(l: list) -> list", "A list of lists as one list.", _flatten),
    typed("array_to_string(l: list, separator: text) -> text", "The members joined, without NULL.",
        join, "array_join"),
    typed("range(start, stop?, step?) -> list of numbers or times",
        "Whole numbers, or times an INTERVAL apart, before `stop`; with one argument, from 0.",
        partial(_series, False)),
    typed("generate_series(start, stop?, step?) -> list of numbers or times",
        "Likewise, but with `stop`.", partial(_series, True)),
    _over_members("coll_count", "count", "list_count"),
    _over_members("coll_sum", "sum", "list_sum"),
    _over_members("coll_avg", "avg", "list_avg"),
    _over_members("coll_min", "min", "list_min"),
    _over_members("coll_max", "max", "list_max"),
    _over_members("coll_every", "bool_and", "list_bool_and"),
    _over_members("coll_any", "bool_or", "coll_some list_bool_or"),
]  # fmt: skip
