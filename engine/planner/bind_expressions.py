"""Binds expressions: resolves their names, checks their forms, and lowers shorthand."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace as changed
from typing import Any

from msgspec.structs import replace

from partiql.engine.errors import ValidationException, refuse
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions.aggregates import AGGREGATES
from partiql.engine.expressions.bound import Column, Each, IsNull, NotNull, Outer, SetCall
from partiql.engine.expressions.evaluate import is_fixed
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.expressions.operators import TYPE_NAMES
from partiql.engine.expressions.windows import WINDOW_FUNCTIONS
from partiql.engine.planner import calls
from partiql.engine.planner.logical import Query, QuerySource, TableSource, sources_in
from partiql.engine.planner.readings import Reading
from partiql.engine.planner.scope import (
    Clause,
    Correlation,
    Environment,
    Scope,
    import_value,
    member_of,
)
from partiql.engine.planner.slips import NameUse, Uses, as_typed, string_hint
from partiql.engine.planner.temporal import as_instants, is_interval, multiplied
from partiql.engine.values.model import TRUE
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Call, Expr, Node, Path, base_type, conjuncts, map_children, walk
from partiql.grammar.printer import to_sql

_NEVER_BOOLEAN = (nodes.Literal, nodes.Arithmetic, nodes.Sign, nodes.ListExpr, nodes.MapExpr)
_COMPARISONS = (nodes.Compare, nodes.Between, nodes.In, nodes.Same)
_EXAMPLES = {"text": {"S": ""}, "number": {"N": "0"}, "int": {"N": "0"}}
"""A value of each type in a signature that admits only one of DynamoDB's types."""
_SHOWN_TYPES = "STRING, NUMBER, INT, BOOLEAN, BINARY, LIST, MAP, and for a cast DATE and TIMESTAMP"

SubqueryBinder = Callable[[ast.Query, Correlation], Query]


