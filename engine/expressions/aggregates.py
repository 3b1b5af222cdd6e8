"""The aggregates, for GROUP BY, for windows and for the COLL_ functions."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal, DecimalException, localcontext
from functools import partial, reduce
from math import ceil
from operator import mul
from typing import Any

from sortedcontainers import SortedKeyList

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.operators import (
    as_text,
    bounded,
    check_value_count,
    join,
    number,
    whole,
)
from partiql.engine.expressions.signatures import Declaration, by_name
from partiql.engine.values.model import FALSE, NULL, TRUE, Value, members_of, type_of
from partiql.engine.values.numbers import EXACT, OVERFLOW, ROUNDED
from partiql.engine.values.order import Column, identity, sort_key, sort_keys


class Accumulator(ABC):
    """The state of one aggregate in one group."""

    __slots__ = ()

    @abstractmethod
    def add(self, *columns: Column) -> None:
        """Take in many rows, given as one column for each argument."""

    @abstractmethod
    def result(self) -> Value: ...


class Sliding(Accumulator):
    """An accumulator that can follow a window's frame."""

    __slots__ = ()
    removes_any_row = True
    """If not, rows must leave in the order in which they came."""

    @abstractmethod
    def remove(self, *columns: Column) -> None: ...

    def cost(self) -> int:
        """How many values `result` has to go through."""
        return 0


class Aggregate(Declaration):
    """`slide` makes the accumulator for a moving frame, where that of `start` will not do."""

    def __init__(
        self,
        signature: str,
        help: str,
        start: Callable[[], Accumulator],
        aliases: str = "",
        slide: Callable[[], Sliding] | None = None,
        keeps_values: bool = False,
        of_sorted: Callable[..., Value] | None = None,
    ) -> None:
        super().__init__(signature, help, aliases)
        self.start = start
        self.slide: Callable[[], Sliding] = slide or start  # type: ignore[assignment]
        self.keeps_values = keeps_values
        """Whether the state grows with the number of rows."""
        self.of_sorted = of_sorted
        """For a quantile: its result, from the values in ascending order."""

    def start_sorted(self, store: Any) -> Accumulator:
        """For rows that come sorted. A quantile keeps them in `store`, a list or one on file."""
        return _Collected(_known, self.of_sorted, store) if self.of_sorted else self.start()


def _known(column: Column) -> list[Value]:
    return [value for value in column if value and "NULL" not in value]


def _known_rows(columns: Sequence[Column]) -> Sequence[Sequence[Value]]:
    """The columns without the rows in which any value is NULL or absent."""
    if len(columns) == 1:
        return [_known(columns[0])]
    rows: list[Any] = [r for r in zip(*columns, strict=True) if None not in r and NULL not in r]
    return list(zip(*rows, strict=True)) or [()] * len(columns)


def _contents(name: str, column: Column, tag: str) -> list[Any]:
    """What the values hold, without NULL and absent ones. Any other type is refused."""
    values: Any = column
    try:
        return [value[tag] for value in values]
    except (KeyError, TypeError):
        values = _known(column)
    if wrong := next((value for value in values if tag not in value), None):
        kind = {"N": "number", "BOOL": "boolean"}[tag]
        raise ValidationException(
            f"{name.upper()} needs {kind}s, but met a value of type {type_of(wrong)}"
        ).at(None, f"Convert with CAST, or keep to x IS {kind.upper()}.")
    return [value[tag] for value in values]


class _Count(Sliding):
    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0

    def add(self, *columns: Column) -> None:
        self.count += len(_known(columns[0]))

    def remove(self, *columns: Column) -> None:
        self.count -= len(_known(columns[0]))

    def result(self) -> Value:
        return whole(self.count)


class _Totals(Sliding):
    """A count and some sums. They are exact, so subtracting a row undoes adding it."""

    __slots__ = ("count", "finish", "measure", "sums")

    def __init__(self, measure: Callable[..., Sequence[Any]], finish: Callable[..., Value]) -> None:
        self.measure = measure
        self.finish = finish
        self.count = 0
        self.sums: Sequence[Decimal] = ()

    def add(self, *columns: Column) -> None:
        self._change(columns, 1, EXACT.add)

    def remove(self, *columns: Column) -> None:
        self._change(columns, -1, EXACT.subtract)

    def _change(self, columns: Sequence[Column], sign: int, combine: Callable[..., Any]) -> None:
        try:
            count, *sums = self.measure(*columns)
            self.sums = list(map(combine, self.sums, sums)) if self.count else sums
        except DecimalException:
            raise ValidationException(OVERFLOW) from None
        self.count += sign * count

    def result(self) -> Value:
        try:
            return self.finish(self.count, *self.sums) if self.count else NULL
        except DecimalException:
            raise ValidationException(OVERFLOW) from None


