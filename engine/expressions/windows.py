"""Window functions, over one sorted partition.

Columns are only sliced and indexed, and results are given one at a time, so a partition can stay
in a file. A frame is a pair of positions, the second just past its last row.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache, partial
from itertools import chain, compress, groupby, repeat
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.aggregates import (
    AGGREGATES,
    AggregateFunction,
    Inputs,
    Sliding,
)
from partiql.engine.expressions.operators import is_unknown, whole_number
from partiql.engine.expressions.signatures import Declaration, by_name
from partiql.engine.values import times
from partiql.engine.values.numbers import EXACT, ROUNDED
from partiql.engine.values.order import distinct_keys, hash_keys
from partiql.engine.values.plain import MISSING, NUMBERS, noun

MAX_WINDOW_WORK = 10_000_000
"""How many values an aggregate such as `array_agg` may go through again, in one partition."""

_CHUNK = 4096
_INFINITY = Decimal("Infinity")


class Edge(NamedTuple):
    """One end of a frame, with its offset worked out."""

    kind: Literal[
        "UNBOUNDED PRECEDING", "PRECEDING", "CURRENT ROW", "FOLLOWING", "UNBOUNDED FOLLOWING"
    ]
    offset: Any = None


class Extent(NamedTuple):
    unit: Literal["ROWS", "RANGE", "GROUPS"]
    start: Edge
    end: Edge


DEFAULT_FRAME = Extent("RANGE", Edge("UNBOUNDED PRECEDING"), Edge("CURRENT ROW"))


class Partition(Struct, gc=False):
    """The sorted rows of one partition, as one call of a window function sees them."""

    length: int
    columns: Sequence[Inputs]
    """One for each of the call's arguments."""
    order: Callable[[], Sequence[tuple[Inputs, bool]]]
    """Gives each ORDER BY column, and whether it descends. Many functions never need those."""
    frame: Extent = DEFAULT_FRAME
    included: Sequence[bool] | None = None
    """For each row, whether it passes the call's FILTER."""
    distinct: bool = False
    ignore_nulls: bool = False
    is_timed: bool = False
    """Whether there may be times among the values of `columns`."""


class WindowFunction(Declaration):
    def __init__(
        self, signature: str, help: str, evaluate: Callable[[Partition], Iterator[Any]]
    ) -> None:
        super().__init__(signature, help)
        self.evaluate = evaluate


def window_function(name: str, ignore_nulls: bool) -> Callable[[Partition], Iterator[Any]]:
    """What gives a value for each row of a partition, for a window function or an aggregate."""
    if ignore_nulls and name in ("first", "last"):
        name += "_value"
    if name in WINDOW_FUNCTIONS:
        return WINDOW_FUNCTIONS[name].evaluate
    return partial(_aggregate, AGGREGATES[name])


def _chunks(start: int, end: int) -> Iterable[slice]:
    if end - start <= _CHUNK:
        return (slice(start, end),) if start < end else ()
    return (slice(at, min(at + _CHUNK, end)) for at in range(start, end, _CHUNK))


def _values(column: Inputs, length: int) -> Iterator[Any]:
    return chain.from_iterable(column[part] for part in _chunks(0, length))


def _row_keys(columns: Sequence[Inputs]) -> Sequence[Hashable]:
    """Equal for rows that are not distinct, so absent and NULL are alike."""
    return hash_keys(columns, len(columns[0]))


def _peer_groups(partition: Partition) -> Iterator[tuple[int, int]]:
    """Where each run of rows that sort alike starts and ends."""
    if not (order := partition.order()):
        yield 0, partition.length
        return
    parts = _chunks(0, partition.length)
    keys = (_row_keys([column[part] for column, _ in order]) for part in parts)
    end = 0
    for _, peers in groupby(chain.from_iterable(keys)):
        start = end
        for _ in peers:
            end += 1
        yield start, end


def _frames(partition: Partition) -> Iterator[tuple[int, int]]:
    starts = _edges(partition, partition.frame.start, is_end=False)
    return zip(starts, _edges(partition, partition.frame.end, is_end=True), strict=True)


def _edges(partition: Partition, bound: Edge, is_end: bool) -> Iterable[int]:
    """One side of each row's frame."""
    length, unit = partition.length, partition.frame.unit
    if bound.kind.startswith("UNBOUNDED"):
        return repeat(0 if bound.kind == "UNBOUNDED PRECEDING" else length, length)
    sign = -1 if bound.kind == "PRECEDING" else 1
    if bound.kind == "CURRENT ROW":
        steps = 0
    elif unit == "RANGE":
        return _range_edges(partition, bound.offset, sign, is_end)
    else:
        steps = sign * min(_count(bound.offset, f"The offset of a {unit} frame", 0), length)
    if unit == "ROWS":
        first = steps + is_end
        return (0 if n < 0 else length if n > length else n for n in range(first, first + length))
    return _group_edges(partition, steps, is_end)


