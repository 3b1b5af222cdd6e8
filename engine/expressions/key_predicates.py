"""Recognises the conditions that a key lookup or a key range can answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from partiql.engine.expressions.analysis import constant, is_written_value
from partiql.engine.expressions.operators import MIRRORED
from partiql.engine.values.model import Args
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Path


class KeyCondition(NamedTuple):
    """Tests of one top-level attribute against values. BETWEEN has two."""

    name: str
    tests: tuple[tuple[str, Expr], ...]

    @property
    def is_equality(self) -> bool:
        return self.tests[0][0] == "="


def key_condition(
    term: Expr, is_value: Callable[[Expr], bool] = is_written_value
) -> KeyCondition | None:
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
    """The other terms of the condition."""

    def is_consistent(self, args: Args) -> bool:
        """Whether an attribute that is equated more than once has one value each time."""
        return all(
            constant(other, args) == constant(first, args)
            for first, *others in self.values.values()
            for other in others
        )


def whole_key(
    where: Expr | None, names: tuple[str, ...], is_value: Callable[[Expr], bool] = is_written_value
) -> WholeKey | None:
    """The key that the conjuncts of a condition name; None if they leave an attribute open."""
    values: dict[str, list[Expr]] = {name: [] for name in names}
    rest = []
    for term in nodes.conjuncts(where):
        found = key_condition(term, is_value)
        if found and found.is_equality and found.name in values:
            values[found.name].append(found.tests[0][1])
        else:
            rest.append(term)
    return WholeKey(values, nodes.all_of(rest)) if all(values.values()) else None
