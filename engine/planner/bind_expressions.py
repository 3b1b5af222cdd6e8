"""Binds expressions: resolves their names, checks their forms, and lowers shorthand."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace as changed
from typing import Any, NamedTuple

from msgspec.structs import replace

from partiql.engine.errors import ValidationException, refuse
from partiql.engine.executor.operators import Project, operators_in
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions import bound
from partiql.engine.expressions.aggregates import AGGREGATES
from partiql.engine.expressions.analysis import (
    derivation,
    is_fixed,
    is_volatile,
    is_written_value,
    may_be_time,
)
from partiql.engine.expressions.bound import Aside, Column, Negation, Outer, SetCall, fields_in
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.expressions.operators import TYPE_NAMES
from partiql.engine.expressions.windows import WINDOW_FUNCTIONS
from partiql.engine.planner import calls
from partiql.engine.planner.scope import (
    WIDENS,
    Binding,
    BoundQuery,
    Clause,
    Correlation,
    Effect,
    Scope,
    outer_values,
)
from partiql.engine.planner.uses import Comparison, NameUse, Uses, as_typed, string_hint
from partiql.engine.statement_cache import literal_value
from partiql.engine.values.model import FALSE, TRUE
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Call, Expr, Node, Path, base_type, conjuncts, map_children, walk
from partiql.grammar.printer import to_sql

UNCHANGED = "Nothing was changed. "

_NEVER_BOOLEAN = (nodes.Literal, nodes.Arithmetic, nodes.Sign, nodes.ListExpr, nodes.MapExpr)
_COMPARISONS = (nodes.Compare, nodes.Between, nodes.In, nodes.Same)
_TESTS = (*_COMPARISONS, nodes.Like, nodes.Matches, nodes.Is, nodes.Not, nodes.And, nodes.Or)
_IN_SQL: dict[type, Any] = {
    nodes.Compare: bound.SqlCompare,
    nodes.Between: bound.SqlBetween,
    nodes.In: bound.SqlIn,
    nodes.Like: bound.SqlLike,
    nodes.Matches: bound.SqlMatches,
}
_OPPOSITES = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_SHOWN_TYPES = "STRING, NUMBER, INT, BOOLEAN, BINARY, LIST, MAP, and for a cast DATE and TIMESTAMP"
_BOOLEANS = (nodes.Constant(TRUE), nodes.Constant(FALSE))
_DEFINITE = Effect(0, 0)

QueryBinder = Callable[[ast.Query, Correlation, Effect, bool], BoundQuery]
"""Its last argument says that the columns go by position, so that their names may repeat."""


class _Test(NamedTuple):
    """A test of DynamoDB's kind, its bound attribute, and how it was typed."""

    found: Expr
    subject: Expr
    negation: Negation
    is_negated: bool


