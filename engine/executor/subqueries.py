"""Subqueries inside expressions."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from itertools import chain, compress, islice
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.executor.operators import Operator
from partiql.engine.executor.run import Run
from partiql.engine.executor.spill import BATCH, Reservation, Spool, Tally, size_of
from partiql.engine.expressions.bound import Applied, Opaque
from partiql.engine.expressions.evaluate import Row
from partiql.engine.expressions.membership import Members
from partiql.engine.expressions.operators import MAX_VALUES, is_unknown, make_list, make_map
from partiql.engine.values.order import OWN_KEYS, hash_key, hash_keys
from partiql.engine.values.plain import MISSING
from partiql.engine.values.times import Time
from partiql.grammar.nodes import Expr

_UNKNOWN = object()


class Subquery(Applied, frozen=True):
    """A query as a value. It runs when a row needs it, once for each set of outer values.

    The operands are the outer values that it refers to, such as `o.id`. Before each run, those of
    the query just outside go into `slots`. The others were put in theirs by a query further out.
    """

    use: str
    """How its rows become a value: one of the keys of `_USES`."""
    number: int
    slots: tuple[int, ...]
    columns: Opaque
    """The expressions of the subquery's SELECT list."""
    is_random: bool = False
    """Whether it may give another answer for the same outer values, as one with `uuid()` does."""

    def shown(self) -> str:
        return f"{'EXISTS ' * (self.use == 'exists')}(subquery {self.number})"

    def results(self) -> Sequence[Expr]:
        return self.columns.value  # type: ignore[no-any-return]

    @property
    def is_volatile(self) -> bool:
        return self.is_random and bool(self.operands)

    def function(self) -> Callable[..., Any]:
        take, place, slots = _USES[self.use], (Subquery, self.number), self.slots
        is_volatile = self.is_volatile

        def answer(run: Any, *outer: Any) -> Any:
            answers = run.derived.get(place) or run.derived.setdefault(place, _Answers(run))
            key = tuple([value if type(value) in OWN_KEYS else _exactly(value) for value in outer])
            if is_volatile or (result := answers.known.get(key, _UNKNOWN)) is _UNKNOWN:
                for slot, value in zip(slots, outer, strict=False):
                    run[slot] = value
                answers.keep(key, result := take(self, run.subplans[self.number], run))
            return result

        return answer


def _exactly(value: Any) -> Hashable:
    """A cache key that, unlike `hash_key`, tells NULL from an absent value, as a subquery can."""
    return value if type(value) is Time else (type(value), hash_key(value))  # type: ignore[return-value]


class _Answers:
    """A subquery's answers so far. All but the last are dropped when memory runs short."""

    def __init__(self, run: Run) -> None:
        self.known: dict[Hashable, Any] = {}
        self._reservation = Reservation(run.budget)
        self._share = run.budget.limit // 16
        self._unreserved = 0

    def keep(self, key: Hashable, value: Any) -> None:
        held = value.keys if type(value) is Members else value
        self._unreserved += 200 + size_of(held)
        if self._unreserved > min(self._share, 2**16):
            self._reservation.grow(self._unreserved)
            self._unreserved = 0
            if self._reservation.size > self._share:
                self.known.clear()
                self._reservation.release()
        self.known[key] = value


def _rows(plan: Operator, run: Run, most: int) -> list[Row]:
    return list(islice(chain.from_iterable(plan.rows(run, most if most < BATCH else None)), most))


def _scalar(subquery: Subquery, plan: Operator, run: Run) -> Any:
    (value,), *others = _rows(plan, run, 2) or [(None,)]
    if others:
        raise ValidationException("A subquery that stands for one value gave several rows").at(
            subquery.span, "For a list of them, write SELECT VALUE. For any one, add LIMIT 1."
        )
    return None if value is MISSING else value


def _choices(subquery: Subquery, plan: Operator, run: Run) -> Members:
    """The right side of IN, which ignores NULL, or of ALL. A row of several columns is a list."""
    seen, keeps_null = Tally(run.budget), subquery.use == "all choices"
    values: Spool[Any] = Spool(run.budget)
    for batch in filter(None, plan.rows(run)):
        if len(batch[0]) > 1:
            some = [list(row) for row in batch if not any(map(is_unknown, row))]
        else:
            some = [v for (v,) in batch if keeps_null or (v is not None and v is not MISSING)]
        values.extend(list(compress(some, seen.add_new(hash_keys([some], len(some))))))

    def make_set(keys: Iterable[Hashable]) -> Container[Hashable]:
        tally, rest = Tally(run.budget), iter(keys)
        while some := list(islice(rest, BATCH)):
            tally.add_new(some)
        return tally if tally.is_spilled else tally.in_memory

    return Members(values, seen if seen.is_spilled else seen.in_memory, make_set)


def _pivoted(subquery: Subquery, plan: Operator, run: Run) -> Any:
    """As in the PartiQL standard, a pair whose name is no string is left out."""
    rows = _rows(plan, run, MAX_VALUES + 1)
    pairs = [(name, v) for name, v in rows if type(name) in (str, Time) and v is not MISSING]
    return make_map([name for name, _ in pairs], [value for _, value in pairs])


_USES: dict[str, Callable[[Subquery, Operator, Run], Any]] = {
    "exists": lambda _, plan, run: any(plan.rows(run, 1)),
    "scalar": _scalar,
    "choices": _choices,
    "all choices": _choices,
    "list": lambda _, plan, run: make_list(v for (v,) in _rows(plan, run, MAX_VALUES + 1)),
    "pivot": _pivoted,
}
