"""Binds expressions: resolves their names, checks their forms, and lowers shorthand."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict, replace

from partiql.engine.errors import ValidationException, refuse
from partiql.engine.executor.operators import Project, operators_in
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions import bound
from partiql.engine.expressions.aggregates import AGGREGATES
from partiql.engine.expressions.analysis import (
    is_fixed,
    is_predicate,
    is_volatile,
    is_written_value,
    may_be_time,
)
from partiql.engine.expressions.bound import ColumnRef, Opaque, Outer, SetCall, fields_in
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.expressions.operators import TYPE_NAMES
from partiql.engine.expressions.windows import WINDOW_FUNCTIONS
from partiql.engine.planner import calls
from partiql.engine.planner.checks import Checks, Comparison, FixedTest, NameUse, string_hint
from partiql.engine.planner.effects import HARMLESS
from partiql.engine.planner.scope import (
    UNCHANGED,
    Binding,
    BoundQuery,
    Clause,
    Correlation,
    as_typed,
    outer_values,
)
from partiql.engine.statement_cache import literal_value
from partiql.engine.values.model import FALSE, TRUE
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Call, Expr, Node, Path, base_type, conjuncts, map_children, walk
from partiql.grammar.printer import to_sql

_NEVER_BOOLEAN = (nodes.Literal, nodes.Arithmetic, nodes.Sign, nodes.ListExpr, nodes.MapExpr)
_COMPARISONS = (nodes.Compare, nodes.Between, nodes.In, nodes.Same)
_TESTS = (*_COMPARISONS, nodes.Like, nodes.Matches, nodes.Is, nodes.Not, nodes.And, nodes.Or)
_IN_SQL: dict[type, Callable[..., Expr]] = {
    nodes.Compare: bound.SqlCompare,
    nodes.Between: bound.SqlBetween,
    nodes.In: bound.SqlIn,
    nodes.Like: bound.SqlLike,
    nodes.Matches: bound.SqlMatches,
}
_OPPOSITES = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_TIME_TYPES = ("DATE", "TIMESTAMP", "TIMESTAMPTZ", "INTERVAL")
_SHOWN_TYPES = "STRING, NUMBER, INT, BOOLEAN, BINARY, LIST, MAP, and for a cast DATE and TIMESTAMP"
_TAKE_A_LIST = ("coll_", "list_", "array_", "cardinality", "size", "to_set")

QueryBinder = Callable[[ast.Query, Correlation, bool], BoundQuery]
"""Binds a subquery. Its last argument says that the columns go by position, so that their names may
repeat."""


class ExpressionBinder:
    def __init__(self, binding: Binding, checks: Checks, bind_query: QueryBinder) -> None:
        self._binding = binding
        self._checks = checks
        self._defaults = checks.defaults
        self._bind_query = bind_query

    def bind(self, expr: Any, clause: Clause) -> Any:
        """Binds an expression where a value is expected."""
        if type(expr) in _TESTS or (type(expr) is Call and is_predicate(expr)):
            # Only a write needs to know that a value such as `x = 1` was false by default.
            return self._defaults.audited(self._condition(expr, clause), self._binding.is_write)
        if method := _METHODS.get(type(expr)):
            return method(self, expr, clause)
        if isinstance(expr, ast.Query):
            return self._subquery(expr, clause)
        return map_children(expr, self.bind, clause)

    def operand(self, expr: Expr, clause: Clause, use: str = "scalar") -> Any:
        """Binds an operand. There a subquery stands for one value, even with SELECT VALUE."""
        if isinstance(expr, ast.Query):
            return self._subquery(expr, clause, use)
        return self.bind(expr, clause)

    def collection(self, expr: Expr, clause: Clause) -> Any:
        """Binds an expression where a list is expected. There a subquery stands for all rows."""
        return self.operand(expr, clause, "list")

    def terms(self, condition: Expr | None, clause: Clause) -> tuple[list[Expr], list[Expr]]:
        """Binds a filter. Gives its conjuncts, which the optimizer may move, and the audits that
        count the matches by default among the rows that pass them all."""
        terms: list[Expr] = []
        audits: list[Expr] = []
        for written in conjuncts(condition):
            clause.scope.ties.append(set())
            term = self._condition(written, clause)
            terms += conjuncts(term)
            if (audit := self._defaults.audited(term)) is not term:
                audits.append(replace(audit, has_passed=True))
        return terms, audits

    # Names and literals

    def _path(self, path: Path, clause: Clause) -> Expr:
        scope = clause.scope
        if (named := clause.aliases.get(path.name)) and not scope.relation(path.name):
            # With `upper(a) AS a`, the `a` in a second `upper(a)` is the attribute.
            is_own_input = path.name in nodes.attribute_names(named.written)
            if not (path.steps or (is_own_input and not has_set_call(named.expr))):
                return named.expr
        found, owner, is_bare = scope.resolve(path, self._binding)
        if found is None and not any(outer.relations for outer in scope.outwards()):
            place = "a SELECT without FROM" if clause.takes_aggregates else clause.name
            message = f"{as_typed(path)} names an attribute, but {place} has no item"
            raise refuse(message, path.span, string_hint(path))
        found = found or nodes.Missing(span=path.span)
        self._checks.names.append(NameUse(path, found, clause, owner, is_bare))
        return scope.imported(found, owner, self._binding)

    def check_name(self, path: Path, clause: Clause, risk: int = HARMLESS) -> None:
        """Has the run check the spelling of a name that it need not evaluate, as after EXCLUDE."""
        # A name that is only checked may belong to several sources.
        with suppress(ValidationException):
            fields = fields_in(self._path(path, clause))
            if risk and self._binding.is_write:
                self._checks.risks |= dict.fromkeys([*fields, id(path.span)], risk)
            for field in fields:
                if field.read:
                    field.read.watched.append(field)

    def _literal(self, literal: nodes.Literal, clause: Clause) -> Expr:
        """A literal that is the same in every run of the plan becomes a constant. Unlike slots,
        equal constants are equal nodes, so `x + 1` in the select list matches it in GROUP BY."""
        value = self._binding.template.fixed_literals.get(literal.slot)
        if literal.slot < 0:  # The literal comes from a view, so this statement has no slot for it.
            value = literal_value(literal.text, literal.sign)
        return nodes.Constant(value, span=literal.span) if value else literal

    def _star(self, star: nodes.Star, clause: Clause) -> Expr:
        if star.base is None:
            raise refuse("* stands only in the select list and in COUNT(*)", star.span)
        base = self.collection(star.base, clause)
        step = nodes.Star(None, star.in_brackets)
        if isinstance(base, bound.Each) and _has_wildcard(star.base):
            return replace(base, steps=(*base.steps, step))
        return bound.Each(base, (step,), span=star.span)

    def _subscript(self, expr: nodes.Subscript, clause: Clause) -> Expr:
        base, index = self.bind(expr.base, clause), self.bind(expr.index, clause)
        if isinstance(base, bound.Each) and _has_wildcard(expr.base):
            return replace(base, steps=(*base.steps, index))
        return nodes.Subscript(base, index, span=expr.span)

    def _unsupported(self, expr: Expr, clause: Clause) -> Expr:
        if isinstance(expr, nodes.Option):
            hint = "Give the arguments in order. Only read_csv and its like take names."
            raise refuse("A named argument is not supported here", expr.span, hint)
        hint = "Write \"name\" or 'text'."
        raise refuse("Ion literals, in backticks, are not supported", expr.span, hint)

    # Conditions

    def _condition(self, expr: Expr, clause: Clause) -> Any:
        """Binds a condition, or one part of it. The caller has the whole condition audited."""
        if isinstance(expr, _NEVER_BOOLEAN):
            raise refuse(f"{to_sql(expr)[:60]} is not a condition", expr.span)
        if isinstance(expr, Path):  # `archived` is `archived = true`
            test = nodes.Compare("=", expr, nodes.Constant(TRUE), span=expr.span)
            return self._test(test, clause, expr)
        if not isinstance(expr, (*_TESTS, Call)):
            return self.operand(expr, clause)
        found = _METHODS[type(expr)](self, expr, clause)
        if clause.name == "WHERE" and isinstance(expr, _COMPARISONS) and _is_constant(found):
            self._note_quoted_operand(next(nodes.children(expr)))
        return found

    def _connective(self, expr: nodes.And | nodes.Or, clause: Clause) -> Any:
        return map_children(expr, self._condition, clause)

    def _not(self, expr: nodes.Not, clause: Clause) -> Expr:
        operand = self._condition(expr.operand, clause)
        self._defaults.add_not(operand, expr)
        return replace(expr, operand=operand)

    def _test(self, test: Any, clause: Clause, written: Expr | None = None) -> Any:
        """Binds a comparison, BETWEEN, IN, LIKE or `~`. If it tests one attribute against written
        values, it has DynamoDB's two outcomes. Any other has SQL's three."""
        is_in = isinstance(test, nodes.In)
        found = map_children(test, self.operand, clause)
        operands: list[Any] = list(nodes.children(found))
        if isinstance(test, nodes.Like | nodes.Matches):
            self._note_if_fixed("LIKE" if type(test) is nodes.Like else "~", clause, *operands[:2])
        elif any(map(may_be_time, operands)):
            found = map_children(found, _beside_time)
        for other in operands[1:]:
            self._checks.comparisons.append(Comparison(written or test, operands[0], other, is_in))

        typed: list[Any] = list(nodes.children(test))
        unwritten = [operand for operand in typed if not is_written_value(operand)]
        if len(unwritten) == 1 and _is_attribute(path := unwritten[0]):
            subject = operands[typed.index(path)]
            if isinstance(subject, Call):  # For `size(tags)`, the attribute is `tags`.
                subject, path = subject.arguments[0], _attribute_in(path)
            self._defaults.add_test(found, subject, written or test, path)
            return found
        if is_in and isinstance(test.choices, nodes.ListExpr):
            unwritten = [test.operand, *test.choices.members]
        if sum(map(_is_attribute, unwritten)) > 1:
            self._checks.differences["there a = b and a <> b can be true of NULL"] = None
        return _IN_SQL[type(test)](**asdict(found))

    def _lowered_to(self, expr: Expr, plain: Expr, clause: Clause) -> Any:
        self._defaults.lowered[id(expr)] = plain
        return self._condition(plain, clause)

    def _compare(self, expr: nodes.Compare, clause: Clause) -> Any:
        symbol, left, right = expr.operator, expr.left, expr.right
        match right:
            case Call("any" | "some" | "all" as word, (choices,)):
                return self._quantified(expr, word == "all", choices, clause)
            case nodes.Constant(value) if isinstance(left, _TESTS) and value in (TRUE, FALSE):
                if symbol in ("=", "<>"):  # `(a = 1) = false` is `NOT a = 1`.
                    is_same = (symbol == "=") == (value == TRUE)
                    return self._lowered_to(expr, left if is_same else nodes.Not(left), clause)
            case nodes.ListExpr() if isinstance(left, nodes.ListExpr) and _is_row(left):
                return self._lowered_to(expr, _row_comparison(symbol, left, right), clause)
        if nodes.Missing in (type(left), type(right)):
            raise refuse("MISSING must be compared using IS operator", expr.span)
        if isinstance(left, nodes.ListExpr) and symbol not in ("=", "<>"):
            raise refuse("Lists have no order in a condition", expr.span)
        return self._test(expr, clause)

    def _quantified(self, expr: nodes.Compare, is_all: bool, choices: Expr, clause: Clause) -> Any:
        """`x > ALL (...)` is `NOT x <= ANY (...)`, and `x = ANY (...)` is `x IN (...)`."""
        if is_all:
            opposite = Call("any", (choices,), span=expr.right.span)
            test = nodes.Compare(_OPPOSITES[expr.operator], expr.left, opposite, span=expr.span)
            return self._lowered_to(expr, nodes.Not(test, span=expr.span), clause)
        if expr.operator == "=":
            return self._lowered_to(expr, nodes.In(expr.left, choices, span=expr.span), clause)
        members = self.operand(choices, clause, "all choices")
        return bound.AnyOf(expr.operator, self.operand(expr.left, clause), members, span=expr.span)

    def _in(self, expr: nodes.In, clause: Clause) -> Any:
        if isinstance(expr.choices, ast.Query):
            return self._in_subquery(expr, expr.choices, clause)
        is_row = _is_row(expr.operand)
        members = expr.choices.members if isinstance(expr.choices, nodes.ListExpr) else ()
        if is_row and members and all(isinstance(member, nodes.ListExpr) for member in members):
            tests = tuple(nodes.Compare("=", expr.operand, m, span=expr.span) for m in members)
            return self._lowered_to(expr, nodes.Or(tests, span=expr.span), clause)
        # `x IN (y)` becomes `x = y`, which a join can answer by key.
        if len(members) == 1 and not is_written_value(members[0]):
            test = nodes.Compare("=", expr.operand, members[0], span=expr.span)
            return self._lowered_to(expr, test, clause)
        found = self._test(expr, clause)
        return replace(found, is_row=True) if is_row and isinstance(found, bound.SqlIn) else found

    def _in_subquery(self, expr: nodes.In, query: ast.Query, clause: Clause) -> Expr:
        operand, is_row = self.operand(expr.operand, clause), _is_row(expr.operand)
        parts = operand.members if is_row else (operand,)
        choices = self._subquery(query, clause, "choices", len(parts))
        pairs = list(zip(parts, choices.results(), strict=True))
        self._checks.comparisons += (Comparison(expr, *pair) for pair in pairs)
        if is_row and any(timed := [may_be_time(one) or may_be_time(two) for one, two in pairs]):
            # A row is hashed as a whole, so text that stands beside a time is read as one first.
            plan: Any = self._binding.subplans[choices.number]
            plan.exprs[:] = _as_instants(plan.exprs, timed)
            operand = replace(operand, members=tuple(_as_instants(parts, timed)))
        return bound.SqlIn(operand, choices, is_row, span=expr.span)

    def _is(self, expr: nodes.Is, clause: Clause) -> Expr:
        name = base_type(expr.type)
        if name != "MISSING" and TYPE_NAMES.get(name, "DATE") in _TIME_TYPES:
            raise _unknown_type(expr.type, expr)
        inner = replace(clause, expects_absence=True) if name == "MISSING" else clause
        operand = self._under_is(expr.operand, inner)
        self._note_if_fixed("IS", clause, operand)
        if name == "NULL" and not self._binding.is_strict:
            self._checks.differences["there an absent attribute IS NOT NULL"] = None
            return bound.IsNull(operand, span=expr.span)
        return nodes.Is(operand, name, span=expr.span)

    def _same(self, expr: nodes.Same, clause: Clause) -> Any:
        found = map_children(expr, self._under_is, clause)
        self._checks.comparisons.append(Comparison(expr, found.left, found.right))
        return found

    def _under_is(self, expr: Expr, clause: Clause) -> Any:
        """`(x <> 1) IS TRUE` says outright what it means, so the test in it is not audited."""
        return (self._condition if is_predicate(expr) else self.operand)(expr, clause)

    def _note_if_fixed(self, name: str, clause: Clause, *operands: Expr) -> None:
        """Notes a test such as `'phone' IS NULL`, where the string was surely meant for a name."""
        relations = (r for scope in clause.scope.outwards() for r in scope.relations)
        if any(not relation.is_value for relation in relations) and all(map(is_fixed, operands)):
            chooses_rows = clause.name in ("WHERE", "ON", "HAVING")
            self._checks.fixed_tests.append(FixedTest(name, operands[0], chooses_rows))

    def _note_quoted_operand(self, operand: Node) -> None:
        """Notes the string in `lower('name') <> 'ann'`. `'name' <> 'ann'` has its own message."""
        strings = (n for n in walk(operand) if isinstance(n, nodes.Literal) and n.text[0] == "'")
        if (string := next(strings, None)) and string is not operand:
            name = operand.name if isinstance(operand, Call) else "The condition"
            self._checks.fixed_tests.append(FixedTest(name, string, False))

    # Operators and functions

    def _operator(self, expr: Expr, clause: Clause) -> Any:
        return map_children(expr, self.operand, clause)

    def _interval(self, expr: nodes.IntervalLiteral, clause: Clause) -> Any:
        if not expr.unit:
            return nodes.Cast(self.operand(expr.amount, clause), "INTERVAL", span=expr.span)
        unit = nodes.Constant({"S": expr.unit}, span=expr.span)
        return self._call(Call("to_interval", (expr.amount, unit), span=expr.span), clause)

    def _cast(self, expr: nodes.Cast, clause: Clause) -> Any:
        if TYPE_NAMES.get(base_type(expr.type), "NULL") == "NULL":
            raise _unknown_type(expr.type, expr)
        if not re.fullmatch(r"[^(]+(\(\d{1,9}(,\d{1,9})?\))?", expr.type):
            raise refuse("The size of a type is a whole number", expr.span)
        return self._operator(expr, clause)

    def _case(self, expr: nodes.Case, clause: Clause) -> Expr:
        results = tuple([self.bind(result, clause) for result in expr.results])
        otherwise = expr.otherwise and self.bind(expr.otherwise, clause)
        subject, tests = expr.subject and self.operand(expr.subject, clause), []
        for typed in expr.tests:
            if subject:
                value = self.operand(typed, clause)
                is_dynamodbs = _is_attribute(expr.subject) and is_written_value(typed)
                tests.append(bound.When(value, not is_dynamodbs, span=expr.span))
                self._checks.comparisons.append(Comparison(expr, subject, value))
            elif isinstance(typed, _NEVER_BOOLEAN):  # The PartiQL standard takes `WHEN 1` for false
                tests.append(self.bind(typed, clause))
            else:
                tests.append(self._whole_condition(typed, clause))
        return nodes.Case(subject, tuple(tests), results, otherwise, span=expr.span)

    def _whole_condition(self, expr: Expr, clause: Clause) -> Any:
        return self._defaults.audited(self._condition(expr, clause))

    def _call(self, call: Call, clause: Clause) -> Any:
        if special := self._special_form(call, clause):
            return special
        if call.name in AGGREGATES or call.name in WINDOW_FUNCTIONS:
            return self._set_call(ast.CallWithClauses(call, span=call.span), clause)
        function, typed = calls.function_of(call), call.arguments
        if function.names[0] == "if":
            case = nodes.Case(None, typed[:1], typed[1:2], typed[2], span=call.span)
            return self._case(case, clause)
        inner = replace(clause, expects_absence=True) if function.handles_absence else clause
        bind = self.collection if call.name.startswith(_TAKE_A_LIST) else self.bind
        found = map_children(call, bind, inner)
        if function.is_predicate or call.name == "size":
            self._note_if_fixed(call.name, clause, *found.arguments)
        if call.name == "begins_with":
            self._checks.comparisons.append(Comparison(call, *found.arguments))
        if function.has_two_values:  # In `contains(?, x)`, the attribute comes second.
            place = int(is_written_value(typed[0]))
            self._defaults.add_test(found, found.arguments[place], call, typed[place])
        return found

    def _special_form(self, call: Call, clause: Clause) -> Any:
        """Binds a call that is no plain application of a function. Gives None for any other."""
        name, span, relations = call.name, call.span, clause.scope.relations
        match name, call.arguments:
            case "exists", (ast.Query() as query,):
                return self._subquery(query, clause, "exists")
            case "array" | "list", (ast.Query() as query,):
                return self._subquery(query, clause, "list")
            case "grouping" | "grouping_id", (_, *_) if clause.takes_aggregates:
                keys = tuple([self.bind(key, clause) for key in call.arguments])
                return SetCall("grouping", keys, span=span)
            case "unnest", (value,) if clause.name == "the select list":
                return Unnested(self.collection(value, replace(clause, name="unnest")), span=span)
            case "keys" | "item_size", (() | (nodes.Star(None),)):
                if len(relations) != 1:
                    raise refuse(f"{name} needs a map, or the alias of a table", span)
                item = relations[0].whole(Path(relations[0].alias, span=span))
                return Call(name, (item,), span=span)
            case "keys" | "item_size" | "to_json", (Path(table, ()),) if len(relations) == 1:
                # Elsewhere, the name of a query's only table stands for an attribute.
                if relations[0].may_hide_attribute and relations[0].alias == table:
                    return Call(name, (relations[0].whole(Path(table, span=span)),), span=span)
        return (plain := calls.without_shorthand(call)) and self.bind(plain, clause)

    def _set_call(self, whole: ast.CallWithClauses, clause: Clause) -> Expr:
        call, order_by = calls.checked_set_call(whole, clause)
        inner = replace(clause, name="a window function", windows=None)
        if not whole.over:
            inner = replace(inner, name="another aggregate", takes_aggregates=False, aliases={})
        operands = tuple(self._set_operands(call, inner))
        is_outer = any(isinstance(node, Outer) for node in walk(*operands))
        if is_outer and not (whole.over or fields_in(*operands)):
            # SQL would aggregate over the enclosing query's rows, and PartiQL over the subquery's.
            message = f"{call.name.upper()} names only attributes of an enclosing query"
            raise refuse(message, call.span, "Move it out of the subquery.")
        condition = whole.filter and self._whole_condition(whole.filter, inner)
        order = tuple([self.bind(term, inner) for term in order_by])
        window = whole.over and self.bind(calls.whole_window(whole.over, clause), inner)
        if window and window.frame:
            calls.check_frame(window.frame)
        parts = operands, call.distinct, condition, order, window, whole.ignore_nulls
        return SetCall(call.name, *parts, span=call.span)

    def _set_operands(self, call: Call, clause: Clause) -> Iterator[Expr]:
        kinds = AGGREGATES[call.name].types if call.name in AGGREGATES else ["any"] * 3
        for argument, kind in zip(call.arguments, kinds, strict=False):
            value = self.bind(argument, clause)
            if kind in ("amount", "number", "boolean"):
                # A total that skipped a mistyped value would be wrong, so such a value is refused.
                value = bound.Expect(value, kind, call.name, span=call.span)
                for node in _summed(value):
                    self._binding.refusals[id(node.span)] = UNCHANGED * self._binding.is_write
            yield value

    # Subqueries

    def _subquery(
        self, written: ast.Query, clause: Clause, use: str = "", width: int = 1
    ) -> Subquery:
        """Without a `use`, one column stands for one value, and anything else for a list."""
        if clause.name == "RETURNING":
            raise refuse("A subquery cannot stand in RETURNING", written.span)
        correlation = Correlation(clause.scope)
        query = self._bind_query(written, correlation, use in ("exists", "choices"))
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
        slots = tuple(slot.slot for slot in correlation.slots)
        inherited = [outer for outer in outer_values(plan) if outer.slot not in slots]
        is_random = any(is_volatile(*operator.expressions()) for operator in operators_in(plan))
        number = self._binding.add_subplan(plan)
        operands = (*correlation.bindings, *inherited)
        return Subquery(
            operands, use, number, slots, Opaque(list(plan.exprs)), is_random, span=written.span
        )


class Unnested(Expr, frozen=True):
    """`unnest(...)` in a select list, until the binder has made an operator for it."""

    operand: Expr


_METHODS: dict[type[Node], Callable[[ExpressionBinder, Any, Clause], Any]] = {
    Path: ExpressionBinder._path,
    nodes.Literal: ExpressionBinder._literal,
    nodes.Star: ExpressionBinder._star,
    nodes.Subscript: ExpressionBinder._subscript,
    **dict.fromkeys((nodes.IonLiteral, nodes.Option), ExpressionBinder._unsupported),
    **dict.fromkeys((nodes.And, nodes.Or), ExpressionBinder._connective),
    nodes.Not: ExpressionBinder._not,
    nodes.Compare: ExpressionBinder._compare,
    **dict.fromkeys((nodes.Between, nodes.Like, nodes.Matches), ExpressionBinder._test),
    nodes.In: ExpressionBinder._in,
    nodes.Is: ExpressionBinder._is,
    nodes.Same: ExpressionBinder._same,
    **dict.fromkeys((nodes.Arithmetic, nodes.Sign), ExpressionBinder._operator),
    nodes.IntervalLiteral: ExpressionBinder._interval,
    nodes.Cast: ExpressionBinder._cast,
    nodes.Case: ExpressionBinder._case,
    Call: ExpressionBinder._call,
    ast.CallWithClauses: ExpressionBinder._set_call,
}


def has_set_call(*roots: Node | None) -> bool:
    return any(isinstance(node, SetCall) for node in walk(*roots))


def _summed(value: Expr) -> Iterator[Node]:
    """The nodes whose results end up in a sum, also through a subquery's `price * qty AS cost`.

    A condition is not among them: `SUM(CASE WHEN x > 1 THEN ...)` may meet any `x`.
    """
    pending: list[Any] = [value]
    while pending:
        if not is_predicate(node := pending.pop()):
            yield node
            is_searched_case = isinstance(node, nodes.Case) and not node.subject
            pending += [*node.results, node.otherwise] if is_searched_case else nodes.children(node)
            pending = list(filter(None, pending))
    for field in bound.ancestors(fields_in(value)):
        nested = walk(*field.definitions)
        yield from (node for node in nested if isinstance(node, nodes.Arithmetic | nodes.Sign))


def _attribute_in(operand: Any) -> Any:
    """DynamoDB tests `size(tags)` as it tests an attribute."""
    is_size = isinstance(operand, Call) and operand.name == "size" and len(operand.arguments) == 1
    return operand.arguments[0] if is_size else operand


def _is_attribute(operand: Any) -> bool:
    return isinstance(_attribute_in(operand), Path)


def _beside_time(operand: Expr) -> Expr:
    """A written value that is compared with a time is read as a time."""
    is_given = is_written_value(operand) and not isinstance(operand, nodes.BagExpr)
    return bound.Instant(operand, "written", span=operand.span) if is_given else operand


def _as_instants(exprs: Any, are_timed: list[bool]) -> list[Expr]:
    return [bound.Instant(e) if timed else e for e, timed in zip(exprs, are_timed, strict=True)]


def _is_constant(expr: Expr) -> bool:
    """Whether the statement's text alone decides the value."""
    return is_fixed(expr) and not any(
        isinstance(node, nodes.Parameter | Outer | Subquery | ColumnRef)
        or (isinstance(node, Call) and FUNCTIONS[node.name].reads_clock)
        for node in walk(expr)
    )


def _has_wildcard(path: Expr) -> bool:
    """Whether a path has a step such as `[*]`, so that each further step applies to every match."""
    while isinstance(path, nodes.Subscript):
        path = path.base
    return isinstance(path, nodes.Star)


def _is_row(expr: Node) -> bool:
    """A list that names attributes, as in `(a, b) = (1, 2)`, is compared member by member."""
    is_list = isinstance(expr, nodes.ListExpr) and len(expr.members) > 1
    return is_list and bool(nodes.attribute_names(expr))


def _row_comparison(symbol: str, left: nodes.ListExpr, right: nodes.ListExpr) -> Expr:
    """`(a, b) < (1, 2)` as `a < 1 OR a = 1 AND b < 2`, and likewise for the other operators."""
    if len(left.members) != len(right.members):
        raise refuse("The two rows have different lengths", right.span)
    for node in walk(left, right):  # Members are repeated below, so nesting would be exponential.
        if isinstance(node, nodes.Compare | nodes.In) and _is_row(next(nodes.children(node))):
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