class ExpressionBinder:
    """`reading` says how conditions are understood. A write binds its statement in several."""

    def __init__(
        self, environment: Environment, reading: Reading, bind_query: SubqueryBinder
    ) -> None:
        self.reading = reading
        self._environment = environment
        self._bind_query = bind_query
        self.enclosing: list[Query] = []
        """The queries that are being bound, the outermost first."""
        self.uses = Uses()

    @property
    def depth(self) -> int:
        return len(self.enclosing)

    def terms(self, expr: Expr | None, clause: Clause) -> list[Expr]:
        """The conjuncts of a condition, in this binder's reading."""
        bound = conjuncts(self.condition(expr, clause)) if expr else ()
        flat = [part for term in bound for part in conjuncts(term)]
        return [self.reading.condition(term, self.depth, self._environment) for term in flat]

    def as_read(self, value: Expr) -> Expr:
        """A bound value in this binder's reading, for the conditions that it may hold."""
        read: Expr = self.reading.value(value, self.depth, self._environment)
        return read

    def condition(self, expr: Expr, clause: Clause) -> Expr:
        if isinstance(expr, _NEVER_BOOLEAN):
            raise refuse(f"{to_sql(expr)[:60]} is not a condition", expr.span)
        bound: Expr = self.bind(expr, clause)
        if isinstance(expr, Path):
            self.uses.compared(expr, bound, nodes.Constant(TRUE))
        if clause.name == "WHERE" and isinstance(expr, _COMPARISONS) and _is_constant(bound):
            self._note_quoted_operand(next(nodes.children(expr)))
        return bound

    def bind(self, expr: Any, clause: Clause) -> Any:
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

    # Names

    def _path(self, path: Path, clause: Clause) -> Expr:
        if path.name in clause.aliases and not clause.scope.source(path.name):
            typed, bound = clause.aliases[path.name]
            # With `upper(a) AS a`, the `a` in a second `upper(a)` is the attribute.
            is_own_input = path.name in nodes.attribute_names(typed) and not has_set_call(bound)
            if not (is_own_input or path.steps):
                return bound
        scopes = list(clause.scope.outwards())
        is_column = not path.steps and any(path.name in s.columns for s in clause.scope.sources)
        reach = scopes[:1] if is_column else scopes
        qualified = ((s.qualified(path, self._environment, not way), s, way) for s, way in reach)
        found, scope, way = next((entry for entry in qualified if entry[0]), (None, *scopes[0]))
        if is_bare := found is None:
            # A bare name goes outwards only past scopes that are sure not to have it.
            bare = ((s.unqualified(path), s, way) for s, way in scopes)
            found, scope, way = next((entry for entry in bare if entry[0]), (None, *scopes[0]))
        if is_bare and way and found:
            _check_not_escaping(path, found, [inner for inner, _ in scopes], scope)
        if found is None and not any(outer.sources for outer, _ in scopes):
            place = "a SELECT without FROM" if clause.takes_aggregates else clause.name
            message = f"{as_typed(path)} names an attribute, but {place} has no item"
            raise refuse(message, path.span, string_hint(path))
        found = found or nodes.Missing(span=path.span)
        if isinstance(found, Column) and not found.steps:
            source = self._environment.sources[found.source]
            self.uses.whole_items.append((path, member_of(source, path.parts, path)))
        further = [outer for outer, _ in scope.outwards()][1:] if is_bare else []
        is_alias = is_bare and path.name in clause.hidden_aliases
        meant = _alias_meant(path, clause) if is_bare else None
        self.uses.names.append(
            NameUse(path, found, scope, further, is_alias, clause.expects_absence, meant)
        )
        if way is None or isinstance(found, nodes.Missing):
            return found
        return import_value(found, path, way, self.enclosing, self._environment)

    def note_name(self, path: Path, clause: Clause) -> None:
        """Have a name checked that is not evaluated, such as one after EXCLUDE."""
        with suppress(ValidationException):  # several sources may have it
            self._path(path, clause)

    def _literal(self, literal: nodes.Literal, clause: Clause) -> Expr:
        """One that is the same whenever this plan runs becomes a constant, equal to its like."""
        value = self._environment.template.fixed_literals.get(literal.slot)
        return nodes.Constant(value, span=literal.span) if value else literal

    def _star(self, star: nodes.Star, clause: Clause) -> Expr:
        if star.base is None:
            raise refuse("* stands only in the select list and in COUNT(*)", star.span)
        base = self.collection(star.base, clause)
        step = nodes.Star(None, star.in_brackets)
        if isinstance(base, Each) and _continues(star.base):
            return replace(base, steps=(*base.steps, step))
        return Each(base, (step,), span=star.span)

    def _subscript(self, expr: nodes.Subscript, clause: Clause) -> Expr:
        base, index = self.bind(expr.base, clause), self.bind(expr.index, clause)
        if isinstance(base, Each) and _continues(expr.base):
            return replace(base, steps=(*base.steps, index))
        return nodes.Subscript(base, index, span=expr.span)

    def _ion(self, expr: Expr, clause: Clause) -> Expr:
        hint = "Write \"name\" or 'text'."
        raise refuse("Ion literals, in backticks, are not supported", expr.span, hint)

    # Conditions

    def _connective(self, expr: nodes.And | nodes.Or | nodes.Not, clause: Clause) -> Expr:
        return map_children(expr, self.condition, clause)  # type: ignore[no-any-return]

    def _compare(self, expr: nodes.Compare, clause: Clause) -> Expr:
        symbol, left, right = expr.operator, expr.left, expr.right
        match symbol, right:
            case ("=", Call("any" | "some", (choices,))) | ("<>", Call("all", (choices,))):
                test = self._in(nodes.In(left, choices, span=expr.span), clause)
                return test if symbol == "=" else nodes.Not(test, span=expr.span)
        if nodes.Missing in (type(left), type(right)):
            raise refuse("MISSING must be compared using IS operator", expr.span)
        if _is_row(left) and isinstance(right, nodes.ListExpr):
            return self.condition(_row_comparison(symbol, left, right), clause)  # type: ignore[arg-type]
        if isinstance(left, nodes.ListExpr) and symbol not in ("=", "<>"):
            raise refuse("Lists have no order in a condition", expr.span)
        left, right = self._comparable(clause, left, right)
        self.uses.compared(expr, left, right)
        if symbol == "=" and _joins(left, right):
            right = NotNull(right)
        return nodes.Compare(symbol, left, right, span=expr.span)

    def _comparable(self, clause: Clause, *operands: Expr) -> Sequence[Expr]:
        return as_instants([self.operand(one, clause) for one in operands], self._environment)

    def _between(self, expr: nodes.Between, clause: Clause) -> Expr:
        operands = self._comparable(clause, expr.operand, expr.low, expr.high)
        bound = nodes.Between(*operands, span=expr.span)
        self.uses.compared(expr, bound.operand, bound.low)
        self.uses.compared(expr, bound.operand, bound.high)
        return bound

    def _in(self, expr: nodes.In, clause: Clause) -> Expr:
        row = expr.operand if _is_row(expr.operand) else None
        if isinstance(expr.choices, ast.Query):
            operand = self.operand(expr.operand, clause)
            width = len(row.members) if isinstance(row, nodes.ListExpr) else 1
            choices: Expr = self.subquery(expr.choices, clause, "choices", width)
            self.uses.compared(expr, operand, choices, with_members=True)
            is_row = isinstance(operand, nodes.ListExpr) and width > 1
            return nodes.In(NotNull(operand, is_row), choices, span=expr.span)
        members = expr.choices.members if isinstance(expr.choices, nodes.ListExpr) else ()
        if row and members and all(isinstance(member, nodes.ListExpr) for member in members):
            tests = tuple(nodes.Compare("=", row, member, span=expr.span) for member in members)
            return self._connective(nodes.Or(tests, span=expr.span), clause)
        operand, choices = self.operand(expr.operand, clause), self.bind(expr.choices, clause)
        if isinstance(choices, nodes.ListExpr):
            operand, *listed = as_instants([operand, *choices.members], self._environment)
            choices = replace(choices, members=tuple(listed))
        self.uses.compared(expr, operand, choices, with_members=True)
        match choices:
            case nodes.ListExpr((only,)) if _joins(operand, only):  # so that a join can answer it
                return nodes.Compare("=", operand, NotNull(only), span=expr.span)
        return nodes.In(
            NotNull(operand) if _joins(operand, choices) else operand, choices, span=expr.span
        )

    def _is(self, expr: nodes.Is, clause: Clause) -> Expr:
        name = base_type(expr.type)
        if name != "MISSING" and TYPE_NAMES.get(name, "DATE") in ("DATE", "TIMESTAMP"):
            raise _unknown_type(expr.type, expr)
        inner = changed(clause, expects_absence=True) if name == "MISSING" else clause
        operand = self.operand(expr.operand, inner)
        self._note_subject(expr, "IS", clause, operand)
        if name == "NULL" and not self._environment.is_strict:
            self.uses.tests_null = True
            return IsNull(operand, span=expr.span)
        return nodes.Is(operand, name, span=expr.span)

    def _like(self, expr: nodes.Like, clause: Clause) -> Expr:
        bound: nodes.Like = map_children(expr, self.operand, clause)
        self.uses.compared(expr, bound.operand, nodes.Constant({"S": ""}))
        self._note_subject(expr, "LIKE", clause, bound.operand, bound.pattern)
        return bound

    def _same(self, expr: nodes.Same, clause: Clause) -> Expr:
        bound: nodes.Same = map_children(expr, self.operand, clause)
        self.uses.compared(expr, bound.left, bound.right)
        return bound

    def _note_subject(self, test: Expr, name: str, clause: Clause, *operands: Expr) -> None:
        """A test of a literal, where there are items to test, was most likely meant for a name."""
        sources = (source for scope, _ in clause.scope.outwards() for source in scope.sources)
        if any(not source.root for source in sources) and all(map(is_fixed, operands)):
            self.uses.subjects.append((name, operands[0], clause.name in ("WHERE", "ON", "HAVING")))

    def _note_quoted_operand(self, operand: Node) -> None:
        """As in `lower('name') <> 'ann'`. Two bare strings are told as a comparison."""
        strings = (n for n in walk(operand) if isinstance(n, nodes.Literal) and n.text[0] == "'")
        if (string := next(strings, operand)) is not operand:
            name = operand.name if isinstance(operand, Call) else "The condition"
            self.uses.subjects.append((name, string, False))  # type: ignore[arg-type]

    # Operators and functions

    def _arithmetic(self, expr: nodes.Arithmetic, clause: Clause) -> Expr:
        symbol, left, right = expr.operator, expr.left, expr.right
        if symbol == "+" and is_interval(left) and not is_interval(right):
            left, right = right, left
        if symbol in "+-" and is_interval(right):
            call = Call(
                "date_add" if symbol == "+" else "date_subtract", (left, right), span=expr.span
            )
            return self._call(call, clause)
        left, right = self.operand(left, clause), self.operand(right, clause)
        for operand in (left, right) if symbol in "*/%" else ():
            self.uses.compared(expr, operand, nodes.Constant({"N": "0"}))
        return nodes.Arithmetic(symbol, left, right, span=expr.span)

    def _stray_interval(self, expr: Expr, clause: Clause) -> Expr:
        hint = "Move it to the other side, as in createdAt < now() - INTERVAL 1 DAY."
        message = "An INTERVAL is no value: it is only added to a time, or taken from one"
        raise refuse(message, expr.span, hint)

    def _interval(self, expr: Expr, clause: Clause) -> Expr:
        """Where an interval may stand. It becomes text, such as `3 days`, for date functions."""
        if not is_interval(expr):
            return self.bind(expr, clause)  # type: ignore[no-any-return]
        if isinstance(expr, nodes.Cast):
            return self.operand(expr.operand, clause)
        if isinstance(expr, nodes.Arithmetic):
            expr = multiplied(expr)
        assert isinstance(expr, nodes.Interval)
        amount: Expr = self.bind(expr.amount, clause)
        if not expr.unit:
            return amount
        if isinstance(amount, nodes.Constant) and "S" in amount.value:
            return nodes.Constant({"S": f"{amount.value['S']} {expr.unit}"}, span=expr.span)
        return nodes.Arithmetic(
            "||", amount, nodes.Constant({"S": f" {expr.unit}"}), span=expr.span
        )

    def _cast(self, expr: nodes.Cast, clause: Clause) -> Expr:
        if expr.type == "INTERVAL":
            return self._stray_interval(expr, clause)
        if TYPE_NAMES.get(base_type(expr.type), "NULL") == "NULL":
            raise _unknown_type(expr.type, expr)
        if not re.fullmatch(r"[^(]+(\(\d{1,9}(,\d{1,9})?\))?", expr.type):
            raise refuse("The size of a type is a whole number", expr.span)
        return map_children(expr, self.operand, clause)  # type: ignore[no-any-return]

    def _case(self, expr: nodes.Case, clause: Clause) -> Expr:
        bound: nodes.Case = map_children(expr, self.bind, clause)
        for test in bound.tests if bound.subject else ():
            self.uses.compared(expr, bound.subject, test)  # type: ignore[arg-type]
        return bound

    def _call(self, call: Call, clause: Clause) -> Expr:
        if lowered := self._lowered(call, clause):
            return lowered
        if call.name in AGGREGATES or call.name in WINDOW_FUNCTIONS:
            return self._set_call(ast.CallWithClauses(call, span=call.span), clause)
        function = calls.function_of(call)
        if function.handles_absence:
            clause = changed(clause, expects_absence=True)
        takes_list = call.name.startswith(("coll_", "list_", "array_", "cardinality", "size"))
        bind = self.collection if takes_list else self.bind
        if "interval" in function.types or call.name in ("range", "generate_series"):
            bind = self._interval
        arguments = tuple([bind(argument, clause) for argument in call.arguments])
        if function.is_predicate or call.name == "size":
            self._note_subject(call, call.name, clause, *arguments)
        if call.name == "begins_with":
            self.uses.compared(call, arguments[0], arguments[1])
        for argument, kind in zip(arguments, function.types, strict=False):
            if kind in _EXAMPLES and not isinstance(argument, nodes.Parameter):
                self.uses.compared(call, argument, nodes.Constant(_EXAMPLES[kind]))
        if function.names[0] in ("if", "iif"):
            return nodes.Case(None, arguments[:1], arguments[1:2], arguments[2], span=call.span)
        return Call(call.name, arguments, span=call.span)

    def _lowered(self, call: Call, clause: Clause) -> Expr | None:
        """The meaning of a call that is no plain application of a function."""
        span = call.span
        match call.name, call.arguments:
            case "exists", (ast.Query() as query,):
                return self.subquery(query, clause, "exists")
            case "array" | "list", (ast.Query() as query,):
                return self.subquery(query, clause, "list")
            case "keys" | "item_size", (() | (nodes.Star(None),)):
                return Call(call.name, (self._whole_item(call, clause),), span=span)
            case "keys" | "item_size" | "to_json", (Path(name, ()),) if _is_lone_table(
                name, clause
            ):
                return Call(call.name, (self._whole_item(call, clause),), span=span)
        return (plain := calls.without_shorthand(call)) and self.bind(plain, clause)

    def _whole_item(self, call: Call, clause: Clause) -> Expr:
        if len(clause.scope.sources) != 1:
            raise refuse(f"{call.name} needs a map, or the alias of a table", call.span)
        (source,) = clause.scope.sources
        return member_of(source, (), Path(source.alias, span=call.span))

    def _set_call(self, whole: ast.CallWithClauses, clause: Clause) -> Expr:
        call, order_by = calls.checked_set_call(whole, clause)
        name, arguments = call.name, call.arguments
        inner = changed(clause, name="a window function", windows=None)
        if not whole.over:
            inner = changed(inner, name="another aggregate", takes_aggregates=False, aliases={})
        operands = tuple([self.bind(argument, inner) for argument in arguments])
        is_outer = any(isinstance(node, Outer) for node in walk(*operands))
        if is_outer and not (whole.over or sources_in(*operands)):
            # SQL would aggregate over the enclosing query's rows, and PartiQL over the subquery's.
            message = f"{name.upper()} names only attributes of an enclosing query"
            raise refuse(message, call.span, "Move it out of the subquery.")
        return SetCall(
            name,
            operands,
            call.distinct,
            whole.filter and self.condition(whole.filter, inner),
            tuple([self.bind(term, inner) for term in order_by]),
            whole.over and self._window(whole.over, clause, inner),
            whole.ignore_nulls,
            span=call.span,
        )

    def _window(self, window: ast.Window, clause: Clause, inner: Clause) -> ast.Window:
        bound: ast.Window = map_children(calls.whole_window(window, clause), self.bind, inner)
        if bound.frame:
            calls.check_frame(bound.frame)
        return bound

    # Subqueries

    def collection(self, expr: Expr, clause: Clause) -> Expr:
        """Where a list is expected, a subquery stands for all of its rows."""
        if isinstance(expr, ast.Query) and not isinstance(expr, ast.Pivot):
            return self.subquery(expr, clause, "list")
        return self.bind(expr, clause)  # type: ignore[no-any-return]

    def subquery(
        self, written: ast.Query, clause: Clause, use: str = "", width: int = 1
    ) -> Subquery:
        """Without a `use`, one column stands for one value, and anything else for a list."""
        if clause.name == "RETURNING":
            raise refuse("A subquery cannot stand in RETURNING", written.span)
        way = Correlation(clause.scope, len(self.enclosing))
        query = self._bind_query(written, way)
        has_width = len(query.names) == width and not query.is_open
        if isinstance(written, ast.Pivot):
            use = "pivot"
        elif not use:
            use = "scalar" if has_width and not query.is_value else "list"
        if use == "list":
            use = "values" if has_width else "maps"
        elif use in ("scalar", "choices") and not (has_width or query.is_value):
            count = "one column" if width == 1 else f"{width} columns"
            raise refuse(f"This subquery must select {count}", written.span)
        slots = tuple(slot.slot for slot in way.slots)
        self._environment.subquery_count += 1
        return Subquery(
            use,
            tuple(query.names),
            self._environment.subquery_count,
            tuple(way.bindings),
            slots,
            tuple(outer for slot, outer in query.outer.items() if slot not in slots),
            query,
            span=written.span,
        )


