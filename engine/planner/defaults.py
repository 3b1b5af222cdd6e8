"""Matches by default: which conditions count them, and what the user is then told.

`state <> 'done'` is true of an item without `state`, as on DynamoDB, where SQL would leave that
item out. Such an item matches only *by default*. A read warns of it. A write is refused, with two
statements that say outright what becomes of such items.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from partiql.engine.errors import ValidationException, refuse
from partiql.engine.executor.findings import DefaultCount
from partiql.engine.executor.run import Run
from partiql.engine.expressions.bound import Audited, Negation, Opaque
from partiql.engine.planner.scope import UNCHANGED
from partiql.engine.values.plain import MISSING, noun
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, map_children
from partiql.grammar.printer import statement_to_sql, to_sql

_TYPES = {"S": "STRING", "N": "NUMBER", "B": "BINARY", "BOOL": "BOOLEAN", "L": "LIST", "M": "MAP"}
_TYPES |= {"MISSING": "NULL", "NULL": "NULL"}


class AttributeTest(Negation):
    """A test of an attribute against written values. Like DynamoDB's, it is never unknown."""

    bound: Expr
    subject: Expr
    """The attribute, as it was bound."""
    condition: Expr | None = None
    """The whole condition that the test is part of."""
    outcome: bool = False
    """What a default makes of that condition: false in `x = 1`, and true in `NOT x = 1`."""
    signs: set[int] = set()  # noqa: RUF012
    """For each place where a write would act on such a default: 1 if the write then takes more
    items, and 0 if that cannot be told. `effects.py` fills it in."""


class Defaults:
    def __init__(self) -> None:
        self._tests: dict[int, AttributeTest] = {}
        """By the `id` of the bound test."""
        self.lowered: dict[int, Expr] = {}
        """By the `id` of shorthand such as `(a, b) <> (1, 2)`, the tests that it stands for."""

    def add_test(self, bound: Expr, subject: Expr, written: Expr, path: Expr) -> None:
        is_inverted = getattr(bound, "operator", "") != "<>"
        self._tests[id(bound)] = AttributeTest(written, path, is_inverted, bound, subject)

    def add_not(self, operand: Expr, written: nodes.Not) -> None:
        """Hints should quote `x NOT IN (1, 2)` as it was typed, and not the IN inside it."""
        test = self._tests.get(id(operand))
        if test and test.written is written.operand and written.times % 2 and test.is_inverted:
            test.written, test.is_inverted = written, False

    def audited(self, condition: Expr, may_be_negated: bool = False) -> Expr:
        """The condition, in a node that counts the rows for which it is true only by default.

        A condition that is used as a value, as in `x = 1 AS ok`, may be negated later. For that
        one, a second node counts the rows for which it is false only by default.
        """
        tests = list(self._tests_in(condition, condition, False))
        for outcome in (True, False) if may_be_negated else (True,):
            if causes := [test for test in tests if test.outcome == outcome]:
                # In `a <> 1 OR b <> 2`, a hint that mends the first test leaves the row to the
                # default of the second. So the values that the other tests meet in those rows are
                # noted too.
                causes += [test for test in tests if may_be_negated and test.outcome != outcome]
                bound, subjects = zip(*((test.bound, test.subject) for test in causes), strict=True)
                span = bound[0].span
                condition = Audited(
                    condition, bound, subjects, Opaque(causes), outcome=outcome, span=span
                )
        return condition

    def _tests_in(self, part: Expr, condition: Expr, is_negated: bool) -> Iterator[AttributeTest]:
        if test := self._tests.get(id(part)):
            test.condition = condition
            test.outcome = is_negated != (getattr(part, "operator", "") == "<>")
            yield test
        elif isinstance(part, nodes.Not):
            yield from self._tests_in(part.operand, condition, is_negated != part.times % 2)
        elif isinstance(part, nodes.And | nodes.Or):
            for term in part.terms:
                yield from self._tests_in(term, condition, is_negated)

    def refusal(self, run: Run, statement: Node, count: int) -> ValidationException | None:
        """The refusal of a write of `count` items, if it would act on a default."""
        counts = [found for found in run.findings.defaults.values() if _signs(found)]
        if not (counts and count):
            return None
        most = max(counts, key=lambda found: found.count)
        share = f"{most.count:,} of {count:,}" if most.count <= count else f"{most.count:,}"
        message = f"{UNCHANGED}{share} items would match only by default{_example(most)}."
        same, opposite = (
            statement_to_sql(self._rewritten(statement, self._decisions(counts, keeps)), run)
            for keeps in (True, False)
        )
        if same == opposite:
            hint = "The test is in a view. There, say with IS NULL what becomes of such items."
        elif all(_signs(found) == {1} for found in counts):
            hint = "The first of these statements takes such items, and the second leaves them:"
        else:  # As in `CASE WHEN x <> 1 THEN ...`, where only the results say what is taken.
            hint = (
                "The first of these statements does the same as yours, and the second gives the "
                "test its other outcome for such items:"
            )
        hint += f"\n{same};\n{opposite};" if same != opposite else ""
        return refuse(message, most.first.causes[0][0].written.span, hint)

    def _decisions(self, counts: list[DefaultCount], keeps: bool) -> dict[int, Expr]:
        """By the `id` of each typed test that gave a default, the test to put in its place.

        Equal conditions are evaluated once, as `x <> 1` is in the select list and in GROUP BY. So
        the run has met only one of them, but all must be rewritten alike.
        """
        met: list[Any] = [pair for found in counts for pair in found.met.values()]
        decisions = {}
        for test in self._tests.values():
            alike = [
                (other, tags)
                for other, tags in met
                if (other.bound, other.condition) == (test.bound, test.condition)
            ]
            if any(other.signs for other, _ in alike):
                tags = set().union(*(tags for _, tags in alike))
                decisions[id(test.written)] = _decided(test, tags, keeps)
        return decisions

    def _rewritten(self, node: Any, decisions: dict[int, Expr]) -> Any:
        if id(node) in decisions:
            return decisions[id(node)]
        if plain := self.lowered.get(id(node)):
            rewritten = self._rewritten(plain, decisions)
            return node if rewritten == plain else rewritten
        return map_children(node, self._rewritten, decisions)


