"""GROUP BY and windows: restates a query's expressions over its groups and its window functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations, product
from typing import Any

from msgspec.structs import replace

from partiql.engine.errors import refuse
from partiql.engine.executor.aggregate import Aggregate
from partiql.engine.executor.operators import Audit, Operator
from partiql.engine.executor.stars import SelectItem
from partiql.engine.executor.window import WindowAggregate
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
from partiql.engine.planner.scope import Extension, add_column, extended
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Call, Expr, Node, Path, map_children, rewrite
from partiql.grammar.printer import to_sql

MAX_GROUPING_SETS = 4096

_Sets = list[tuple[Expr, ...]]


def grouping_sets(entries: tuple[Expr, ...]) -> _Sets | None:
    """The grouping sets that a GROUP BY stands for; None if it has no ROLLUP or the like."""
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
    """Restates expressions over a query's sources as expressions over its groups.

    In `SELECT state, COUNT(*) + 1 ... GROUP BY state`, `state` becomes a column of the groups, and
    so does `COUNT(*)`. Any other attribute is refused, unless the keys determine it.
    """

    def __init__(
        self, keys: list[Expr], sets: _Sets | None, aliases: Mapping[str, SelectItem]
    ) -> None:
        self.key_fields: list[Field] = []
        for key in keys:
            self._key(key)
        self._sets = [frozenset(map(self._keys.index, own)) for own in sets] if sets else None
        """For each grouping set, the positions of its keys."""
        self._set_number = Field()
        self._call_fields: list[Field] = []
        self._aliases = dict(aliases)

    @property
    def _keys(self) -> list[Expr]:
        return _definitions(self.key_fields)

    def _key(self, key: Expr) -> ColumnRef:
        return add_column(self.key_fields, key, Field)

    def operator(self, plan: Operator) -> Operator:
        fields = [*self.key_fields, *([self._set_number] if self._sets else []), *self._call_fields]
        calls = _definitions(self._call_fields)
        return Aggregate(with_type_counts(plan, calls), self._keys, calls, fields, self._sets)

    def restate(self, expr: Any) -> Any:
        return expr and rewrite(expr, self._substitute)

    def _substitute(self, node: Node) -> Node | None:
        if isinstance(node, SetCall) and node.name == "grouping":
            return self._grouping(node)
        if isinstance(node, SetCall) and not node.over:
            return add_column(self._call_fields, node, Field)
        if not isinstance(node, Expr) or isinstance(node, nodes.Constant):
            return None
        if node in self._keys:
            return self._key(node)
        return self._from_key(node) if isinstance(node, ColumnRef | Unqualified) else None

    def _grouping(self, call: SetCall) -> Expr:
        """GROUPING(a, b) has a bit for each argument: 1 if the row's grouping set leaves it out."""
        if stray := next((key for key in call.arguments if key not in self._keys), None):
            raise refuse(f"GROUPING takes keys of GROUP BY, and {to_sql(stray)} is none", call.span)
        if not self._sets:
            return nodes.Constant({"N": "0"}, span=call.span)
        places = list(map(self._keys.index, call.arguments))
        masks = (int("".join(str(int(n not in own)) for n in places), 2) for own in self._sets)
        table = nodes.Constant({"L": [{"N": str(mask)} for mask in masks]})
        return nodes.Subscript(table, column(self._set_number, call), span=call.span)

    def _from_key(self, node: ColumnRef | Unqualified) -> Expr:
        """An attribute that is no key may still have one value in a group, as `address.city` has
        under GROUP BY address."""
        for key in self._keys:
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
        """The keys that determine a field: its table's whole key, or the value that it is a path
        into. Empty unless the query groups by all of those."""
        by_field = {key.field: key for key in self._keys if isinstance(key, ColumnRef)}
        if field.read and (table := field.read.source.table):
            wanted = [field.read.attributes.get((name,)) for name in table.primary.key_names]
        else:
            wanted = [n.field for n in nodes.walk(*field.definitions) if isinstance(n, ColumnRef)]
            wanted = wanted if field.path else []
        return [by_field[f] for f in wanted] if all(f in by_field for f in wanted) else []

    def _dependent(self, node: Expr, determining: list[Expr]) -> Expr:
        """Makes a further key of an expression, in the grouping sets whose keys determine it."""
        found, needed = self._key(node), set(map(self._keys.index, determining))
        if self._sets:
            self._sets = [s | {self._keys.index(node)} if needed <= s else s for s in self._sets]
        return found