def _count(value: Any, subject: str, least: int) -> int:
    if (count := whole_number(value)) is None or count < least:
        raise ValidationException(f"{subject} must be a whole number, {least} or more")
    return count


def _null_if_absent(value: Any) -> Any:
    return None if value is MISSING else value


def _group_edges(partition: Partition, steps: int, is_end: bool) -> Iterator[int]:
    if not steps:
        for start, end in _peer_groups(partition):
            yield from repeat(end if is_end else start, end - start)
        return
    edges = array("q", chain([0], (end for _, end in _peer_groups(partition))))
    for n in range(len(edges) - 1):
        edge = edges[max(0, min(n + steps + is_end, len(edges) - 1))]
        yield from repeat(edge, edges[n + 1] - edges[n])


def _range_edges(partition: Partition, offset: Any, sign: int, is_end: bool) -> Iterator[int]:
    """Lays the rows on a rising number line, with NULL at an infinity, and walks along it."""
    if len(order := partition.order()) != 1:
        raise ValidationException("A RANGE frame with an offset needs exactly one ORDER BY term")
    ((column, descending),), length = order, partition.length
    direction = -1 if descending else 1
    is_number, interval = type(offset) in NUMBERS, times.read_interval
    if is_number:
        is_positive = offset >= 0
    else:
        is_positive = bool((span := interval(offset)) and min(span.months, span.microseconds) >= 0)
    if not is_positive:
        raise ValidationException("The offset of a RANGE frame is a positive number or interval")
    first_known = next((n for n, v in enumerate(_values(column, length)) if not is_unknown(v)), 0)

    def place(row: int, step: int) -> Decimal:
        """Of the row's own value if `step` is 0, else of that value moved by the offset."""
        if is_unknown(value := column[row]):
            return -_INFINITY if row < first_known else _INFINITY
        if is_number and type(value) in NUMBERS:
            moved = EXACT.fma(offset, step, value)
        elif (moment := times.read_moment(value)) and (by := interval(offset)):
            moment = times.add_interval(moment, by.times(step)) if step else moment
            moved = Decimal(times.epoch_seconds(moment))
        else:
            raise ValidationException(
                f"A RANGE frame needs numbers or times, but met {noun(type(value))}"
            )
        return moved.copy_negate() if descending else moved

    own_place = lru_cache(maxsize=16)(partial(place, step=0))
    is_before = Decimal.__le__ if is_end else Decimal.__lt__
    edge = 0
    for row in range(length):
        if row and own_place(row - 1) > own_place(row):
            hint = "ORDER BY CAST(x AS TIMESTAMP)."
            raise ValidationException("These times do not sort as their text does").with_hint(hint)
        target = place(row, sign * direction)
        while edge < length and is_before(own_place(edge), target):
            edge += 1
        # A month after 30 January at noon is later than a month after 31 January at dawn.
        while edge and not is_before(own_place(edge - 1), target):
            edge -= 1
        yield edge


class _DistinctValues(Sliding):
    """Passes on a value when its first copy comes, and takes it back when its last copy goes."""

    def __init__(self, inner: Any, is_timed: bool) -> None:
        self.inner: Sliding = inner
        self.is_timed = is_timed
        self.copies: Counter[Hashable] = Counter()

    def add(self, *columns: Inputs) -> None:
        self.inner.add(*self._changed(columns, 1))

    def remove(self, *columns: Inputs) -> None:
        self.inner.remove(*self._changed(columns, -1))

    def _changed(self, columns: Sequence[Inputs], step: int) -> list[Inputs]:
        changed = []
        for key in distinct_keys(columns, self.is_timed):
            before = self.copies[key]
            self.copies[key] = before + step
            changed.append(not before or not before + step)
        return [list(compress(column, changed)) for column in columns]

    def cost(self) -> int:
        return self.inner.cost()

    def result(self) -> Any:
        return self.inner.result()


def _aggregate(aggregate: AggregateFunction, partition: Partition) -> Iterator[Any]:
    """Adds the rows that enter the frame and removes those that leave it."""
    distinct, included = partition.distinct, partition.included
    only_grows = partition.frame.start.kind == "UNBOUNDED PRECEDING"
    make = aggregate.start if only_grows and not aggregate.keeps_values else aggregate.slide
    can_remove = only_grows or not distinct or aggregate.slide().removes_any_row

    def start() -> Any:
        return _DistinctValues(make(), partition.is_timed) if distinct else make()

    def feed(take: Callable[..., None], first: int, last: int) -> None:
        for part in _chunks(first, last):
            if included is None:
                take(*[column[part] for column in partition.columns])
            else:
                take(
                    *[list(compress(column[part], included[part])) for column in partition.columns]
                )

    state, low, high, work = start(), 0, 0, 0
    result = MISSING
    for first, last in _frames(partition):
        last = max(first, last)
        if result is MISSING or first != low or last != high:
            if first < low or last < high or first > high or (first > low and not can_remove):
                work += max(0, min(high, last) - first)
                state, low, high = start(), first, first
            if first > low:
                feed(state.remove, low, first)
            feed(state.add, high, last)
            low, high = first, last
            if aggregate.keeps_values and result is not MISSING:
                work += state.cost()
            if work > MAX_WINDOW_WORK:
                raise ValidationException(
                    f"{aggregate.names[0]} goes through over {MAX_WINDOW_WORK:,} values "
                    "in the frames of one partition"
                ).with_hint("Use a narrower frame, or PARTITION BY.")
            result = state.result()
        yield result