def default_warnings(run: Run) -> Iterator[str]:
    for found in run.findings.defaults.values():
        test, tags = next(iter(found.met.values()))
        count = "1 item matches" if found.count == 1 else f"{found.count:,} items match"
        decided = to_sql(_decided(test, tags, keeps=False), run)
        # A test that is used as a value may be negated later, so being false may take the item.
        aim = "leave such items out" if found.first.node.has_passed else "decide it for such items"
        yield (
            f"{count} only by default{_example(found)}. To {aim}, write "
            f"({decided}) for {to_sql(test.written, run)}."
        )


def _signs(found: DefaultCount) -> set[int]:
    first: AttributeTest = found.first.node.negations.value[0]
    return first.signs


def _example(found: DefaultCount) -> str:
    test, value = found.first.causes[0]
    name, item = to_sql(test.path), found.item or "one"
    return f", such as {item}, " + (
        f"which has no {name}" if value is MISSING else f"whose {name} is {noun(type(value))}"
    )


def _decided(test: Negation, tags: set[str], keeps: bool) -> Expr:
    """The test with its outcome spelt out for values of these types: the default, or its opposite.

    `x <> 1` becomes `x <> 1 OR x IS NULL` if it `keeps` the default, and else
    `x <> 1 AND x IS NOT NULL`.
    """
    has_types = [_has_type(test.path, name) for name in sorted({_TYPES.get(t, t) for t in tags})]
    if keeps == test.is_inverted:
        return nodes.And((test.written, *map(nodes.Not, has_types)))
    return nodes.Or((test.written, *has_types))


def _has_type(path: Expr, name: str) -> Expr:
    if name in _TYPES.values():
        return nodes.Is(path, name)
    return nodes.Same(nodes.Call("type_of", (path,)), nodes.Constant({"S": name}))