def _sum(name: str, column: Column) -> tuple[int, Decimal | int]:
    texts = _contents(name, column, "N")
    try:
        return len(texts), sum(map(int, texts))  # whole numbers add faster
    except ValueError:
        with localcontext(EXACT):
            return len(texts), sum(map(Decimal, texts))


def _truths(name: str, column: Column) -> tuple[int, int]:
    flags = _contents(name, column, "BOOL")
    return len(flags), sum(flags)


def _moments(name: str, *columns: Column) -> list[Decimal | int]:
    """The count and the sums of y, x, yy, xx and xy. A single column is both y and x."""
    numbers = [list(map(Decimal, _contents(name, c, "N"))) for c in _known_rows(columns)]
    ys, xs = numbers[0], numbers[-1]
    with localcontext(EXACT):
        products = [sum(map(mul, *pair)) for pair in ((ys, ys), (xs, xs), (xs, ys))]
        return [len(ys), sum(ys), sum(xs), *products]


def _totals(
    signature: str,
    help: str,
    measure: Callable[..., Sequence[Any]],
    finish: Callable[..., Value],
    aliases: str = "",
) -> Aggregate:
    name = signature.partition("(")[0]
    return Aggregate(signature, help, partial(_Totals, partial(measure, name), finish), aliases)


def _statistic(
    signature: str,
    help: str,
    ratio: Callable[..., tuple[Decimal, Decimal | int]],
    aliases: str = "",
    root: bool = False,
) -> Aggregate:
    """`ratio` gets the count, then the sums of squared deviations yy, xx and xy times the count."""

    def finish(n: int, y: Decimal, x: Decimal, yy: Decimal, xx: Decimal, xy: Decimal) -> Value:
        with localcontext(EXACT):
            above, below = ratio(n, n * yy - y * y, n * xx - x * x, n * xy - x * y)
        if not below:
            return NULL
        quotient = ROUNDED.divide(above, below)
        return number(ROUNDED.sqrt if root else ROUNDED.plus, quotient)

    return _totals(signature, help, _moments, finish, aliases)


class _Extreme(Accumulator):
    """The first column's value in the first row whose last column is the least, or the greatest."""

    __slots__ = ("choose", "rank", "value")

    def __init__(self, choose: Callable[..., Any]) -> None:
        self.choose = choose
        self.value = NULL
        self.rank: Any = None

    def add(self, *columns: Column) -> None:
        known = _known_rows(columns)
        if keys := sort_keys(known[-1]):
            best = keys.index(self.choose(keys))
            rank = sort_key(known[-1][best])
            if self.rank is None or self.choose(self.rank, rank) is not self.rank:
                self.value, self.rank = known[0][best], rank

    def result(self) -> Value:
        return self.value


class _SlidingExtreme(Sliding):
    """Keeps the rows that no later row beats, so the oldest of them is the best."""

    removes_any_row = False

    def __init__(self, choose: Callable[..., Any]) -> None:
        self.choose = choose
        self.candidates: deque[tuple[Any, Value]] = deque()

    def add(self, *columns: Column) -> None:
        known, candidates = _known_rows(columns), self.candidates
        for value, rank in zip(known[0], map(sort_key, known[-1]), strict=True):
            while candidates and self.choose(last := candidates[-1][0], rank) is not last:
                candidates.pop()
            candidates.append((rank, value))

    def remove(self, *columns: Column) -> None:
        for rank in map(sort_key, _known_rows(columns)[-1]):
            if rank == self.candidates[0][0]:
                self.candidates.popleft()

    def result(self) -> Value:
        return self.candidates[0][1] if self.candidates else NULL


def _extreme(signature: str, help: str, choose: Callable[..., Any], aliases: str = "") -> Aggregate:
    start, slide = partial(_Extreme, choose), partial(_SlidingExtreme, choose)
    return Aggregate(signature, help, start, aliases, slide)


def _with_nulls(column: Column) -> list[Value]:
    return [value or NULL for value in column]


class _Collected(Sliding):
    """Keeps the values in order. A second argument is a setting, which the first row gives."""

    __slots__ = ("finish", "select", "setting", "values")
    removes_any_row = False

    def __init__(
        self,
        select: Callable[[Column], list[Any]],
        finish: Callable[..., Value],
        values: Any = None,
    ) -> None:
        self.select = select
        self.finish = finish
        self.values: Any = deque() if values is None else values
        self.setting: list[Value] = []

    def add(self, *columns: Column) -> None:
        self._take_setting(columns)
        self.values.extend(self.select(columns[0]))

    def _take_setting(self, columns: Sequence[Column]) -> None:
        if len(columns) > 1 and columns[1]:
            self.setting = self.setting or [columns[1][0] or NULL]

    def remove(self, *columns: Column) -> None:
        for _ in self.select(columns[0]):
            self.values.popleft()

    def cost(self) -> int:
        return len(self.values)

    def result(self) -> Value:
        if not self.values or NULL in self.setting:
            return NULL
        return self.finish(self.values, *self.setting)


