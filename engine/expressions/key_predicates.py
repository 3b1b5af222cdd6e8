"""Finds what a condition says about a key, for every planner.

`key_condition` recognises one term, such as `sk > 5`. `split` brings a whole condition into
disjunctive normal form, so that each branch can become a key lookup or a key range. The planners
differ only in which terms they recognise and which they split: `dynamodb/key_rules.py` has
DynamoDB's choices, and `executor/key_ranges.py` those of the extended dialect.
"""

from collections.abc import Callable, Iterable
from itertools import islice, product
from typing import NamedTuple

from partiql.engine.expressions.analysis import constant, is_written_value
from partiql.engine.expressions.operators import MIRRORED
from partiql.engine.storage.keys import KeyTest
from partiql.engine.values.model import Args
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Path


class KeyCondition(NamedTuple):
    """The tests of one top-level attribute in one term: `>=` and `<=` for BETWEEN, else one."""

    name: str
    tests: tuple[tuple[str, Expr], ...]

    @property
    def is_equality(self) -> bool:
        return self.tests[0][0] == "="

    def bind(self, args: Args) -> list[KeyTest]:
        """The tests with their values, which must be literals or parameters."""
        return [(symbol, constant(expr, args) or {}) for symbol, expr in self.tests]


def key_condition(
    term: Expr, is_value: Callable[[Expr], bool] = is_written_value
) -> KeyCondition | None:
    """The term as a condition that a key range can answer, if it is one."""
    match term:
        case nodes.Compare(symbol, Path(name, ()), value) if symbol != "<>" and is_value(value):
            return KeyCondition(name, ((symbol, value),))
        case nodes.Compare(symbol, value, Path(name, ())) if symbol != "<>" and is_value(value):
            return KeyCondition(name, ((MIRRORED[symbol], value),))
        case nodes.Between(Path(name, ()), low, high) if is_value(low) and is_value(high):
            return KeyCondition(name, ((">=", low), ("<=", high)))
        case nodes.Call("begins_with", (Path(name, ()), value)) if is_value(value):
            return KeyCondition(name, (("begins_with", value),))
    return None


class WholeKey(NamedTuple):
    """A condition that equates every key attribute with a value, so it names one item at most."""

    values: dict[str, list[Expr]]
    """For each key attribute, in key order, its values as written. Usually there is one."""
    rest: Expr | None
    """The terms of the condition that are not on the key."""

    def is_consistent(self, args: Args) -> bool:
        """False for a condition like `pk = 1 AND pk = 2`."""
        return all(
            constant(other, args) == constant(first, args)
            for first, *others in self.values.values()
            for other in others
        )

    def slots(self) -> dict[str, int]:
        """The argument that holds each key attribute; empty unless each has exactly one."""
        slots = {}
        for name, (first, *others) in self.values.items():
            if others or not isinstance(first, nodes.Slot):
                return {}
            slots[name] = first.slot
        return slots


class Conjunction(NamedTuple):
    """One branch of a condition: its key conditions, and the other terms that it ANDs."""

    conditions: tuple[KeyCondition, ...] = ()
    rest: tuple[Expr, ...] = ()

    def whole_key(self, names: tuple[str, ...]) -> WholeKey | None:
        equalities = [found for found in self.conditions if found.is_equality]
        values = {name: [e.tests[0][1] for e in equalities if e.name == name] for name in names}
        return WholeKey(values, nodes.all_of(self.rest)) if all(values.values()) else None


def split(
    condition: Expr | None,
    recognise: Callable[[Expr], Iterable[KeyCondition]],
    alternatives: Callable[[Expr], Iterable[Expr] | None] = lambda term: None,
    *,
    first: int | None = None,
    most: int | None = None,
) -> list[Conjunction]:
    """The branches of a condition: `pk = 1 AND (sk = 2 OR sk = 3)` has two.

    `recognise` gives the key conditions in a term. `alternatives` gives the terms to split a term
    into, such as the sides of an OR, or None to leave it whole.

    The number of branches can grow exponentially, and there are two ways to bound it. `first` cuts
    the list short. `most` leaves a term whole if splitting it would make more branches than that.
    """

    def branches_of(term: Expr) -> list[Conjunction]:
        if isinstance(term, nodes.And):
            return multiplied(term.terms)
        if (parts := alternatives(term)) is not None:
            return list(islice((branch for part in parts for branch in branches_of(part)), first))
        found = tuple(recognise(term))
        return [Conjunction(found, () if found else (term,))]

    def multiplied(terms: Iterable[Expr]) -> list[Conjunction]:
        branches = [Conjunction()]
        for term in terms:
            own = branches_of(term)
            if most and min(len(own), len(branches)) > 1 and len(own) * len(branches) > most:
                own = [Conjunction(rest=(term,))]
            pairs = islice(product(branches, own), first)
            branches = [Conjunction(a.conditions + b.conditions, a.rest + b.rest) for a, b in pairs]
        return branches

    return multiplied(nodes.conjuncts(condition))


def whole_key(
    where: Expr | None, names: tuple[str, ...], is_value: Callable[[Expr], bool] = is_written_value
) -> WholeKey | None:
    """The key that the conjuncts of a condition name; None if they leave an attribute open."""

    def equalities(term: Expr) -> list[KeyCondition]:
        found = key_condition(term, is_value)
        return [found] if found and found.is_equality and found.name in names else []

    return split(where, equalities)[0].whole_key(names)
