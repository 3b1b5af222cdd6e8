"""Functions of lists, sets and maps. A set is taken as the list of its members."""

from collections.abc import Sequence
from functools import partial

from partiql.engine.errors import ValidationException
from partiql.engine.expressions import times
from partiql.engine.expressions.aggregates import AGGREGATES, sorted_values
from partiql.engine.expressions.functions.function import Function, Operand, typed
from partiql.engine.expressions.operators import check_value_count, join, whole
from partiql.engine.values.model import NULL, Item, Value, members_of
from partiql.engine.values.order import identity
from partiql.engine.values.validation import check_item


def _cardinality(value: Value) -> int | None:
    members = value.get("M", members_of(value))
    return None if members is None else len(members)


def _aggregate(name: str, members: list[Value]) -> Value:
    accumulator = AGGREGATES[name].start()
    accumulator.add(members)
    return accumulator.result()


def _over_members(name: str, aggregate: str, aliases: str) -> Function:
    help = f"`{aggregate}` of the members."
    function = typed(f"{name}(l: list)", help, partial(_aggregate, aggregate), aliases)
    function.result = AGGREGATES[aggregate].result
    return function


def _distinct(members: Sequence[Value]) -> list[Value]:
    return list({identity(member): member for member in members if member != NULL}.values())


def _shared(first: list[Value], second: list[Value]) -> list[Value]:
    others = set(map(identity, second))
    return [member for member in _distinct(first) if identity(member) in others]


def _extract(members: list[Value], position: int) -> Value:
    return members[position - (position > 0)] if 0 < abs(position) <= len(members) else NULL


def _slice(members: list[Value], first: int, last: int) -> list[Value]:
    return members[first - (first > 0) : (last + 1 or None) if last < 0 else last]


def _sort(members: list[Value], direction: str = "ASC") -> list[Value]:
    if direction.upper() not in ("ASC", "DESC"):
        raise ValidationException("A list is sorted 'ASC' or 'DESC'")
    known = sorted_values([member for member in members if member != NULL])
    return known[:: 1 if direction.upper() == "ASC" else -1] + [NULL] * (len(members) - len(known))


def _flatten(members: list[Value]) -> list[Value]:
    inner = ([m] if (own := members_of(m)) is None else own for m in members if m != NULL)
    return [member for each in inner for member in each]


def _series(inclusive: bool, *bounds: Value) -> list[Value] | None:
    if len(bounds) == 3 and "S" in bounds[2]:
        return _times(inclusive, bounds[0], bounds[1], times.parse_interval(bounds[2]["S"]))
    if any("." in bound.get("N", ".") for bound in bounds):
        raise ValidationException("A series takes whole numbers, or two times and an INTERVAL")
    return _numbers(inclusive, *(int(bound["N"]) for bound in bounds))


def _times(inclusive: bool, start: Value, stop: Value, step: times.Interval) -> list[Value] | None:
    moment, end = times.read_time(start), times.read_time(stop)
    if moment is None or end is None:
        return None
    following = times.add_interval(moment, step)
    if following == moment:
        return []
    check_value_count((end - moment) // (following - moment))
    rises, found, value = following > moment, [], start
    while (inclusive and moment == end) or (moment < end if rises else moment > end):
        found.append(value)
        value, moment = times.shift(value, step) or value, times.add_interval(moment, step)
        check_value_count(len(found))
    return found


def _numbers(inclusive: bool, start: int, stop: int | None = None, step: int = 1) -> list[Value]:
    if stop is None:
        start, stop = 0, start
    if not step:
        return []
    stop += inclusive * (1 if step > 0 else -1)
    check_value_count((stop - start) // step)
    return list(map(whole, range(start, stop, step)))


def _entries(attributes: Item) -> list[Value]:
    return [{"M": {"key": {"S": name}, "value": attributes[name]}} for name in sorted(attributes)]


def _exists(value: Operand) -> bool:
    return bool(value and _cardinality(value))


COLLECTION_FUNCTIONS = [
    typed("cardinality(x) -> int", "The members of a list, set or map.", _cardinality,
        "array_length"),
    Function("exists(x) -> boolean", "Whether a subquery, list, set or map has any members.",
        _exists, is_known=lambda value: bool(value) and _cardinality(value) is not None),
    typed("keys(m: map) -> list of text", "The names in a map or an item, in order.",
        lambda m: [{"S": name} for name in sorted(m)], "map_keys json_keys"),
    typed("map_values(m: map) -> list", "Its values, in the order of their names.",
        lambda m: [m[name] for name in sorted(m)]),
    typed("map_entries(m: map) -> list", "A map with `key` and `value` for each name.", _entries),
    typed("item_size(m: map) -> int", "The bytes that DynamoDB counts for an item.",
        lambda m: check_item(m)[1]),
    typed("list_contains(l: list, x) -> boolean", "Whether `x` is a member.",
        lambda members, x: x in members, "array_contains list_has array_has"),
    typed("list_has_any(a: list, b: list) -> boolean", "Whether they share a member.",
        _shared, "array_has_any"),
    typed("list_has_all(a: list, b: list) -> boolean", "Whether `a` has every member of `b`.",
        lambda a, b: len(_shared(b, a)) == len(_distinct(b)), "array_has_all"),
    typed("list_position(l: list, x) -> int", "Where `x` first is, from 1, or NULL.",
        lambda members, x: members.index(x) + 1 if x in members else NULL, "array_position"),
    typed("list_extract(l: list, n: int)", "Member `n`, from 1, or from the end if negative.",
        _extract, "list_element array_extract"),
    typed("list_slice(l: list, first: int, last: int) -> list", "Those members, counted likewise.",
        _slice, "array_slice"),
    typed("list_concat(l: list, ...) -> list", "The lists, one after another.",
        lambda *lists: _flatten([{"L": members} for members in lists]), "array_concat array_cat"),
    typed("array_append(l: list, x) -> list", "With one more member at the end.",
        lambda members, x: [*members, x]),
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