class ExpressionBinder:
    def __init__(self, binding: Binding, bind_query: QueryBinder) -> None:
        self._binding = binding
        self._bind_query = bind_query
        self.uses = Uses()
        self._tests: list[_Test] = []
        """Those of the condition that is being bound."""

    def terms(self, expr: Expr | None, clause: Clause) -> tuple[list[Expr], list[bound.Audited]]:
        """The conjuncts of a condition, and what counts the rows that pass one only by default."""
        terms: list[Expr] = []
        audits = []
        for written in conjuncts(expr):
            with clause.scope.tying():
                term = self.condition(written, clause)
            if isinstance(term, bound.Audited):
                audits.append(replace(term, has_passed=True))
                if clause.effect.rows == 1:
                    self.uses.widening_defaults.add(id(term.negations))
                term = term.condition
            terms += conjuncts(term)
        return terms, audits

    def condition(self, expr: Expr, clause: Clause) -> Expr:
        """A whole condition, or one part of it."""
        if clause.is_negated is None:
            return self._audited(expr, clause)
        if isinstance(expr, _NEVER_BOOLEAN):
            raise refuse(f"{to_sql(expr)[:60]} is not a condition", expr.span)
        if isinstance(expr, Path):  # `archived` is `archived = true`
            test = nodes.Compare("=", expr, nodes.Constant(TRUE), span=expr.span)
            return self._test(test, clause, expr)
        if not isinstance(expr, (*_TESTS, Call)):
            operand = changed(clause, effect=clause.effect.of_operand(clause.effect.rows))
            found = self.operand(expr, changed(operand, is_negated=None))
        else:
            found = _METHODS[type(expr)](self, expr, clause)
        if clause.is_negated and not isinstance(expr, _TESTS):
            self._note_negated_value(found, clause)
        if clause.name == "WHERE" and isinstance(expr, _COMPARISONS) and _is_constant(found):
            self._note_quoted_operand(next(nodes.children(expr)))
        return found

    def _audited(self, expr: Expr, clause: Clause, may_be_negated: bool = False) -> Expr:
        """A whole condition, with what counts its defaults."""
        outside, self._tests = self._tests, []
        found = self.condition(expr, changed(clause, is_negated=False, is_summed=False))
        own, self._tests = self._tests, outside
        for outcome in (True, False) if may_be_negated else (True,):
            if causes := [test for test in own if test.is_negated == outcome]:
                tests, subjects, negations, _ = zip(*causes, strict=True)
                noted, span = Aside(negations), tests[0].span
                found = bound.Audited(found, tests, subjects, noted, outcome=outcome, span=span)
                if clause.effect.rows == -1 or not outcome:
                    self.uses.harmless_defaults.add(id(noted))
        return found

    def _note_negated_value(self, value: Expr, clause: Clause) -> None:
        """In `NOT ok`, a test that `ok` was computed from is negated, and so gives defaults."""
        if self._binding.is_write and clause.effect is not _DEFINITE and clause.effect.rows != -1:
            for node in derivation(value):
                if isinstance(node, bound.Audited) and not node.outcome:
                    self.uses.harmless_defaults.discard(id(node.negations))
            # What is true by default is false here, and so takes no item.
            self.uses.harmless_defaults.update(id(a.negations) for a in _audits_of_truth(value))

    def bind(self, expr: Any, clause: Clause) -> Any:
        """An expression where a value is expected."""
        if isinstance(expr, _TESTS) or (isinstance(expr, Call) and calls.is_test(expr)):
            return self._audited(expr, self._absorbing(clause), self._binding.is_write)
        if method := _METHODS.get(type(expr)):
            return method(self, expr, clause)
        if isinstance(expr, ast.Query):
            return self.subquery(expr, clause)
        return map_children(expr, self.bind, clause)

    def operand(self, expr: Expr, clause: Clause) -> Expr:
        """Beside an operator, even a subquery of SELECT VALUE stands for one value."""
        if isinstance(expr, ast.Query) and not isinstance(expr, ast.Pivot):
            return self.subquery(expr, clause, "scalar")
        return self.bind(expr, clause)  # type: ignore[no-any-return]

    def collection(self, expr: Expr, clause: Clause) -> Expr:
        """Where a list is expected, a subquery stands for all of its rows."""
        if isinstance(expr, ast.Query) and not isinstance(expr, ast.Pivot):
            return self.subquery(expr, clause, "list")
        return self.bind(expr, clause)  # type: ignore[no-any-return]

    def _absorbing(self, clause: Clause) -> Clause:
        """For an operand whose absence gives some other value, as under `coalesce` or CASE."""
        if not self._binding.is_write or clause.effect is _DEFINITE:
            return clause
        return changed(clause, effect=Effect(0, 0, clause.effect.risk or WIDENS))

    def watch_slips(self, node: Expr, clause: Clause) -> None:
        """See to it that a slip at this node ends the run, if it may not just be counted."""
        if clause.is_summed or (self._binding.is_write and clause.effect.risk):
            self._binding.refusals[id(node.span)] = UNCHANGED * self._binding.is_write

    # Names

    def _path(self, path: Path, clause: Clause) -> Expr:
        binding = self._binding
        if path.name in clause.aliases and not clause.scope.relation(path.name):
            typed, value = clause.aliases[path.name]
            # With `upper(a) AS a`, the `a` in a second `upper(a)` is the attribute.
            is_own_input = path.name in nodes.attribute_names(typed) and not has_set_call(value)
            if not (is_own_input or path.steps):
                return value
        scopes = list(clause.scope.outwards())
        is_column = not path.steps and any(path.name in r.columns for r in clause.scope.relations)
        reach = scopes[:1] if is_column else scopes
        qualified = ((s.qualified(path, binding, not way), s, way) for s, way in reach)
        found, scope, way = next((entry for entry in qualified if entry[0]), (None, *scopes[0]))
        if is_bare := found is None:
            # A bare name goes outwards only past scopes that are sure not to have it.
            bare = ((s.unqualified(path, binding), s, way) for s, way in scopes)
            found, scope, way = next((entry for entry in bare if entry[0]), (None, *scopes[0]))
        if is_bare and way and found:
            _check_not_escaping(path, [inner for inner, _ in scopes], scope)
        if found is None and not any(outer.relations for outer, _ in scopes):
            place = "a SELECT without FROM" if clause.takes_aggregates else clause.name
            message = f"{as_typed(path)} names an attribute, but {place} has no item"
            raise refuse(message, path.span, string_hint(path))
        found = found or nodes.Missing(span=path.span)
        relation = None if is_bare or path.steps else scope.relation(path.name)
        if relation and (read := relation.innermost_read(path.name)):
            self.uses.whole_items.append((path, read))
        further = [outer for outer, _ in scope.outwards()][1:] if is_bare else []
        is_alias = is_bare and path.name in clause.hidden_aliases
        meant = _alias_meant(path, clause) if is_bare else None
        risk, expects_absence = clause.effect.risk, clause.expects_absence
        self.uses.names.append(
            NameUse(path, found, scope, further, risk, is_alias, expects_absence, meant)
        )
        return (
            found
            if way is None or isinstance(found, nodes.Missing)
            else way.imported(found, binding)
        )

    def note_name(self, path: Path, clause: Clause) -> None:
        """Have a name checked that is not evaluated, such as one after EXCLUDE."""
        with suppress(ValidationException):  # several sources may have it
            for field in fields_in(self._path(path, clause)):
                if field.read:
                    field.read.watched.append(field)

    def _literal(self, literal: nodes.Literal, clause: Clause) -> Expr:
        """One that is the same whenever this plan runs becomes a constant, equal to its like."""
        value = self._binding.template.fixed_literals.get(literal.slot)
        if literal.slot < 0:  # It is a view's.
            value = literal_value(literal.text, literal.sign)
        return nodes.Constant(value, span=literal.span) if value else literal

    def _star(self, star: nodes.Star, clause: Clause) -> Expr:
        if star.base is None:
            raise refuse("* stands only in the select list and in COUNT(*)", star.span)
        base = self.collection(star.base, clause)
        step = nodes.Star(None, star.in_brackets)
        if isinstance(base, bound.Each) and _continues(star.base):
            return replace(base, steps=(*base.steps, step))
        return bound.Each(base, (step,), span=star.span)

    def _subscript(self, expr: nodes.Subscript, clause: Clause) -> Expr:
        base, index = self.bind(expr.base, clause), self.bind(expr.index, clause)
        if isinstance(base, bound.Each) and _continues(expr.base):
            return replace(base, steps=(*base.steps, index))
        return nodes.Subscript(base, index, span=expr.span)

    def _container(self, expr: Expr, clause: Clause) -> Expr:
        return map_children(expr, self.bind, self._absorbing(clause))  # type: ignore[no-any-return]

    def _unsupported(self, expr: Expr, clause: Clause) -> Expr:
        if isinstance(expr, nodes.Option):
            hint = "Give the arguments in order. Only read_csv and its like take names."
            raise refuse("A named argument is not supported here", expr.span, hint)
        hint = "Write \"name\" or 'text'."
        raise refuse("Ion literals, in backticks, are not supported", expr.span, hint)

    # Conditions

    def _connective(self, expr: nodes.And | nodes.Or, clause: Clause) -> Expr:
        return map_children(expr, self.condition, clause)  # type: ignore[no-any-return]

    def _not(self, expr: nodes.Not, clause: Clause) -> Expr:
        before = len(self._tests)
        if expr.times % 2:
            effect = clause.effect._replace(falsehood=-clause.effect.falsehood)
            clause = changed(clause, is_negated=not clause.is_negated, effect=effect)
        operand = self.condition(expr.operand, clause)
        for _, _, negation, _ in self._tests[before:]:
            if negation.written is expr.operand and expr.times % 2 and negation.is_inverted:
                negation.written, negation.is_inverted = expr, False  # as in `x NOT IN (...)`
        return replace(expr, operand=operand)

    def _test(self, test: Any, clause: Clause, written: Expr | None = None) -> Expr:
        """A comparison or its like. It is DynamoDB's if it tests a name against written values."""
        typed = list(nodes.children(test))
        names = [operand for operand in typed if not is_written_value(operand)]  # type: ignore[arg-type]
        is_ours = len(names) == 1 and calls.is_attribute(names[0])
        is_unequal = getattr(test, "operator", "") == "<>"
        effect = clause.effect
        sign = effect.rows if not is_ours else -effect.falsehood if is_unequal else effect.falsehood
        inner = changed(clause, effect=effect.of_operand(sign), is_negated=None)
        if isinstance(test, nodes.In):
            found = replace(test, operand=self.operand(test.operand, inner))
            found = replace(found, choices=self._choices(test.choices, inner))
        else:
            found = map_children(test, self.operand, inner)
        operands: list[Any] = list(nodes.children(found))
        if not isinstance(test, nodes.Like | nodes.Matches) and any(map(may_be_time, operands)):
            found = map_children(found, _beside_time)
        self.watch_slips(found, inner)
        if isinstance(test, nodes.Compare | nodes.In):  # `ok = false` is a negation too.
            denied = nodes.Constant(TRUE if clause.is_negated != is_unequal else FALSE)
            sides = [m for e in operands for m in getattr(e, "members", [e])]
            for side in sides if denied in sides else ():
                self._note_negated_value(side, clause)
            if not any(side in _BOOLEANS for side in sides):  # `(a = 1) = ?` may be one.
                for audited in (a for side in sides for a in _audits_of_falsehood(side)):
                    self.uses.harmless_defaults.discard(id(audited.negations))
        # Two types are simply unequal, so there the test is false and not unknown.
        disagreement = effect.of_operand(-effect.falsehood if is_unequal else effect.falsehood)
        is_equality = is_unequal or getattr(test, "operator", "=") == "="
        risk = disagreement.risk if is_equality else inner.effect.risk
        for other in operands[1:]:
            is_listed = isinstance(test, nodes.In)
            self.uses.comparisons.append(
                Comparison(written or test, operands[0], other, risk, is_listed)
            )
        if not is_ours:
            is_listed = isinstance(test, nodes.In) and isinstance(test.choices, nodes.ListExpr)
            tested = [test.operand, *test.choices.members] if is_listed else names
            if sum(map(calls.is_attribute, tested)) > 1:
                self.uses.differences["there a = b and a <> b can be true of NULL"] = None
            fields = {name: getattr(found, name) for name in found.__struct_fields__}
            return _IN_SQL[type(test)](**fields)  # type: ignore[no-any-return]
        self._note_negation(
            found, operands[typed.index(names[0])], written or test, names[0], clause
        )
        return found

    def _choices(self, choices: Expr, clause: Clause) -> Expr:
        """A written list is no computed container, so an absent member is just a NULL there."""
        if isinstance(choices, nodes.ListExpr):
            return map_children(choices, self.bind, clause)  # type: ignore[no-any-return]
        return self.bind(choices, clause)  # type: ignore[no-any-return]

    def _note_negation(
        self, test: Expr, subject: Expr, written: Expr, path: Any, clause: Clause
    ) -> None:
        is_unequal = getattr(test, "operator", "") == "<>"
        if isinstance(subject, Call):  # For `size(tags)`, the attribute is `tags`.
            subject, path = subject.arguments[0], calls.attribute_in(path)
        negation = Negation(written, path, not is_unequal)
        self._add_test(_Test(test, subject, negation, clause.is_negated != is_unequal), clause)

    def _add_test(self, test: _Test, clause: Clause) -> None:
        if clause.effect is _DEFINITE:
            return
        self._tests.append(test)
        if test.is_negated:
            # A mistyped value is a default there, whose refusal says how to take or leave the item.
            self._binding.refusals.pop(id(test.found.span), None)

    def _lowered_to(self, expr: Expr, plain: Expr, clause: Clause) -> Expr:
        self.uses.lowered[id(expr)] = plain
        return self.condition(plain, clause)

    def _compare(self, expr: nodes.Compare, clause: Clause) -> Expr:
        symbol, left, right = expr.operator, expr.left, expr.right
        match right:
            case Call("any" | "some" | "all" as word, (choices,)):
                return self._quantified(expr, word == "all", choices, clause)
            case nodes.Constant(value) if isinstance(left, _TESTS) and value in (TRUE, FALSE):
                if symbol in ("=", "<>"):  # `(a = 1) = false` is a negation too.
                    is_same = (symbol == "=") == (value == TRUE)
                    return self._lowered_to(expr, left if is_same else nodes.Not(left), clause)
        if nodes.Missing in (type(left), type(right)):
            raise refuse("MISSING must be compared using IS operator", expr.span)
        if _is_row(left) and isinstance(right, nodes.ListExpr):
            return self._lowered_to(expr, _row_comparison(symbol, left, right), clause)  # type: ignore[arg-type]
        if isinstance(left, nodes.ListExpr) and symbol not in ("=", "<>"):
            raise refuse("Lists have no order in a condition", expr.span)
        return self._test(expr, clause)

    def _quantified(self, expr: nodes.Compare, is_all: bool, choices: Expr, clause: Clause) -> Expr:
        """`x > ALL (...)` is `NOT x <= ANY (...)`, and `x = ANY (...)` is `x IN (...)`."""
        if is_all:
            opposite = Call("any", (choices,), span=expr.right.span)
            test = nodes.Compare(_OPPOSITES[expr.operator], expr.left, opposite, span=expr.span)
            return self._lowered_to(expr, nodes.Not(test, span=expr.span), clause)
        if expr.operator == "=":
            return self._lowered_to(expr, nodes.In(expr.left, choices, span=expr.span), clause)
        inner = changed(
            clause, effect=clause.effect.of_operand(clause.effect.rows), is_negated=None
        )
        if isinstance(choices, ast.Query):
            members = self.subquery(choices, clause, "all choices")
        else:
            members = self._choices(choices, inner)  # type: ignore[assignment]
        found = bound.AnyOf(expr.operator, self.operand(expr.left, inner), members, span=expr.span)
        self.watch_slips(found, inner)
        return found

    def _in(self, expr: nodes.In, clause: Clause) -> Expr:
        row = expr.operand.members if _is_row(expr.operand) else ()  # type: ignore[attr-defined]
        if isinstance(expr.choices, ast.Query):
            return self._in_subquery(expr, expr.choices, len(row) or 1, clause)
        members = expr.choices.members if isinstance(expr.choices, nodes.ListExpr) else ()
        if row and members and all(isinstance(member, nodes.ListExpr) for member in members):
            tests = tuple(nodes.Compare("=", expr.operand, m, span=expr.span) for m in members)
            return self._lowered_to(expr, nodes.Or(tests, span=expr.span), clause)
        if len(members) == 1 and not is_written_value(members[0]):  # so that a join can answer it
            test = nodes.Compare("=", expr.operand, members[0], span=expr.span)
            return self._lowered_to(expr, test, clause)
        found = self._test(expr, clause)
        return replace(found, is_row=True) if row and isinstance(found, bound.SqlIn) else found

    def _in_subquery(self, expr: nodes.In, query: ast.Query, width: int, clause: Clause) -> Expr:
        inner = changed(
            clause, effect=clause.effect.of_operand(clause.effect.rows), is_negated=None
        )
        operand = (
            self._choices(expr.operand, inner) if width > 1 else self.operand(expr.operand, inner)
        )
        choices = self.subquery(query, clause, "choices", width)
        parts = operand.members if isinstance(operand, nodes.ListExpr) and width > 1 else (operand,)
        risk = clause.effect.of_operand(clause.effect.falsehood).risk
        for part, other in zip(parts, choices.results(), strict=True):
            self.uses.comparisons.append(Comparison(expr, part, other, risk))
        if width > 1 and (may_be_time(operand) or may_be_time(choices)):
            # In a row, text is read as a time beforehand, since the row is hashed as a whole.
            timed = [
                may_be_time(a) or may_be_time(b)
                for a, b in zip(parts, choices.results(), strict=True)
            ]
            plan: Any = self._binding.subplans[choices.number]
            plan.exprs[:] = _as_instants(plan.exprs, timed)
            operand = replace(operand, members=tuple(_as_instants(parts, timed)))
        found = bound.SqlIn(operand, choices, width > 1, span=expr.span)
        self.watch_slips(found, inner)
        return found

    def _is(self, expr: nodes.Is, clause: Clause) -> Expr:
        name = base_type(expr.type)
        if name != "MISSING" and TYPE_NAMES.get(name, "DATE") in calls.TIME_TYPES:
            raise _unknown_type(expr.type, expr)
        sign = clause.effect.falsehood * (-1 if name in ("NULL", "MISSING") else 1)
        inner = changed(clause, expects_absence=clause.expects_absence or name == "MISSING")
        operand = self._under_is(expr.operand, inner, sign)
        self._note_subject("IS", clause, operand)
        if name == "NULL" and not self._binding.is_strict:
            self.uses.differences["there an absent attribute IS NOT NULL"] = None
            return bound.IsNull(operand, span=expr.span)
        return nodes.Is(operand, name, span=expr.span)

    def _under_is(self, expr: Expr, clause: Clause, sign: int) -> Expr:
        """A test with IS is never a default, and so nor is a test that it is applied to."""
        if isinstance(expr, _TESTS) or (isinstance(expr, Call) and calls.is_test(expr)):
            outside, self._tests = self._tests, []
            found = self.condition(expr, changed(clause, effect=_DEFINITE, is_negated=False))
            self._tests = outside
            return found
        return self.operand(
            expr, changed(clause, effect=clause.effect.of_operand(sign), is_negated=None)
        )

    def _same(self, expr: nodes.Same, clause: Clause) -> Expr:
        sign = clause.effect.falsehood
        is_exact = is_written_value(expr.right) and expr.right != nodes.Constant({"NULL": True})
        left, right = (self._under_is(e, clause, sign * is_exact) for e in (expr.left, expr.right))
        self.uses.comparisons.append(
            Comparison(expr, left, right, clause.effect.of_operand(sign).risk)
        )
        return nodes.Same(left, right, span=expr.span)

    def _like(self, expr: nodes.Like | nodes.Matches, clause: Clause) -> Expr:
        found: Any = self._test(expr, clause)
        self._note_subject(
            "LIKE" if isinstance(expr, nodes.Like) else "~", clause, found.operand, found.pattern
        )
        return found  # type: ignore[no-any-return]

    def _note_subject(self, name: str, clause: Clause, *operands: Expr) -> None:
        """A test of a literal, where there are items to test, was most likely meant for a name."""
        relations = (r for scope, _ in clause.scope.outwards() for r in scope.relations)
        if any(not relation.is_value for relation in relations) and all(map(is_fixed, operands)):
            self.uses.subjects.append((name, operands[0], clause.name in ("WHERE", "ON", "HAVING")))

    def _note_quoted_operand(self, operand: Node) -> None:
        """As in `lower('name') <> 'ann'`. Two bare strings are told as a comparison."""
        strings = (n for n in walk(operand) if isinstance(n, nodes.Literal) and n.text[0] == "'")
        if (string := next(strings, operand)) is not operand:
            name = operand.name if isinstance(operand, Call) else "The condition"
            self.uses.subjects.append((name, string, False))  # type: ignore[arg-type]

    # Operators and functions

    def _operator(self, expr: nodes.Arithmetic | nodes.Sign, clause: Clause) -> Expr:
        self.watch_slips(expr, clause)
        return map_children(expr, self.operand, clause)  # type: ignore[no-any-return]

    def _interval(self, expr: nodes.Interval, clause: Clause) -> Expr:
        if not expr.unit:
            return nodes.Cast(self.operand(expr.amount, clause), "INTERVAL", span=expr.span)
        unit = nodes.Constant({"S": expr.unit}, span=expr.span)
        return self._call(Call("to_interval", (expr.amount, unit), span=expr.span), clause)

    def _cast(self, expr: nodes.Cast, clause: Clause) -> Expr:
        if TYPE_NAMES.get(base_type(expr.type), "NULL") == "NULL":
            raise _unknown_type(expr.type, expr)
        if not re.fullmatch(r"[^(]+(\(\d{1,9}(,\d{1,9})?\))?", expr.type):
            raise refuse("The size of a type is a whole number", expr.span)
        return map_children(expr, self.operand, clause)  # type: ignore[no-any-return]

    def _case(self, expr: nodes.Case, clause: Clause) -> Expr:
        inner = changed(self._absorbing(clause), is_negated=None)
        results = tuple([self.bind(result, clause) for result in expr.results])
        otherwise = expr.otherwise and self.bind(expr.otherwise, clause)
        if expr.subject is None:
            tests = tuple([self._when(test, inner) for test in expr.tests])
            return nodes.Case(None, tests, results, otherwise, span=expr.span)
        subject, compared = self.operand(expr.subject, inner), []
        for typed in expr.tests:
            value = self.operand(typed, inner)
            is_ours = calls.is_attribute(expr.subject) and is_written_value(typed)
            compared.append(bound.When(value, not is_ours, span=expr.span))
            self.uses.comparisons.append(Comparison(expr, subject, value, inner.effect.risk))
        return nodes.Case(subject, tuple(compared), results, otherwise, span=expr.span)

    def _when(self, test: Expr, clause: Clause) -> Expr:
        is_value = isinstance(test, _NEVER_BOOLEAN)  # The PartiQL standard takes it for false.
        return self.bind(test, clause) if is_value else self.condition(test, clause)

    def _call(self, call: Call, clause: Clause) -> Expr:
        if lowered := self._lowered(call, clause):
            return lowered
        if call.name in AGGREGATES or call.name in WINDOW_FUNCTIONS:
            return self._set_call(ast.CallWithClauses(call, span=call.span), clause)
        function, inner = calls.function_of(call), changed(clause, is_negated=None)
        if function.names[0] == "if":
            case = nodes.Case(
                None, call.arguments[:1], call.arguments[1:2], call.arguments[2], span=call.span
            )
            return self._case(case, inner)
        effect = clause.effect
        if clause.is_negated is not None:  # It stands as a condition.
            is_definite = function.has_two_values or call.name.startswith("attribute_")
            sign = effect.falsehood * (-1 if call.name == "attribute_not_exists" else 1)
            inner = changed(inner, effect=effect.of_operand(sign if is_definite else effect.rows))
        self.watch_slips(call, inner)
        if function.handles_absence or call.name in ("concat", "greatest", "least", "nullif"):
            inner = self._absorbing(inner) if not function.is_predicate else inner
            inner = changed(
                inner, expects_absence=inner.expects_absence or function.handles_absence
            )
        takes_list = call.name.startswith(
            ("coll_", "list_", "array_", "cardinality", "size", "to_set")
        )
        bind = self.collection if takes_list else self.bind
        found = replace(
            call, arguments=tuple([bind(argument, inner) for argument in call.arguments])
        )
        if function.is_predicate or call.name == "size":
            self._note_subject(call.name, clause, *found.arguments)
        if call.name == "begins_with":
            text, prefix = found.arguments
            self.uses.comparisons.append(Comparison(call, text, prefix, inner.effect.risk))
        if function.has_two_values and clause.is_negated is not None:
            self._note_negated_call(call, found, clause)
        return found

    def _note_negated_call(self, call: Call, found: Call, clause: Clause) -> None:
        place = int(is_written_value(call.arguments[0]))
        negation = Negation(call, call.arguments[place], True)
        test = _Test(found, found.arguments[place], negation, bool(clause.is_negated))
        self._add_test(test, clause)

    def _lowered(self, call: Call, clause: Clause) -> Expr | None:
        """The meaning of a call that is no plain application of a function."""
        span = call.span
        match call.name, call.arguments:
            case "exists", (ast.Query() as query,):
                return self.subquery(query, clause, "exists")
            case "array" | "list", (ast.Query() as query,):
                return self.subquery(query, clause, "list")
            case "grouping" | "grouping_id", (_, *_) if clause.takes_aggregates:
                return SetCall(
                    "grouping", tuple([self.bind(e, clause) for e in call.arguments]), span=span
                )
            case "unnest", (value,) if clause.name == "the select list":
                return Unnested(self.collection(value, changed(clause, name="unnest")), span=span)
            case "keys" | "item_size", (() | (nodes.Star(None),)):
                return Call(call.name, (self._whole_item(call, clause),), span=span)
            case "keys" | "item_size" | "to_json", (Path(name, ()),) if _is_only_table(
                name, clause
            ):
                return Call(call.name, (self._whole_item(call, clause),), span=span)
        return (plain := calls.without_shorthand(call)) and self.bind(plain, clause)

    def _whole_item(self, call: Call, clause: Clause) -> Expr:
        if len(clause.scope.relations) != 1:
            raise refuse(f"{call.name} needs a map, or the alias of a table", call.span)
        (relation,) = clause.scope.relations
        return relation.whole(Path(relation.alias, span=call.span))

    def _set_call(self, whole: ast.CallWithClauses, clause: Clause) -> Expr:
        call, order_by = calls.checked_set_call(whole, clause)
        name, span = call.name, call.span
        inner = changed(
            self._absorbing(clause), name="a window function", windows=None, is_negated=None
        )
        if not whole.over:
            inner = changed(inner, name="another aggregate", takes_aggregates=False, aliases={})
        operands = tuple(self._set_operands(call, inner))
        is_outer = any(isinstance(node, Outer) for node in walk(*operands))
        if is_outer and not (whole.over or fields_in(*operands)):
            # SQL would aggregate over the enclosing query's rows, and PartiQL over the subquery's.
            message = f"{name.upper()} names only attributes of an enclosing query"
            raise refuse(message, span, "Move it out of the subquery.")
        self.watch_slips(
            call, changed(inner, is_summed=any(isinstance(e, bound.Expect) for e in operands))
        )
        inner = changed(inner, is_summed=False)
        return SetCall(
            name,
            operands,
            call.distinct,
            whole.filter and self.condition(whole.filter, inner),
            tuple([self.bind(term, inner) for term in order_by]),
            whole.over and self._window(whole.over, clause, inner),
            whole.ignore_nulls,
            span=span,
        )

    def _set_operands(self, call: Call, clause: Clause) -> Iterator[Expr]:
        kinds = AGGREGATES[call.name].types if call.name in AGGREGATES else ["any"] * 3
        for argument, kind in zip(call.arguments, kinds, strict=False):
            is_summed = kind in ("amount", "number", "boolean")
            value = self.bind(argument, changed(clause, is_summed=is_summed))
            for field in bound.ancestors(fields_in(value)) if is_summed else ():
                for node in walk(*field.definitions):  # as in a subquery's `price * qty AS x`
                    if isinstance(node, nodes.Arithmetic | nodes.Sign):
                        self.watch_slips(node, changed(clause, is_summed=True))
            yield bound.Expect(value, kind, call.name, span=call.span) if is_summed else value

    def _window(self, window: ast.Window, clause: Clause, inner: Clause) -> ast.Window:
        found: ast.Window = map_children(calls.whole_window(window, clause), self.bind, inner)
        if found.frame:
            calls.check_frame(found.frame)
        return found

    # Subqueries

    def subquery(
        self, written: ast.Query, clause: Clause, use: str = "", width: int = 1
    ) -> Subquery:
        """Without a `use`, one column stands for one value, and anything else for a list."""
        if clause.name == "RETURNING":
            raise refuse("A subquery cannot stand in RETURNING", written.span)
        way, effect = Correlation(clause.scope), clause.effect
        if use in ("exists", "choices", "all choices"):
            sign = effect.falsehood
            effect = Effect(sign, sign, None if use == "exists" else effect.of_operand(sign).risk)
        elif use == "scalar" and effect.risk is None:
            effect = Effect()
        else:
            effect = self._absorbing(clause).effect
        query = self._bind_query(written, way, effect, use in ("exists", "choices"))
        has_width = len(query.names) == width and not query.is_open
        if isinstance(written, ast.Pivot):
            use = "pivot"
        elif not use:
            use = "scalar" if has_width and not query.is_value else "list"
        elif use not in ("list", "exists") and not has_width:
            count = "one column" if width == 1 else f"{width} columns"
            raise refuse(f"This subquery must select {count}", written.span)
        plan = query.projected()
        if use == "exists" or (use == "list" and not has_width):
            plan = Project(query.plan, [query.whole()] if use == "list" else [])
        slots = tuple(slot.slot for slot in way.slots)
        inherited = [outer for outer in outer_values(plan) if outer.slot not in slots]
        is_random = any(is_volatile(*operator.expressions()) for operator in operators_in(plan))
        number = self._binding.add_subplan(plan)
        operands = (*way.bindings, *inherited)
        return Subquery(
            operands, use, number, slots, Aside(list(plan.exprs)), is_random, span=written.span
        )