class _Listed(_Collected):
    """For a result that holds every value, and so is refused as soon as there are too many."""

    __slots__ = ()

    def add(self, *columns: Column) -> None:
        super().add(*columns)
        check_value_count(len(self.values))


class _End(_Collected):
    """The first or the last value. Only a moving frame needs to keep the others."""

    __slots__ = ("index", "slides")

    def __init__(self, select: Callable[[Column], list[Value]], index: int, slides: bool) -> None:
        super().__init__(select, lambda values: values[index])
        self.index = index
        self.slides = slides

    def add(self, *columns: Column) -> None:
        super().add(*columns)
        if not self.slides and self.values:
            self.values = [self.values[self.index]]

    def cost(self) -> int:
        return 0


def _end(
    signature: str, help: str, select: Callable[..., Any], index: int, aliases: str = ""
) -> Aggregate:
    make = partial(_End, select, index)
    return Aggregate(signature, help, partial(make, False), aliases, partial(make, True))


class _Ranked(_Collected):
    """Keeps the values sorted, for the quantiles of a moving frame."""

    __slots__ = ()
    removes_any_row = True

    def __init__(self, finish: Callable[..., Value]) -> None:
        super().__init__(_known, finish, SortedKeyList(key=sort_key))

    def add(self, *columns: Column) -> None:
        self._take_setting(columns)
        self.values.update(_known(columns[0]))

    def remove(self, *columns: Column) -> None:
        for value in _known(columns[0]):
            self.values.remove(value)

    def cost(self) -> int:
        return 0


def _quantiles(
    signature: str, help: str, pick: Callable[[Sequence[Value], Decimal], Value], aliases: str = ""
) -> Aggregate:
    def of_sorted(ordered: Sequence[Value], share: Value | None = None) -> Value:
        if share and (shares := members_of(share)) is not None:
            return {"L": [of_sorted(ordered, each) for each in shares]}
        if not 0 <= (fraction := Decimal(share.get("N", -1) if share else "0.5")) <= 1:
            raise ValidationException("A quantile is a number from 0 to 1, such as 0.95")
        return pick(ordered, fraction)

    def of_unsorted(values: Sequence[Value], *share: Value) -> Value:
        return of_sorted(sorted_values(list(values)), *share)

    start, slide = partial(_Collected, _known, of_unsorted), partial(_Ranked, of_sorted)
    return Aggregate(signature, help, start, aliases, slide, True, of_sorted)


def sorted_values(values: Sequence[Value]) -> list[Value]:
    return [values[n] for n in sorted(range(len(values)), key=sort_keys(values).__getitem__)]


def _discrete(ordered: Sequence[Value], fraction: Decimal) -> Value:
    return ordered[max(ceil(EXACT.multiply(fraction, len(ordered))) - 1, 0)]


def _continuous(ordered: Sequence[Value], fraction: Decimal) -> Value:
    # Values sort by type first, so they are all numbers if those at both ends are.
    _contents("quantile_cont", [ordered[0], ordered[-1]], "N")
    place, weight = EXACT.divmod(EXACT.multiply(fraction, len(ordered) - 1), 1)
    low, high = (Decimal(ordered[int(place) + step]["N"]) for step in (0, bool(weight)))
    return number(EXACT.fma, EXACT.subtract(high, low), weight, low)


def _middle(ordered: Sequence[Value], fraction: Decimal) -> Value:
    has_numbers = "N" in ordered[0] and "N" in ordered[-1]
    return (_continuous if has_numbers else _discrete)(ordered, fraction)


class _Tally(Sliding):
    """How often each value occurs."""

    __slots__ = ("counts", "finish", "values")

    def __init__(self, finish: Callable[[list[tuple[Value, int]]], Value]) -> None:
        self.finish = finish
        self.counts: Counter[Hashable] = Counter()
        self.values: dict[Hashable, Value] = {}

    def add(self, *columns: Column) -> None:
        known = _known(columns[0])
        keys = list(map(identity, known))
        self.counts.update(keys)
        self.values.update(zip(keys, known, strict=True))

    def remove(self, *columns: Column) -> None:
        for key in map(identity, _known(columns[0])):
            self.counts[key] -= 1
            if not self.counts[key]:
                del self.counts[key], self.values[key]

    def cost(self) -> int:
        return len(self.counts)

    def result(self) -> Value:
        return self.finish([(self.values[key], count) for key, count in self.counts.items()])


def _mode(tally: list[tuple[Value, int]]) -> Value:
    return max(tally, key=lambda pair: pair[1])[0] if tally else NULL


