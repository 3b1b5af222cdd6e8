"""The aggregates, for GROUP BY, for windows and for the COLL_ functions."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal, localcontext
from functools import partial, reduce
from itertools import chain
from math import ceil
from operator import mul
from typing import Any

from sortedcontainers import SortedKeyList

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.operators import (
    as_stored,
    as_text,
    bounded,
    calculate,
    check_value_count,
    join,
    members_of,
)
from partiql.engine.expressions.signatures import Declaration, by_name
from partiql.engine.values.numbers import EXACT, ROUNDED, Number
from partiql.engine.values.order import (
    are_own_sort_keys,
    hash_key,
    sort_key,
    sort_keys,
    sorted_values,
)
from partiql.engine.values.plain import MISSING, NUMBERS, UNKNOWNS, noun
from partiql.engine.values.times import Interval

Inputs = Sequence[Any]
"""One argument's value in each of some rows."""

_WHOLE = frozenset([int, bool])
_FEW = 16


class Accumulator(ABC):
    """The state of one aggregate in one group."""

    __slots__ = ()

    @abstractmethod
    def add(self, *columns: Inputs) -> None:
        """Take in many rows, given as one column for each argument."""

    @abstractmethod
    def result(self) -> Any: ...

    def held(self) -> Any:
        """The values that it keeps, which count towards the memory budget."""
        return None


class Sliding(Accumulator):
    """An accumulator that can follow a window's frame."""

    __slots__ = ()
    removes_any_row = True
    """If not, rows must leave in the order in which they came."""

    @abstractmethod
    def remove(self, *columns: Inputs) -> None: ...

    def cost(self) -> int:
        """How many values `result` has to go through, which counts towards MAX_WINDOW_WORK."""
        return 0


def _at_once(
    takes: Callable[[set[type]], bool],
    compute: Callable[[Inputs], Any],
    groups: list[Inputs],
) -> list[Any] | None:
    kinds = set(map(type, chain.from_iterable(groups)))
    if not takes(kinds - UNKNOWNS):
        return None
    with localcontext(EXACT):
        if kinds.isdisjoint(UNKNOWNS):
            return list(map(compute, groups))
        empty = 0 if compute is len else None
        return [compute(known) if known else empty for known in map(_known, groups)]


_AT_ONCE: dict[str, Callable[[list[Inputs]], list[Any] | None]] = {
    "count": partial(_at_once, lambda kinds: True, len),
    "sum": partial(_at_once, NUMBERS.issuperset, sum),
    "avg": partial(_at_once, NUMBERS.issuperset, lambda own: ROUNDED.divide(sum(own), len(own))),
    "min": partial(_at_once, are_own_sort_keys, min),
    "max": partial(_at_once, are_own_sort_keys, max),
}
"""Shortcuts that take all the values of many groups, and give each group's result.

For small groups, making an accumulator costs more than the arithmetic does. A shortcut gives None
for anything unusual, such as text in a sum, and the accumulators then do the work.
"""