class Unnested(Expr, frozen=True):
    """`unnest(...)` in a select list, until the binder has made an operator for it."""

    operand: Expr


_METHODS: dict[type[Node], Callable[[ExpressionBinder, Any, Clause], Expr]] = {
    Path: ExpressionBinder._path,
    nodes.Literal: ExpressionBinder._literal,
    nodes.Star: ExpressionBinder._star,
    nodes.Subscript: ExpressionBinder._subscript,
    **dict.fromkeys((nodes.ListExpr, nodes.MapExpr, nodes.BagExpr), ExpressionBinder._container),
    **dict.fromkeys((nodes.IonLiteral, nodes.Option), ExpressionBinder._unsupported),
    **dict.fromkeys((nodes.And, nodes.Or), ExpressionBinder._connective),
    nodes.Not: ExpressionBinder._not,
    nodes.Compare: ExpressionBinder._compare,
    nodes.Between: ExpressionBinder._test,
    nodes.In: ExpressionBinder._in,
    nodes.Is: ExpressionBinder._is,
    **dict.fromkeys((nodes.Like, nodes.Matches), ExpressionBinder._like),
    nodes.Same: ExpressionBinder._same,
    **dict.fromkeys((nodes.Arithmetic, nodes.Sign), ExpressionBinder._operator),
    nodes.Interval: ExpressionBinder._interval,
    nodes.Cast: ExpressionBinder._cast,
    nodes.Case: ExpressionBinder._case,
    Call: ExpressionBinder._call,
    ast.CallWithClauses: ExpressionBinder._set_call,
}