def _by_peers(rank: Callable[[int, int, int, int], Any], partition: Partition) -> Iterator[Any]:
    """`rank` gets the number of a group of peers, its start, its end and the partition's length."""
    for n, (start, end) in enumerate(_peer_groups(partition) if partition.length else ()):
        yield from repeat(rank(n, start, end, partition.length), end - start)


def _ntile(partition: Partition) -> Iterator[Any]:
    for row, wanted in enumerate(_values(partition.columns[0], partition.length)):
        if is_unknown(wanted):
            yield None
            continue
        size, larger = divmod(partition.length, _count(wanted, "The argument of ntile", 1))
        in_larger = row < larger * (size + 1)
        yield 1 + (row // (size + 1) if in_larger else (row - larger) // size)


def _counted_rows(partition: Partition) -> Sequence[int]:
    """The positions of the rows that count: under IGNORE NULLS, only those with a value."""
    if not partition.ignore_nulls:
        return range(partition.length)
    values = _values(partition.columns[0], partition.length)
    return array("q", (row for row, value in enumerate(values) if not is_unknown(value)))


def _neighbour(sign: int, partition: Partition) -> Iterator[Any]:
    column, length, rows = partition.columns[0], partition.length, _counted_rows(partition)
    given = [_values(other, length) for other in partition.columns[1:]]
    fallbacks: list[Any] = [repeat(1), repeat(None)]
    offsets, defaults = given + fallbacks[len(given) :]
    for row, offset, default in zip(range(length), offsets, defaults, strict=False):
        if is_unknown(offset):
            yield None
            continue
        if (distance := whole_number(offset)) is None:
            raise ValidationException("The offset of lag or lead must be a whole number")
        steps = sign * distance
        if not steps:
            yield _null_if_absent(column[row])
            continue
        if partition.ignore_nulls:
            row = bisect_left(rows, row) if steps < 0 else bisect_right(rows, row) - 1
        yield _null_if_absent(
            column[rows[row + steps]] if 0 <= row + steps < len(rows) else default
        )


def _in_frame(partition: Partition, indexes: Iterable[int | None]) -> Iterator[Any]:
    """For each row, the value at an index into its frame."""
    column, rows = partition.columns[0], _counted_rows(partition)
    for (first, last), index in zip(_frames(partition), indexes, strict=False):
        if partition.ignore_nulls:
            first, last = bisect_left(rows, first), bisect_left(rows, last)
        if index is None or not first <= (at := index + (last if index < 0 else first)) < last:
            yield None
        else:
            yield _null_if_absent(column[rows[at]])


def _nth_value(partition: Partition) -> Iterator[Any]:
    places = _values(partition.columns[1], partition.length)
    subject = "The position in nth_value"
    return _in_frame(
        partition, (None if is_unknown(n) else _count(n, subject, 1) - 1 for n in places)
    )


WINDOW_FUNCTIONS = by_name([
    WindowFunction("row_number() -> int", "The row's place in its partition, from 1.",
        lambda partition: iter(range(1, partition.length + 1))),
    WindowFunction("rank() -> int", "The place of the row's first peer, so ties leave gaps.",
        partial(_by_peers, lambda n, start, end, length: start + 1)),
    WindowFunction("dense_rank() -> int", "The rank without gaps.",
        partial(_by_peers, lambda n, start, end, length: n + 1)),
    WindowFunction("percent_rank() -> number", "The share of the other rows that sort earlier.",
        partial(_by_peers, lambda n, start, end, length:
            ROUNDED.divide(start, max(length - 1, 1)))),
    WindowFunction("cume_dist() -> number", "The share of the rows that sort no later.",
        partial(_by_peers, lambda n, start, end, length: ROUNDED.divide(end, length))),
    WindowFunction("ntile(buckets: int) -> int", "The row's bucket, of nearly equal ones.", _ntile),
    WindowFunction("lag(x, rows?: int, default?)", "`x` of an earlier row, by default the last.",
        partial(_neighbour, -1)),
    WindowFunction("lead(x, rows?: int, default?)", "`x` of a later row, by default the next.",
        partial(_neighbour, 1)),
    WindowFunction("first_value(x)", "`x` of the frame's first row.",
        lambda partition: _in_frame(partition, repeat(0))),
    WindowFunction("last_value(x)", "`x` of the frame's last row.",
        lambda partition: _in_frame(partition, repeat(-1))),
    WindowFunction("nth_value(x, n: int)", "`x` of the frame's row `n`, from 1.", _nth_value),
])  # fmt: skip
