"""What a mistake at each place in a write would do to it.

A misspelt name in `WHERE stat = 'x'` can only spare items, so the write goes ahead with a warning.
In `WHERE stat IS NULL` it would take every item, and in `SET a = stat` it would be stored, so those
writes are refused. To tell these apart, we walk the bound plan from the write down to its scans.
An operator or an expression that this file does not know is taken to be dangerous.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from partiql.engine.executor import sets
from partiql.engine.executor.joins import Pairing, Unnest
from partiql.engine.executor.operators import Audit, Extend, Filter, Operator, Project, ValuesScan
from partiql.engine.executor.sort import Sort
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions import bound
from partiql.engine.expressions.analysis import is_predicate, is_written_value
from partiql.engine.expressions.bound import Audited, ColumnRef, Outer, column
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.planner.scope import UNCHANGED, Binding
from partiql.engine.values.model import FALSE, NULL, TRUE
from partiql.engine.values.plain import MISSING
from partiql.grammar import nodes
from partiql.grammar.nodes import Call, Expr, children

HARMLESS, WIDENS, STORES = range(3)
"""The risk of a value that turns out absent or unknown: at worst the write takes fewer items, it
may take more, or it stores the result."""

_ONLY_TRUE = frozenset([True])
_BOOLEANS = (nodes.Constant(TRUE), nodes.Constant(FALSE))
_LEAVES = (nodes.Literal, nodes.Constant, nodes.Parameter)
_ABSENT_WITH_OPERAND = (
    *(nodes.Arithmetic, nodes.Sign, nodes.Cast, nodes.Subscript),
    *(bound.Each, bound.Instant, bound.Decode, bound.Unqualified),
)


class Effect(NamedTuple):
    """What the value of one expression does to the write."""

    sign: int
    """1 if the write takes more items where it is true than where it is false, as for a condition
    of WHERE. -1 if it takes fewer, as under NOT. 0 if that cannot be told."""
    risk: int
    outcomes: frozenset[bool] = _ONLY_TRUE
    """The outcomes that must not rest on a default. A filter acts on true, and under NOT on false.
    """

    def negated(self) -> Effect:
        return Effect(-self.sign, self.risk, frozenset(not outcome for outcome in self.outcomes))

    def risk_of(self, outcome: bool) -> int:
        """The risk of a mistake that gives a test this outcome."""
        return HARMLESS if self.sign == (-1 if outcome else 1) else self.risk or WIDENS


_STORED, _UNKNOWN = Effect(0, STORES), Effect(0, WIDENS)


class Effects:
    def __init__(self, binding: Binding, risks: dict[object, int]) -> None:
        self._binding = binding
        self._risks = risks
        """The result: the risk of each field, and of each other node by the `id` of its span."""
        self._seen: dict[tuple[int, object], object] = {}
        """Each node with each effect is visited once. Holding the node keeps its `id` unique."""
        self._negated_tests: set[int] = set()

    def trace_write(self, values: Operator, limit: Expr | None = None) -> None:
        """`values` is a Project or a ValuesScan, and gives what the write stores for each item."""
        self._plan(values, 1)
        self._visit_all(values.expressions(), _STORED)
        self._visit_all([limit], _UNKNOWN)
        for span in self._negated_tests:
            self._binding.refusals.pop(span, None)

    def _is_new(self, node: object, effect: object) -> bool:
        is_new = (id(node), effect) not in self._seen
        self._seen[id(node), effect] = node
        return is_new

    def _plan(self, plan: Operator, sign: int) -> None:
        """`sign` is 1 if more rows here make the write take more items, -1 if fewer, and else 0."""
        if not self._is_new(plan, sign):
            return
        inputs = [(own, sign) for own in plan.inputs()]
        match plan:
            case Project() | Extend() | ValuesScan():
                pass  # Their expressions are reached through the columns that are used.
            case Filter():
                self._visit_all(plan.terms, _of_filter(sign))
            case Audit():
                self._visit_all(plan.defaults, _of_filter(sign))
                for purpose in () if sign else plan.purposes:
                    self._note_slip(purpose.value, WIDENS)
            case Pairing(kind="INNER" | "LEFT"):
                # A left join pads the row that it finds no match for, so it never loses one.
                matches = _of_filter(sign if plan.kind == "INNER" else 0)
                inputs[1:] = [(right, matches.sign) for right, _ in inputs[1:]]
                self._visit_all(plan.terms, matches)
                if isinstance(plan, Unnest):
                    self._visit(plan.value, Effect(0, matches.risk))
            case Sort() | sets.Distinct(title="Distinct") if sign:
                pass  # Order and repeats matter only below a LIMIT, an aggregate or the like.
            case sets.Shared():
                inputs = [(self._binding.subplans[plan.number], sign)]
            case sets.SetOperator(operator="UNION") | sets.Recursion():
                if not (sign or plan.keeps_duplicates):
                    self._visit_all(map(column, plan.output), _UNKNOWN)
            case sets.SetOperator():
                self._visit_all(map(column, plan.output), _UNKNOWN)
                if plan.operator == "EXCEPT":
                    inputs[1:] = [(right, -sign) for right, _ in inputs[1:]]
            case _:
                self._visit_all(plan.expressions(), _UNKNOWN)
                inputs = [(own, 0) for own, _ in inputs]
        for own, own_sign in inputs:
            self._plan(own, own_sign)

    def _visit_all(self, exprs: Iterable[Any], effect: Effect) -> None:
        for expr in filter(None, exprs):
            self._visit(expr, effect)

    def _visit(self, expr: Any, effect: Effect) -> None:
        if type(expr) in _LEAVES or not self._is_new(getattr(expr, "field", expr), effect):
            return
        # The effect of an operand that is not itself the result, so that its sign is lost.
        indirect = Effect(0, effect.risk, effect.outcomes | _ONLY_TRUE)
        match expr:
            case ColumnRef(field):
                self._note(field, effect.risk)
                # An absent list gives no members, so it is no cause of an absent member.
                of_source = indirect._replace(risk=HARMLESS) if field.is_member else effect
                self._visit_all(field.definitions, of_source)
            case Outer():
                self._visit(expr.written.value, effect)
            case nodes.Not(operand, times):
                self._visit(operand, effect.negated() if times % 2 else effect)
            case nodes.And(terms) | nodes.Or(terms):
                self._visit_all(terms, effect)
            case Audited():
                self._note_defaults(expr, effect)
                self._visit(expr.condition, effect)
            case nodes.Case(subject, tests, results, otherwise):
                of_tests = Effect(0, effect.risk or WIDENS)
                self._visit_all(tests, of_tests)
                self._visit_all([subject], of_tests._replace(outcomes=_compared(subject)))
                self._visit_all([*results, otherwise], effect)
            case Subquery():
                self._subquery(expr, effect)
            case bound.When(value):
                self._note(id(expr.span), effect.risk)
                self._visit(value, indirect)
            case _ if is_predicate(expr):
                self._test(expr, effect)
            case _:
                self._note(id(expr.span), effect.risk)
                self._note_slip(expr, effect.risk)
                is_strict = isinstance(expr, Call) and FUNCTIONS[expr.name].is_strict
                if not (is_strict or isinstance(expr, _ABSENT_WITH_OPERAND)):
                    # As in `coalesce(x, 0)`, an absent operand may give any value at all.
                    indirect = indirect._replace(risk=effect.risk or WIDENS)
                self._visit_all(children(expr), indirect)

    def _subquery(self, query: Subquery, effect: Effect) -> None:
        if query.use == "scalar":  # Without its row, it is NULL.
            sign, of_columns = int(effect.risk == HARMLESS), effect
        elif query.use in ("exists", "choices", "all choices"):
            sign, of_columns = effect.sign, Effect(0, effect.risk_of(False))
        else:
            sign, of_columns = 0, Effect(0, effect.risk or WIDENS, effect.outcomes | _ONLY_TRUE)
        self._plan(self._binding.subplans[query.number], sign)
        for result in query.results():
            is_compared = query.use.endswith("choices")
            outcomes = _compared(result) if is_compared else of_columns.outcomes
            self._visit(result, of_columns._replace(outcomes=outcomes))

    def _test(self, test: Any, effect: Effect) -> None:
        outcomes = _outcomes_if_absent(test)
        risk = max(map(effect.risk_of, outcomes), default=effect.risk)
        operator = getattr(test, "operator", "=")
        # Values of two types are simply unequal, even where an absent value would be unknown.
        is_equality = isinstance(test, nodes.Compare | nodes.In) and operator in ("=", "<>")
        self._note(id(test.span), effect.risk_of(operator == "<>") if is_equality else risk)
        self._note_slip(test, risk)

        operands: list[Any] = list(children(test))
        if isinstance(test, nodes.In | bound.AnyOf):  # An absent member of a written list is NULL.
            operands = [
                m for e in operands for m in (e.members if type(e) is nodes.ListExpr else [e])
            ]
        constants = [operand for operand in operands if operand in _BOOLEANS]
        for operand in operands:
            if isinstance(operand, Subquery) and operand.use.endswith("choices"):
                own = effect
            elif isinstance(test, nodes.Is | nodes.Same | bound.IsNull):
                own = Effect(0, risk)  # A test with IS says outright what becomes of a default.
            elif is_equality and constants and len(operands) == 2:  # `ok = false` is `NOT ok`.
                is_same = (constants[0].value == TRUE) == (operator == "=")
                own = (effect if is_same else effect.negated())._replace(risk=risk)
            elif isinstance(test, Call):
                own = Effect(0, risk, effect.outcomes | _ONLY_TRUE)
            else:
                own = Effect(0, risk, frozenset([True, False]) if constants else _compared(operand))
            self._visit(operand, own)

    def _note(self, key: object, risk: int) -> None:
        self._risks[key] = max(risk, self._risks.get(key, HARMLESS))

    def _note_slip(self, expr: Expr, risk: int) -> None:
        if risk:
            self._binding.refusals[id(expr.span)] = UNCHANGED

    def _note_defaults(self, audit: Audited, effect: Effect) -> None:
        sign = effect.sign if audit.outcome else -effect.sign
        for test in audit.negations.value:
            if test.outcome == audit.outcome and audit.outcome in effect.outcomes and sign != -1:
                test.signs.add(sign)
            if test.outcome:
                # A mistyped value is a default there. That has the better refusal, since it says
                # how to take or leave the item.
                self._negated_tests.add(id(test.bound.span))


def _of_filter(sign: int) -> Effect:
    """The effect of a condition on rows with this sign. An unknown condition loses its row."""
    return Effect(sign, HARMLESS if sign == 1 else WIDENS)


def _outcomes_if_absent(test: Expr) -> list[bool]:
    """What a test may give if an operand is absent. Empty for SQL's tests, which are unknown."""
    match test:
        case nodes.Is(_, "NULL" | "MISSING") | bound.IsNull():
            return [True]
        case nodes.Same(_, other) if not is_written_value(other) or other == nodes.Constant(NULL):
            return [True, False]
        case Call(name, arguments):
            outcome = FUNCTIONS[name].apply(*[MISSING] * len(arguments))
            return [] if outcome is None and not FUNCTIONS[name].has_two_values else [bool(outcome)]
    return [] if isinstance(test, bound.SQL_TESTS) else [getattr(test, "operator", "") == "<>"]


def _compared(value: Expr | None) -> frozenset[bool]:
    """The outcomes that matter in a value that is compared. `(x = 1) = ?` may negate its test."""
    while True:
        if isinstance(value, nodes.Cast):
            value = value.operand
        elif isinstance(value, ColumnRef) and len(value.field.definitions) == 1:
            value = value.field.definitions[0]
        else:
            return frozenset([True, False]) if isinstance(value, Audited) else _ONLY_TRUE