def has_set_call(*roots: Node | None) -> bool:
    return any(isinstance(node, SetCall) for node in walk(*roots))


def _audits_of_truth(value: Expr | None) -> Iterator[bound.Audited]:
    """Those that count when this very value is true. A column may have other uses, so has none."""
    parts: Sequence[Expr | None] = ()
    if isinstance(value, bound.Audited):
        yield from [value] * value.outcome
        parts = [value.condition]
    elif isinstance(value, nodes.Case):
        parts = [*value.results, value.otherwise]
    elif isinstance(value, Subquery) and value.use == "scalar":
        parts = value.results()
    for part in parts:
        yield from _audits_of_truth(part)


def _audits_of_falsehood(value: Expr) -> Iterator[bound.Audited]:
    """Those that count when this very value is false, also if it is cast or has become a column."""
    if isinstance(value, bound.Audited) and not value.outcome:
        yield value
    elif isinstance(value, nodes.Cast):
        yield from _audits_of_falsehood(value.operand)
    elif isinstance(value, Column) and len(value.field.definitions) == 1:
        yield from _audits_of_falsehood(value.field.definitions[0])


def _beside_time(operand: Expr) -> Expr:
    is_given = is_written_value(operand) and not isinstance(operand, nodes.BagExpr)
    return bound.Instant(operand, "written", span=operand.span) if is_given else operand


