"""Plans a FROM clause with its WHERE: each condition is applied as early as it can be."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from partiql.engine.dynamodb.partiql.first_pass import refuse
from partiql.engine.sql.access import Access, KeyLookup, Query
from partiql.engine.sql.choose import Need
from partiql.engine.sql.context import Context, Extra
from partiql.engine.sql.forms import check_no_names
from partiql.engine.sql.joins import Bind, HashJoin, LookupJoin, Unnest
from partiql.engine.sql.operators import Filter, OneRow, Step
from partiql.engine.sql.scope import (
    Scope,
    aliases_in,
    attributes_of,
    needs_binding,
    qualified_paths,
    unqualify,
)
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Path, all_of, conjuncts
from partiql.grammar.printer import to_sql
from partiql.grammar.statements import From, Select

_NARROWNESS: list[type[Step]] = [Access, Query, KeyLookup]
_COLLECTIONS = (nodes.ListExpr, nodes.BagExpr, nodes.Parameter, nodes.Call, nodes.Subscript)


class _Source(NamedTuple):
    alias: str
    written: From
    rows: Need | Step | Expr
    """A table, a subquery, or a collection to unnest."""
    on: list[Expr]


def is_table(source: From, earlier: list[str]) -> bool:
    expr = source.source
    if isinstance(expr, Path):
        return expr.name not in earlier or not expr.steps
    return not isinstance(expr, (Select, *_COLLECTIONS))


class Sources:
    """Several sources, or one whose item is used as a whole."""

    def __init__(
        self, context: Context, written: tuple[From, ...], subquery: Callable[[Select], Step]
    ) -> None:
        self._context = context
        self._sources: list[_Source] = []
        self._above: list[Expr] = []
        self.scope = Scope()
        for source in written:
            self._add(source, subquery)

    def _add(self, source: From, subquery: Callable[[Select], Step]) -> None:
        if source.join in ("RIGHT", "FULL"):
            hint = "Put the table that must keep its rows first, and use LEFT JOIN."
            raise refuse(f"{source.join} JOIN is not supported", source.span, hint)
        scope, expr = self.scope, source.source
        rows: Need | Step | Expr
        if is_table(source, scope.aliases) or self._names_an_index(expr):
            rows = self._context.need(expr)
        elif isinstance(expr, Select):
            rows = subquery(expr)
        else:
            if not scope.aliases:
                check_no_names(expr, "the first source")
            rows = scope.resolve(expr)
        alias = source.alias or default_alias(source, len(self._sources), isinstance(rows, Need))
        scope.add(alias, source, rows.table.primary.key_names if isinstance(rows, Need) else ())
        if source.position:
            if not isinstance(rows, Expr):
                raise refuse("AT numbers the members of a list; a table has no order", source.span)
            scope.add(source.position, source)
        on = [scope.resolve(term) for term in conjuncts(source.on)]
        if source.join == "LEFT":
            scope.optional.update(filter(None, (alias, source.position)))
        self._sources.append(_Source(alias, source, rows, on))

    def _names_an_index(self, expr: Expr) -> bool:
        """After `FROM app`, `app.inverse` is that table's index, and not a list to unnest."""
        tables = [source.rows.table for source in self._sources if isinstance(source.rows, Need)]
        return any(expr == Path(t.name, (index.name or "",)) for t in tables for index in t.indexes)

    def plan(self, where: Expr | None, used: list[Expr]) -> Step:
        """`used` holds the resolved expressions of the steps above."""
        self._above = used
        pending = [self.scope.resolve(term) for term in conjuncts(where)]
        used = used + pending
        for source in self._sources:
            used += source.on + ([source.rows] if isinstance(source.rows, Expr) else [])
        step: Step | None = None
        bound: set[str] = set()
        for source in self._sources:
            bound.update(filter(None, (source.alias, source.written.position)))
            ready = [term for term in pending if aliases_in(term) <= bound]
            pending = [term for term in pending if not aliases_in(term) <= bound]
            if source.written.join != "LEFT":
                step = self._extend(step, source, source.on + ready, used)
                continue
            step = self._extend(step, source, source.on, used)
            if condition := all_of(ready):
                step = Filter(step, condition, condition)
        assert step is not None
        return step

    def _extend(
        self, step: Step | None, source: _Source, terms: list[Expr], used: list[Expr]
    ) -> Step:
        alias, rows, outer = source.alias, source.rows, source.written.join == "LEFT"
        if isinstance(rows, Expr):
            position = source.written.position
            return Unnest(step or OneRow(), alias, outer, all_of(terms), rows, position)

        own, rest, own_keys, other_keys = [], [], [], []
        for term in terms:
            if aliases_in(term) <= {alias} and not needs_binding(alias, term):
                own.append(unqualify(term, alias))
            elif step and (pair := _join_equality(term, alias)):
                other_keys.append(pair[0])
                own_keys.append(pair[1])
            else:
                rest.append(term)
        condition, residue = all_of(own), all_of(rest)
        if isinstance(rows, Need):
            rows.condition, rows.attributes = condition, attributes_of(alias, used)
            rows.selected = [unqualify(path, alias) for path in qualified_paths(alias, self._above)]
            other: Step = self._context.access(rows)
        else:
            other = Filter(rows, condition, condition) if condition else rows
        if step is None:
            return Filter(Bind(other, alias), residue, residue) if residue else Bind(other, alias)

        join = HashJoin(step, alias, outer, residue, Bind(other, alias), own_keys, other_keys)
        return self._by_lookup(join, rows) if isinstance(rows, Need) and own_keys else join

    def _by_lookup(self, join: HashJoin, need: Need) -> Step:
        """The same join by key, if its equalities make the other side's read a narrower kind."""
        slots = [self._context.slot(Extra(to_sql(key)), key) for key in join.own_keys]
        need.join_keys = all_of(
            [
                nodes.Compare("=", unqualify(key, join.alias), slot)
                for key, slot in zip(join.other_keys, slots, strict=True)
                if not needs_binding(join.alias, key)
            ]
        )
        access = self._context.access(need)
        if _NARROWNESS.index(type(access)) <= _NARROWNESS.index(type(join.other.input)):
            need.join_keys = None
            return join
        return LookupJoin(
            join.input,
            join.alias,
            join.outer,
            join.condition,
            Bind(access, join.alias),
            join.own_keys,
            join.other_keys,
            [slot.slot for slot in slots],
        )


def default_alias(source: From, number: int, is_table: bool) -> str:
    expr = source.source
    if not isinstance(expr, Path):
        return f"_{number + 1}"
    return expr.name if is_table else str(expr.parts[-1])


def _join_equality(term: Expr, alias: str) -> tuple[Expr, Expr] | None:
    """The two sides of an equality between this source and earlier ones, this one's first."""
    if isinstance(term, nodes.Compare) and term.operator == "=":
        for one, two in ((term.left, term.right), (term.right, term.left)):
            if aliases_in(one) == {alias} and alias not in aliases_in(two):
                return one, two
    return None