def _read_fields(expr: Expr) -> Iterator[Field]:
    candidates = expr.candidates if isinstance(expr, Unqualified) else (expr,)
    fields = (each.field for each in candidates if isinstance(each, ColumnRef))
    return (field for field in fields if field.read and field.path)


def _definitions(fields: list[Field]) -> list[Any]:
    return [field.definitions[0] for field in fields]


def with_type_counts(
    plan: Operator, calls: list[SetCall], sorted_by: Iterable[tuple[Expr, Expr]] = ()
) -> Operator:
    """Adds an operator that warns if MIN, MAX or a sort meets values of several types.

    `sorted_by` pairs the column of each sort key with its expression, for the message.
    """
    pairs: list[tuple[Expr, Expr]] = []
    for call in calls:
        if call.name in AGGREGATES and AGGREGATES[call.name].names[0].startswith(("min", "max")):
            value = call.arguments[-1]
            counted = nodes.Case(None, (call.filter,), (value,), None) if call.filter else value
            pairs.append((counted, call))
    pairs += ((own, Phrase(f"ORDER BY {to_sql(e)}", span=replace(e.span))) for own, e in sorted_by)
    if pairs := [pair for pair in pairs if not has_one_type(pair[0])]:
        return Audit(plan, [], [value for value, _ in pairs], [Opaque(why) for _, why in pairs])
    return plan


def sort_columns(
    plan: Operator, terms: list[ast.Ordering]
) -> tuple[Operator, list[ast.Ordering], Extension]:
    """Computes each term of a sort as a column. Gives the plan, the terms over its columns, and the
    extension that has their values. Where there may be times, a second column reads text as times.
    """
    values = Extension(plan)
    keys = Extension(values.plan)
    columns = [replace(term, expr=keys.column(as_key(values.column(term.expr)))) for term in terms]
    return keys.plan, columns, values


class WindowExtractor:
    """Puts a column in place of each window function, and then makes the operators for them."""

    def __init__(self) -> None:
        self._fields: list[Field] = []

    def extract(self, expr: Any) -> Any:
        if not isinstance(expr, SetCall):
            return expr and map_children(expr, self.extract)
        if not expr.over:
            raise refuse("GROUPING needs a GROUP BY", expr.span)
        return add_column(self._fields, expr, computed)

    def operators(self, plan: Operator) -> Operator:
        """Functions with the same PARTITION BY and ORDER BY share one operator, and so one sort."""
        pending = self._fields
        while pending:
            partition, order = _sort_of(pending[0])
            fields = [field for field in pending if _sort_of(field) == (partition, order)]
            pending = [field for field in pending if field not in fields]
            plan, terms, _ = sort_columns(plan, [*map(ast.Ordering, partition), *order])
            calls, count = _definitions(fields), len(partition)
            pairs = zip(terms[count:], order, strict=True)
            plan = with_type_counts(plan, calls, [(own.expr, term.expr) for own, term in pairs])
            plan = WindowAggregate(
                plan, [term.expr for term in terms[:count]], terms[count:], calls, fields
            )
        return plan


def _sort_of(field: Field) -> tuple[tuple[Expr, ...], tuple[ast.Ordering, ...]]:
    call: Any = field.definitions[0]
    return call.over.partition, call.over.order_by