_METHODS: dict[type[Node], Callable[[ExpressionBinder, Any, Clause], Expr]] = {
    Path: ExpressionBinder._path,
    nodes.Literal: ExpressionBinder._literal,
    nodes.Star: ExpressionBinder._star,
    nodes.Subscript: ExpressionBinder._subscript,
    nodes.IonLiteral: ExpressionBinder._ion,
    nodes.And: ExpressionBinder._connective,
    nodes.Or: ExpressionBinder._connective,
    nodes.Not: ExpressionBinder._connective,
    nodes.Compare: ExpressionBinder._compare,
    nodes.Between: ExpressionBinder._between,
    nodes.In: ExpressionBinder._in,
    nodes.Is: ExpressionBinder._is,
    nodes.Like: ExpressionBinder._like,
    nodes.Same: ExpressionBinder._same,
    nodes.Arithmetic: ExpressionBinder._arithmetic,
    nodes.Interval: ExpressionBinder._stray_interval,
    ast.FrameBound: lambda self, side, clause: map_children(side, self._interval, clause),
    nodes.Cast: ExpressionBinder._cast,
    nodes.Case: ExpressionBinder._case,
    Call: ExpressionBinder._call,
    ast.CallWithClauses: ExpressionBinder._set_call,
}


def has_set_call(*roots: Node | None) -> bool:
    return any(isinstance(node, SetCall) for node in walk(*roots))