def _as_instants(exprs: Any, are_timed: list[bool]) -> list[Expr]:
    return [bound.Instant(e) if timed else e for e, timed in zip(exprs, are_timed, strict=True)]


def _check_not_escaping(path: Path, scopes: list[Scope], owner: Scope) -> None:
    """Refuse an outer name without its alias, in a query over a subquery that lacks the name.

    Otherwise `id IN (SELECT id FROM t)`, where `t` has no `id`, would hold for every row.
    """
    passed = (relation for scope in scopes[: scopes.index(owner)] for relation in scope.relations)
    if any(not relation.is_value for relation in passed):
        likely = sorted(owner.relations, key=lambda r: (path.name not in r.columns, not r.is_open))
        outer = to_sql(Path(likely[0].alias if likely else "alias", path.parts))
        advice = f"For the enclosing query's, write {outer}."
        raise refuse(f"There is no column {as_typed(path)}. {advice}", path.span)


def _alias_meant(path: Path, clause: Clause) -> Path | None:
    """The path with the alias that SQL would find for its first name, since SQL ignores case."""
    aliases = {name: name for name in (*clause.aliases, *clause.hidden_aliases)}
    for scope, _ in clause.scope.outwards():
        aliases |= {name: name for name in scope.variables}
        for relation in scope.relations if path.steps else ():
            aliases[relation.alias] = relation.alias
            if relation.source and relation.source.table:
                aliases.setdefault(relation.source.table.name, relation.alias)
    alike = (alias for name, alias in aliases.items() if name.casefold() == path.name.casefold())
    return next((Path(alias, path.steps) for alias in alike if alias != path.name), None)


