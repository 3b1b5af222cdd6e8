"""GROUP BY and windows: restates a query's expressions over its groups and its window functions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import Any

from msgspec.structs import replace

from partiql.engine.errors import refuse
from partiql.engine.executor.aggregate import Aggregate
from partiql.engine.executor.operators import Audit, Operator
from partiql.engine.executor.stars import SelectItem
from partiql.engine.executor.window import Window
from partiql.engine.expressions.aggregates import AGGREGATES
from partiql.engine.expressions.analysis import as_key, has_one_type
from partiql.engine.expressions.bound import (
    ColumnRef,
    Field,
    Opaque,
    Phrase,
    SetCall,
    Unqualified,
    column,
    computed,
)
from partiql.engine.planner.scope import Extension, extended
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Call, Expr, Node, Path, map_children, rewrite
from partiql.grammar.printer import to_sql

MAX_GROUPING_SETS = 4096

_Sets = list[tuple[Expr, ...]]


def grouping_sets(entries: tuple[Expr, ...]) -> _Sets | None:
    """The groupings that a GROUP BY stands for; None if it has no ROLLUP or the like."""
    if not any(_is_grouping(entry) for entry in entries):
        return None
    sets: _Sets = [()]
    for entry in entries:
        own = _sets_of(entry)
        _check_count(len(sets) * len(own), entry)
        sets = [one + two for one, two in product(sets, own)]
    return sets


def _is_grouping(entry: Expr) -> bool:
    is_call = isinstance(entry, Call) and entry.name in ("rollup", "cube", "grouping sets")
    return is_call or entry == nodes.ListExpr(())


def _sets_of(entry: Expr) -> _Sets:
    match entry:
        case Call("grouping sets", sets):
            return [one for member in sets for one in _sets_of(member)]
        case Call("rollup", parts):
            return [_flat(parts[:count]) for count in range(len(parts), -1, -1)]
        case Call("cube", parts):
            _check_count(2 ** len(parts), entry)
            sizes = range(len(parts), -1, -1)
            return [_flat(chosen) for size in sizes for chosen in combinations(parts, size)]
    return [_flat((entry,))]


def _flat(parts: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return tuple(e for p in parts for e in (p.members if isinstance(p, nodes.ListExpr) else (p,)))


def _check_count(count: int, entry: Expr) -> None:
    if count > MAX_GROUPING_SETS:
        raise refuse(f"GROUP BY makes at most {MAX_GROUPING_SETS:,} grouping sets", entry.span)


class Regrouper:
    """Restates expressions over a query's sources as expressions over its groups."""

    def __init__(
        self, keys: list[Expr], sets: _Sets | None, aliases: Mapping[str, SelectItem]
    ) -> None:
        self.keys: list[Expr] = []
        self.key_fields: list[Field] = []
        for key in keys:
            self._key(key)
        self._sets = [frozenset(map(self.keys.index, own)) for own in sets] if sets else None
        self._set_number = Field()
        self._calls: list[SetCall] = []
        self._call_fields: list[Field] = []
        self._aliases = dict(aliases)

    def operator(self, plan: Operator) -> Operator:
        fields = [*self.key_fields, *([self._set_number] if self._sets else []), *self._call_fields]
        return Aggregate(with_census(plan, self._calls), self.keys, self._calls, fields, self._sets)

    def restate(self, expr: Any) -> Any:
        return expr and rewrite(expr, self._substitute)

    def _substitute(self, node: Node) -> Node | None:
        if isinstance(node, SetCall) and node.name == "grouping":
            return self._grouping(node)
        if isinstance(node, SetCall) and not node.over:
            if node not in self._calls:
                self._calls.append(node)
                self._call_fields.append(Field(node))
            return column(self._call_fields[self._calls.index(node)], node)
        if not isinstance(node, Expr) or isinstance(node, nodes.Constant):
            return None
        if node not in self.keys and isinstance(node, ColumnRef | Unqualified):
            return self._from_key(node)
        return self._key(node) if node in self.keys else None

    def _key(self, key: Expr) -> ColumnRef:
        if key not in self.keys:
            self.keys.append(key)
            self.key_fields.append(Field(key))
        return column(self.key_fields[self.keys.index(key)], key)

    def _grouping(self, call: SetCall) -> Expr:
        """A bit for each argument, which is 1 where the row's grouping leaves that key out."""
        if stray := next((key for key in call.arguments if key not in self.keys), None):
            raise refuse(f"GROUPING takes keys of GROUP BY, and {to_sql(stray)} is none", call.span)
        if not self._sets:
            return nodes.Constant({"N": "0"}, span=call.span)
        places = list(map(self.keys.index, call.arguments))
        masks = (int("".join(str(int(n not in own)) for n in places), 2) for own in self._sets)
        table = nodes.Constant({"L": [{"N": str(mask)} for mask in masks]})
        return nodes.Subscript(table, column(self._set_number, call), span=call.span)

    def _from_key(self, node: ColumnRef | Unqualified) -> Expr:
        for key in list(self.keys):
            for own, whole in product(_read_fields(node), _read_fields(key)):
                length = len(whole.path or ())
                if own.read is whole.read and (own.path or ())[:length] == whole.path:
                    if isinstance(node, Unqualified) or isinstance(key, ColumnRef):
                        return extended(
                            self._key(key), (own.path or ())[length:], node.written.value
                        )
                    return self._dependent(node, [key])
        if isinstance(node, ColumnRef) and (determining := self._determining(node.field)):
            return self._dependent(node, determining)
        typed = node.written.value
        # An alias is the only thing that such a name can mean, as in `rank() OVER (ORDER BY n)`.
        is_name = isinstance(typed, Path) and not typed.steps
        if is_name and (alias := self._aliases.pop(typed.name, None)):
            restated: Expr = self.restate(alias.expr)
            self._aliases[typed.name] = alias
            return restated
        hint = "Add it to GROUP BY, or put it in an aggregate such as MIN."
        raise refuse(f"{to_sql(node)} has no single value in a group", node.span, hint)

    def _determining(self, field: Field) -> list[Expr]:
        """The keys that fix a field in a group: its table's key, or what it is a path into."""
        by_field = {key.field: key for key in self.keys if isinstance(key, ColumnRef)}
        if field.read and (table := field.read.source.table):
            wanted = [field.read.attributes.get((name,)) for name in table.primary.key_names]
        else:
            wanted = [n.field for n in nodes.walk(*field.definitions) if isinstance(n, ColumnRef)]
            wanted = wanted if field.path else []
        return [by_field[f] for f in wanted] if all(f in by_field for f in wanted) else []

    def _dependent(self, node: Expr, determining: list[Expr]) -> Expr:
        found, needed = self._key(node), set(map(self.keys.index, determining))
        if self._sets:
            self._sets = [s | {self.keys.index(node)} if needed <= s else s for s in self._sets]
        return found