def _check_not_escaping(path: Path, found: Expr, scopes: list[Scope], owner: Scope) -> None:
    """Refuse an outer name without its alias, in a query over a subquery that lacks the name.

    Otherwise `id IN (SELECT id FROM t)`, where `t` has no `id`, would hold for every row.
    """
    passed = (source for scope in scopes[: scopes.index(owner)] for source in scope.sources)
    if any(isinstance(source, QuerySource) and not source.root for source in passed):
        alias = next((s.alias for s in owner.sources if s.number in sources_in(found)), "alias")
        advice = f"For the enclosing query's, write {to_sql(Path(alias, path.parts))}."
        raise refuse(f"There is no column {as_typed(path)}. {advice}", path.span)


def _alias_meant(path: Path, clause: Clause) -> Path | None:
    """The path with the alias that SQL would find for its first name, since SQL ignores case."""
    aliases = {name: name for name in (*clause.aliases, *clause.hidden_aliases)}
    for scope, _ in clause.scope.outwards():
        aliases |= {name: name for name in scope.variables}
        for source in scope.sources if path.steps else ():
            aliases[source.alias] = source.alias
            if isinstance(source, TableSource):
                aliases.setdefault(source.table.name, source.alias)
    alike = (alias for name, alias in aliases.items() if name.casefold() == path.name.casefold())
    return next((Path(alias, path.steps) for alias in alike if alias != path.name), None)


def _is_constant(expr: Expr) -> bool:
    """Whether the statement's text alone decides its value."""
    return is_fixed(expr) and not any(
        isinstance(node, nodes.Parameter | Outer | Subquery)
        or (isinstance(node, Call) and FUNCTIONS[node.name].reads_clock)
        for node in walk(expr)
    )


def _joins(left: Expr, right: Expr) -> bool:
    """Whether the two sides read different sources. NULL joins nothing."""
    one, two = (
        sources_in(side) | {-1 for node in walk(side) if isinstance(node, Outer)}
        for side in (left, right)
    )
    return bool(one and two) and len(one | two) > 1


def _continues(base: Expr) -> bool:
    """Whether a path already has a wildcard, so that a further step applies to each match."""
    while isinstance(base, nodes.Subscript):
        base = base.base
    return isinstance(base, nodes.Star)


def _is_lone_table(name: str, clause: Clause) -> bool:
    sources = clause.scope.sources
    return len(sources) == 1 and sources[0].may_hide_attribute and sources[0].alias == name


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