def _is_constant(expr: Expr) -> bool:
    """Whether the statement's text alone decides its value."""
    return is_fixed(expr) and not any(
        isinstance(node, nodes.Parameter | Outer | Subquery | Column)
        or (isinstance(node, Call) and FUNCTIONS[node.name].reads_clock)
        for node in walk(expr)
    )


def _continues(base: Expr) -> bool:
    """Whether a path already has a wildcard, so that a further step applies to each match."""
    while isinstance(base, nodes.Subscript):
        base = base.base
    return isinstance(base, nodes.Star)


def _is_only_table(name: str, clause: Clause) -> bool:
    relations = clause.scope.relations
    return len(relations) == 1 and relations[0].may_hide_attribute and relations[0].alias == name


def _is_row(expr: Expr) -> bool:
    """A list that names attributes, as in `(a, b) = (1, 2)`, is compared member by member."""
    return (
        isinstance(expr, nodes.ListExpr)
        and len(expr.members) > 1
        and bool(nodes.attribute_names(expr))
    )


def _row_comparison(symbol: str, left: nodes.ListExpr, right: nodes.ListExpr) -> Expr:
    if len(left.members) != len(right.members):
        raise refuse("The two rows have different lengths", right.span)
    for node in walk(left, right):  # members are repeated below, so nesting would be exponential
        if isinstance(node, nodes.Compare | nodes.In) and _is_row(next(nodes.children(node))):  # type: ignore[arg-type]
            raise refuse("A row cannot hold another comparison of rows", node.span)
    pairs = list(zip(left.members, right.members, strict=True))
    equal = [nodes.Compare("=", one, two, span=one.span) for one, two in pairs]
    if symbol in ("=", "<>"):
        return nodes.Not(nodes.And(tuple(equal))) if symbol == "<>" else nodes.And(tuple(equal))
    symbols = [symbol[0]] * (len(pairs) - 1) + [symbol]
    decided = (
        nodes.And((*equal[:n], nodes.Compare(symbols[n], one, two, span=one.span)))
        for n, (one, two) in enumerate(pairs)
    )
    return nodes.Or(tuple(decided), span=left.span)


def _unknown_type(name: str, expr: Expr) -> Exception:
    return refuse(f"Unknown type: {name}", expr.span, f"The types are {_SHOWN_TYPES}.")