def _read_fields(expr: Expr) -> Iterator[Field]:
    candidates = expr.candidates if isinstance(expr, Unqualified) else (expr,)
    return (
        c.field for c in candidates if isinstance(c, ColumnRef) and c.field.read and c.field.path
    )


def with_census(plan: Operator, calls: list[SetCall], terms: Any = ()) -> Operator:
    """Has the types counted of what MIN, MAX or a sort will order. `terms` pairs each further
    value with what orders it."""
    extremes = (
        c
        for c in calls
        if c.name in AGGREGATES and AGGREGATES[c.name].names[0][:3] in ("min", "max")
    )
    pairs = [(_filtered(call.arguments[-1], call), call) for call in extremes]
    pairs = [(value, purpose) for value, purpose in (*pairs, *terms) if not has_one_type(value)]
    if not pairs:
        return plan
    return Audit(plan, [], [value for value, _ in pairs], [Opaque(purpose) for _, purpose in pairs])


def order_phrase(value: Expr) -> Expr:
    return Phrase(f"ORDER BY {to_sql(value)}", span=replace(value.span))


def _filtered(value: Expr, call: SetCall) -> Expr:
    return nodes.Case(None, (call.filter,), (value,), None) if call.filter else value


def sort_columns(
    plan: Operator, terms: list[ast.Ordering]
) -> tuple[Operator, list[ast.Ordering], Extension]:
    """Gives each term a field. Where there may be times, a second one reads text as times."""
    values = Extension(plan)
    keys = Extension(values.plan)
    columns = [keys.column(as_key(values.column(term.expr))) for term in terms]
    sorted_by = [
        ast.Ordering(c, t.descending, t.nulls_first) for c, t in zip(columns, terms, strict=True)
    ]
    return keys.plan, sorted_by, values


class WindowExtractor:
    """Puts a column in place of each window function, and then makes the operators for them."""

    def __init__(self) -> None:
        self._calls: list[SetCall] = []
        self._fields: list[Field] = []

    def extract(self, expr: Any) -> Any:
        if not isinstance(expr, SetCall):
            return expr and map_children(expr, self.extract)
        if not expr.over:
            raise refuse("GROUPING needs a GROUP BY", expr.span)
        if expr not in self._calls:
            self._calls.append(expr)
            self._fields.append(computed(expr))
        return column(self._fields[self._calls.index(expr)], expr)

    def operators(self, plan: Operator) -> Operator:
        """Functions with the same PARTITION BY and ORDER BY share one sort."""
        pending = list(zip(self._calls, self._fields, strict=True))
        while pending:
            over = pending[0][0].over
            assert over
            sort = over.partition, over.order_by
            own = [
                (c, f) for c, f in pending if c.over and (c.over.partition, c.over.order_by) == sort
            ]
            pending = [pair for pair in pending if pair not in own]
            calls, count = [call for call, _ in own], len(over.partition)
            plan, terms, _ = sort_columns(
                plan, [*map(ast.Ordering, over.partition), *over.order_by]
            )
            ordered = [
                (t.expr, order_phrase(o.expr))
                for t, o in zip(terms[count:], over.order_by, strict=True)
            ]
            partition = [term.expr for term in terms[:count]]
            plan = Window(
                with_census(plan, calls, ordered),
                partition,
                terms[count:],
                calls,
                [f for _, f in own],
            )
        return plan