class AggregateFunction(Declaration):
    """`start` makes an accumulator. If that cannot remove rows, `slide` makes one for a window."""

    def __init__(
        self,
        signature: str,
        help: str,
        start: Callable[[], Accumulator],
        aliases: str = "",
        slide: Callable[[], Sliding] | None = None,
        keeps_values: bool = False,
        of_sorted: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(signature, help, aliases)
        self.start = start
        self.slide: Callable[[], Sliding] = slide or start  # type: ignore[assignment]
        self.keeps_values = keeps_values
        """Whether the state grows with the number of rows."""
        self.of_sorted = of_sorted
        """For a quantile: its result, from the values in ascending order."""
        self.at_once = _AT_ONCE.get(self.names[0])

    def start_sorted(self, store: Any) -> Accumulator:
        """For rows that come sorted. A quantile keeps them in `store`, a list or one on file."""
        return _Collected(_known, self.of_sorted, store) if self.of_sorted else self.start()


def _known(column: Inputs) -> list[Any]:
    return [value for value in column if value is not None and value is not MISSING]


def _known_rows(columns: Sequence[Inputs]) -> Sequence[Inputs]:
    """The columns without the rows in which any value is NULL or absent."""
    if len(columns) == 1:
        return [_known(columns[0])]
    rows = [row for row in zip(*columns, strict=True) if UNKNOWNS.isdisjoint(map(type, row))]
    return list(zip(*rows, strict=True)) or [()] * len(columns)


def _only(name: str, column: Inputs, kinds: frozenset[type]) -> list[Any]:
    """The values, without NULL and absent ones. Any type but `kinds` is refused."""
    values = _known(column)
    if not kinds.issuperset(map(type, values)):
        values = list(map(as_stored, values))
    if wrong := set(map(type, values)) - kinds:
        needed = "numbers" if int in kinds else "booleans"
        raise ValidationException(f"{name.upper()} needs {needed}, but met {noun(wrong.pop())}")
    return values


class _Count(Sliding):
    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0

    def add(self, *columns: Inputs) -> None:
        self.count += len(_known(columns[0]))

    def remove(self, *columns: Inputs) -> None:
        self.count -= len(_known(columns[0]))

    def result(self) -> Any:
        return self.count


class _Totals(Sliding):
    """A count and some sums. They are exact, so subtracting a row undoes adding it."""

    __slots__ = ("count", "finish", "measure", "sums")

    def __init__(self, measure: Callable[..., Inputs], finish: Callable[..., Any]) -> None:
        self.measure = measure
        self.finish = finish
        self.count = 0
        self.sums: Inputs = ()

    def add(self, *columns: Inputs) -> None:
        self._change(columns, 1, "+")

    def remove(self, *columns: Inputs) -> None:
        self._change(columns, -1, "-")

    def _change(self, columns: Sequence[Inputs], sign: int, symbol: str) -> None:
        count, *sums = self.measure(*columns)
        if count and self.count:
            sums = [_combined(symbol, *pair) for pair in zip(self.sums, sums, strict=True)]
        if count:
            self.count, self.sums = self.count + sign * count, sums

    def result(self) -> Any:
        return self.finish(self.count, *self.sums) if self.count else None


def _combined(symbol: str, total: Any, part: Any) -> Any:
    if type(total) is int and type(part) is int:
        return total + part if symbol == "+" else total - part
    if (type(total) is Interval) != (type(part) is Interval):
        raise ValidationException("Intervals cannot be added up together with numbers")
    return calculate(symbol, total, part)


def _sum(name: str, column: Inputs) -> tuple[int, Any]:
    """True counts as 1, and false as 0."""
    kinds = set(map(type, column))
    if kinds - UNKNOWNS == {Interval}:
        return len(known := _known(column)), reduce(Interval.plus, known)
    if not kinds <= NUMBERS:
        column = _only(name, column, NUMBERS | _WHOLE)
    if Decimal not in kinds and kinds - UNKNOWNS <= _WHOLE:
        return len(column), sum(column)
    if len(column) < _FEW:  # Changing the thread's context costs more than these additions.
        return len(column), reduce(EXACT.add, column, Decimal(0))
    with localcontext(EXACT):
        return len(column), sum(column)


def _truths(name: str, column: Inputs) -> tuple[int, int]:
    flags = _only(name, column, frozenset([bool]))
    return len(flags), sum(flags)


def _moments(name: str, *columns: Inputs) -> list[Number]:
    """The count and the sums of y, x, yy, xx and xy. A single column is both y and x."""
    numbers = [_only(name, column, NUMBERS) for column in _known_rows(columns)]
    ys, xs = numbers[0], numbers[-1]
    with localcontext(EXACT):
        products = [sum(map(mul, *pair)) for pair in ((ys, ys), (xs, xs), (xs, ys))]
        return [len(ys), sum(ys), sum(xs), *products]


def _totals(
    signature: str,
    help: str,
    measure: Callable[..., Inputs],
    finish: Callable[..., Any],
    aliases: str = "",
) -> AggregateFunction:
    name = signature.partition("(")[0]
    return AggregateFunction(
        signature, help, partial(_Totals, partial(measure, name), finish), aliases
    )


def _statistic(
    signature: str,
    help: str,
    ratio: Callable[..., tuple[Decimal, Decimal | int]],
    aliases: str = "",
    root: bool = False,
) -> AggregateFunction:
    """`ratio` gets the count, then the sums of squared deviations yy, xx and xy times the count."""

    def finish(n: int, y: Decimal, x: Decimal, yy: Decimal, xx: Decimal, xy: Decimal) -> Any:
        with localcontext(EXACT):
            above, below = ratio(n, n * yy - y * y, n * xx - x * x, n * xy - x * y)
        if not below:
            return None
        quotient = ROUNDED.divide(above, below)
        return ROUNDED.sqrt(quotient) if root else quotient

    return _totals(signature, help, _moments, finish, aliases)


class _Extreme(Accumulator):
    """For `min_by(x, by)`, the `x` of the first row with the least `by`. `min(x)` has one
    column."""

    __slots__ = ("best", "choose")

    def __init__(self, choose: Callable[..., Any]) -> None:
        self.choose = choose
        self.best: list[Any] = []
        """The value of each column in the best row so far."""

    def add(self, *columns: Inputs) -> None:
        if self.best:
            columns = tuple([[v, *column] for v, column in zip(self.best, columns, strict=True)])
        known = _known_rows(columns)
        if keys := sort_keys(known[-1]):
            place = keys.index(self.choose(keys))
            self.best = [column[place] for column in known]

    def result(self) -> Any:
        return self.best[0] if self.best else None

    def held(self) -> Any:
        return self.best


class _SlidingExtreme(Sliding):
    """Keeps the rows that no later row beats, so the oldest of them is the best."""

    removes_any_row = False

    def __init__(self, choose: Callable[..., Any]) -> None:
        self.choose = choose
        self.candidates: deque[tuple[Any, Any]] = deque()

    def add(self, *columns: Inputs) -> None:
        known, candidates = _known_rows(columns), self.candidates
        for value, rank in zip(known[0], map(sort_key, known[-1]), strict=True):
            while candidates and self.choose(last := candidates[-1][0], rank) is not last:
                candidates.pop()
            candidates.append((rank, value))

    def remove(self, *columns: Inputs) -> None:
        for rank in map(sort_key, _known_rows(columns)[-1]):
            if rank == self.candidates[0][0]:
                self.candidates.popleft()

    def result(self) -> Any:
        return self.candidates[0][1] if self.candidates else None


def _extreme(
    signature: str, help: str, choose: Callable[..., Any], aliases: str = ""
) -> AggregateFunction:
    start, slide = partial(_Extreme, choose), partial(_SlidingExtreme, choose)
    return AggregateFunction(signature, help, start, aliases, slide)


def _with_nulls(column: Inputs) -> list[Any]:
    return [None if value is MISSING else value for value in column]


class _Collected(Sliding):
    """Keeps the values in order. A second argument, such as a separator, comes from the
    first row."""

    __slots__ = ("finish", "select", "setting", "values")
    removes_any_row = False

    def __init__(
        self,
        select: Callable[[Inputs], list[Any]],
        finish: Callable[..., Any],
        values: Any = None,
    ) -> None:
        self.select = select
        self.finish = finish
        self.values: Any = deque() if values is None else values
        self.setting: list[Any] = []

    def add(self, *columns: Inputs) -> None:
        self._take_setting(columns)
        self.values.extend(self.select(columns[0]))

    def _take_setting(self, columns: Sequence[Inputs]) -> None:
        if len(columns) > 1 and columns[1]:
            self.setting = self.setting or _with_nulls(columns[1][:1])

    def remove(self, *columns: Inputs) -> None:
        for _ in self.select(columns[0]):
            self.values.popleft()

    def cost(self) -> int:
        return len(self.values)

    def held(self) -> Any:
        return self.values

    def result(self) -> Any:
        if not self.values or self.setting == [None]:
            return None
        return self.finish(self.values, *self.setting)


class _Listed(_Collected):
    """For a result that holds every value, and so is refused as soon as there are too many."""

    __slots__ = ()

    def add(self, *columns: Inputs) -> None:
        super().add(*columns)
        check_value_count(len(self.values))


class _End(_Collected):
    """The first or the last value. Only a moving frame needs to keep the others."""

    __slots__ = ("index", "slides")

    def __init__(self, select: Callable[[Inputs], list[Any]], index: int, slides: bool) -> None:
        super().__init__(select, lambda values: values[index])
        self.index = index
        self.slides = slides

    def add(self, *columns: Inputs) -> None:
        super().add(*columns)
        if not self.slides and self.values:
            self.values = [self.values[self.index]]

    def cost(self) -> int:
        return 0


def _end(
    signature: str, help: str, select: Callable[..., Any], index: int, aliases: str = ""
) -> AggregateFunction:
    make = partial(_End, select, index)
    return AggregateFunction(signature, help, partial(make, False), aliases, partial(make, True))


class _Ranked(_Collected):
    """Keeps the values sorted, for the quantiles of a moving frame."""

    __slots__ = ()
    removes_any_row = True

    def __init__(self, finish: Callable[..., Any]) -> None:
        super().__init__(_known, finish, SortedKeyList(key=sort_key))

    def add(self, *columns: Inputs) -> None:
        self._take_setting(columns)
        self.values.update(_known(columns[0]))

    def remove(self, *columns: Inputs) -> None:
        for value in _known(columns[0]):
            self.values.remove(value)

    def cost(self) -> int:
        return 0


def _quantiles(
    signature: str, help: str, pick: Callable[[Inputs, Decimal], Any], aliases: str = ""
) -> AggregateFunction:
    def of_sorted(ordered: Inputs, share: Any = Decimal("0.5")) -> Any:
        if (shares := members_of(share)) is not None:
            return [of_sorted(ordered, each) for each in shares]
        if type(share) not in NUMBERS or not 0 <= share <= 1:
            raise ValidationException("A quantile is a number from 0 to 1, such as 0.95")
        return pick(ordered, share)

    def of_unsorted(values: Inputs, *share: Any) -> Any:
        return of_sorted(sorted_values(list(values)), *share)

    start, slide = partial(_Collected, _known, of_unsorted), partial(_Ranked, of_sorted)
    return AggregateFunction(signature, help, start, aliases, slide, True, of_sorted)


def _discrete(ordered: Inputs, fraction: Decimal) -> Any:
    return ordered[max(ceil(EXACT.multiply(fraction, len(ordered))) - 1, 0)]


def _continuous(ordered: Inputs, fraction: Decimal) -> Any:
    # Values sort by type first, so they are all numbers if those at both ends are.
    if not _are_amounts(ordered):
        _only("quantile_cont", [ordered[0], ordered[-1]], NUMBERS)
    place, weight = EXACT.divmod(EXACT.multiply(fraction, len(ordered) - 1), 1)
    low, high = (ordered[int(place) + step] for step in (0, bool(weight)))
    return calculate("+", low, calculate("*", calculate("-", high, low), weight))


def _are_amounts(ordered: Inputs) -> bool:
    kinds = {type(ordered[0]), type(ordered[-1])}
    return kinds <= NUMBERS or kinds == {Interval}


def _middle(ordered: Inputs, fraction: Decimal) -> Any:
    return (_continuous if _are_amounts(ordered) else _discrete)(ordered, fraction)


class _Frequencies(Sliding):
    """How often each value occurs."""

    __slots__ = ("counts", "finish", "values")

    def __init__(self, finish: Callable[[list[tuple[Any, int]]], Any]) -> None:
        self.finish = finish
        self.counts: Counter[Hashable] = Counter()
        self.values: dict[Hashable, Any] = {}

    def add(self, *columns: Inputs) -> None:
        known = _known(columns[0])
        keys = list(map(hash_key, known))
        self.counts.update(keys)
        self.values.update(zip(keys, known, strict=True))

    def remove(self, *columns: Inputs) -> None:
        for key in map(hash_key, _known(columns[0])):
            self.counts[key] -= 1
            if not self.counts[key]:
                del self.counts[key], self.values[key]

    def cost(self) -> int:
        return len(self.counts)

    def held(self) -> Any:
        return self.values

    def result(self) -> Any:
        return self.finish([(self.values[key], count) for key, count in self.counts.items()])


def _mode(tally: list[tuple[Any, int]]) -> Any:
    return max(tally, key=lambda pair: pair[1])[0] if tally else None


def _histogram(tally: list[tuple[Any, int]]) -> Any:
    counts: Counter[str] = Counter()
    for value, count in sorted(tally, key=lambda pair: sort_key(pair[0])):
        counts[as_text(value)] += count
    return bounded(dict(counts)) if counts else None


def _join(values: Inputs, separator: Any = ",") -> str:
    return join(values, as_text(separator))


def _product(values: Inputs) -> Any:
    return reduce(ROUNDED.multiply, _only("product", values, NUMBERS))


def _keeping(
    signature: str, help: str, start: Callable[[], Sliding], aliases: str = ""
) -> AggregateFunction:
    return AggregateFunction(signature, help, start, aliases, keeps_values=True)


AGGREGATES = by_name([
    AggregateFunction("count(x) -> int", "How many values there are; `count(*)` counts rows.",
        _Count),
    _totals("sum(x: amount)", "The exact sum of numbers or intervals, or how many are true.", _sum,
        lambda n, total: total),
    _totals("avg(x: amount)", "Their mean.", _sum, lambda n, total: calculate("/", total, n),
        "mean"),
    _keeping("product(x: number) -> number", "The product.", partial(_Collected, _known, _product)),
    _extreme("min(x)", "The least value.", min),
    _extreme("max(x)", "The greatest value.", max),
    _extreme("min_by(x, by)", "`x` of the row with the least `by`.", min, "arg_min argmin"),
    _extreme("max_by(x, by)", "`x` of the row with the greatest `by`.", max, "arg_max argmax"),
    _end("any_value(x)", "The first value that is not NULL.", _known, 0),
    _end("first(x)", "The first value, even if it is NULL.", _with_nulls, 0, "arbitrary"),
    _end("last(x)", "The last value, even if it is NULL.", _with_nulls, -1),
    _totals("count_if(x: boolean) -> int", "How many are true.", _truths,
        lambda n, true: true, "countif"),
    _totals("bool_and(x: boolean) -> boolean", "Whether all are true.", _truths,
        lambda n, true: true == n, "every"),
    _totals("bool_or(x: boolean) -> boolean", "Whether any is true.", _truths,
        lambda n, true: true > 0),
    _keeping("array_agg(x) -> list", "The values as a list, with NULL for absent ones.",
        partial(_Listed, _with_nulls, lambda values: bounded(list(values))), "list"),
    _keeping("string_agg(x, separator?: text) -> text", "Joined, by default with commas.",
        partial(_Collected, _known, _join), "group_concat listagg"),
    _quantiles("median(x)", "The middle value, or the mean of the two middle numbers.", _middle),
    _quantiles("quantile_cont(x: amount, share)",
        "The interpolated quantile at a share from 0 to 1, or at each of a list.", _continuous,
        "percentile_cont"),
    _quantiles("quantile_disc(x, share)", "Likewise, but always one of the values.", _discrete,
        "percentile_disc quantile approx_quantile"),
    _keeping("mode(x)", "The most frequent value.", partial(_Frequencies, _mode)),
    _keeping("histogram(x) -> map", "How often each value occurs.",
        partial(_Frequencies, _histogram)),
    _keeping("approx_count_distinct(x) -> int", "The same as `count(DISTINCT x)`.",
        partial(_Frequencies, len)),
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