def _histogram(tally: list[tuple[Value, int]]) -> Value:
    counts: Counter[str] = Counter()
    for value, count in sorted(tally, key=lambda pair: sort_key(pair[0])):
        counts[as_text(value)] += count
    return bounded({"M": {name: whole(n) for name, n in counts.items()}}) if counts else NULL


def _join(values: Sequence[Value], separator: Value | None = None) -> Value:
    return join(values, as_text(separator) if separator else ",")


def _product(values: Sequence[Value]) -> Value:
    factors = map(Decimal, _contents("product", values, "N"))
    return number(lambda: reduce(ROUNDED.multiply, factors))


def _keeping(
    signature: str, help: str, start: Callable[[], Sliding], aliases: str = ""
) -> Aggregate:
    return Aggregate(signature, help, start, aliases, keeps_values=True)


AGGREGATES = by_name([
    Aggregate("count(x) -> int", "How many values there are; `count(*)` counts rows.", _Count),
    _totals("sum(x: number) -> number", "The exact sum.", _sum,
        lambda n, total: number(EXACT.plus, total)),
    _totals("avg(x: number) -> number", "The mean.", _sum,
        lambda n, total: number(ROUNDED.divide, total, n), "mean"),
    _keeping("product(x: number) -> number", "The product.", partial(_Collected, _known, _product)),
    _extreme("min(x)", "The least value.", min),
    _extreme("max(x)", "The greatest value.", max),
    _extreme("min_by(x, by)", "`x` of the row with the least `by`.", min, "arg_min argmin"),
    _extreme("max_by(x, by)", "`x` of the row with the greatest `by`.", max, "arg_max argmax"),
    _end("any_value(x)", "The first value that is not NULL.", _known, 0),
    _end("first(x)", "The first value, even if it is NULL.", _with_nulls, 0, "arbitrary"),
    _end("last(x)", "The last value, even if it is NULL.", _with_nulls, -1),
    _totals("count_if(x: boolean) -> int", "How many are true.", _truths,
        lambda n, true: whole(true), "countif"),
    _totals("bool_and(x: boolean) -> boolean", "Whether all are true.", _truths,
        lambda n, true: TRUE if true == n else FALSE, "every"),
    _totals("bool_or(x: boolean) -> boolean", "Whether any is true.", _truths,
        lambda n, true: TRUE if true else FALSE),
    _keeping("array_agg(x) -> list", "The values as a list, with NULL for absent ones.",
        partial(_Listed, _with_nulls, lambda values: bounded({"L": list(values)})), "list"),
    _keeping("string_agg(x, separator?: text) -> text", "Joined, by default with commas.",
        partial(_Collected, _known, _join), "group_concat listagg"),
    _quantiles("median(x)", "The middle value, or the mean of the two middle numbers.", _middle),
    _quantiles("quantile_cont(x: number, share)",
        "The interpolated quantile at a share from 0 to 1, or at each of a list.", _continuous,
        "percentile_cont"),
    _quantiles("quantile_disc(x, share)", "Likewise, but always one of the values.", _discrete,
        "percentile_disc quantile approx_quantile"),
    _keeping("mode(x)", "The most frequent value.", partial(_Tally, _mode)),
    _keeping("histogram(x) -> map", "How often each value occurs.", partial(_Tally, _histogram)),
    _keeping("approx_count_distinct(x) -> int", "The same as `count(DISTINCT x)`.",
        partial(_Tally, lambda tally: whole(len(tally)))),
    _statistic("var_samp(x: number) -> number", "The variance of a sample.",
        lambda n, yy, xx, xy: (yy, n * (n - 1)), "variance"),
    _statistic("var_pop(x: number) -> number", "The variance of a population.",
        lambda n, yy, xx, xy: (yy, n * n)),
    _statistic("stddev_samp(x: number) -> number", "The standard deviation of a sample.",
        lambda n, yy, xx, xy: (yy, n * (n - 1)), "stddev", root=True),
    _statistic("stddev_pop(x: number) -> number", "The standard deviation of a population.",
        lambda n, yy, xx, xy: (yy, n * n), root=True),
    _statistic("covar_samp(y: number, x: number) -> number", "The covariance of a sample.",
        lambda n, yy, xx, xy: (xy, n * (n - 1))),
    _statistic("covar_pop(y: number, x: number) -> number", "The covariance of a population.",
        lambda n, yy, xx, xy: (xy, n * n)),
    _statistic("corr(y: number, x: number) -> number", "The correlation coefficient.",
        lambda n, yy, xx, xy: (xy, ROUNDED.sqrt(ROUNDED.multiply(xx, yy)))),
    _statistic("regr_slope(y: number, x: number) -> number", "The slope of the best-fitting line.",
        lambda n, yy, xx, xy: (xy, xx)),
])  # fmt: skip
