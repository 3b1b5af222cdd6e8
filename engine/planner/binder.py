"""The binder: from a query as typed to its logical plan, with every name resolved."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace as changed
from typing import Any, TypeVar

from msgspec.structs import replace

from partiql.engine.errors import (
    refuse,
)
from partiql.engine.executor.operators import VALUE, Output
from partiql.engine.expressions.bound import SetCall
from partiql.engine.planner import logical
from partiql.engine.planner.bind_expressions import ExpressionBinder, has_set_call
from partiql.engine.planner.bind_sources import SourceBinder
from partiql.engine.planner.logical import Block, Query, shape_of
from partiql.engine.planner.readings import Reading
from partiql.engine.planner.scope import Clause, Correlation, Environment, Scope, member_of
from partiql.engine.planner.select_list import (
    Regrouper,
    bind_outputs,
    check_names_differ,
    extract_windows,
    rename,
)
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Expr, Path, Star, walk
from partiql.grammar.printer import to_sql

Q = TypeVar("Q", bound=Query)


class Binder:
    def __init__(self, environment: Environment, reading: Reading | None = None) -> None:
        self.environment = environment
        self.expressions = ExpressionBinder(environment, reading or Reading(), self.query)
        self.sources = SourceBinder(environment, self.expressions, self._named)

    def query(
        self, written: ast.Query, way: Correlation | None = None, is_renamed: bool = False
    ) -> Query:
        """With `is_renamed`, the caller will name the columns, so theirs may repeat."""
        query: Query
        match written:
            case ast.Select():
                query = self._select(written, way)
            case ast.Pivot(pairs):
                name, value = pairs.columns[0].expr.members  # type: ignore[attr-defined]
                columns = (ast.Column(name, "name"), ast.Column(value, "value"))
                query = self._select(replace(pairs, columns=columns, value=False), way)
            case ast.Values():
                query = self._values(written, way)
            case ast.SetOperation():
                query = self._set_operation(written, way, is_renamed)
            case ast.With(body=ast.Query() as body):
                with self.inside(Query()) as whole, self.common_tables(written, way):
                    query = self.query(_as_rows(body), way, is_renamed)
                    query.outer |= whole.outer
            case _:
                raise refuse("A write cannot stand inside a query", written.span)
        if not is_renamed:
            check_names_differ(query)
        return query

    def rows_of(
        self, written: ast.Query, way: Correlation | None = None, is_renamed: bool = False
    ) -> Query:
        return self.query(_as_rows(written), way, is_renamed)

    @contextmanager
    def inside(self, query: Q) -> Iterator[Q]:
        self.expressions.enclosing.append(query)
        yield query
        self.expressions.enclosing.pop()

    # WITH, set operations and VALUES

    @contextmanager
    def common_tables(self, clause: ast.With, way: Correlation | None) -> Iterator[None]:
        outside = self.sources.common
        self.sources.common = dict(outside)
        for number, table in enumerate(clause.tables):
            if any(table.name == other.name for other in clause.tables[:number]):
                raise refuse(f"WITH names {table.name} twice", table.span)
            if clause.recursive and _refers_to(table.query, table.name):
                query = self._recursive(table, way)
            else:
                query = self._named(table.query, table.names, way, table.name)
            common = logical.Common(table.name, query, outer=query.outer, **shape_of(query))
            self.sources.common[table.name] = common, self.expressions.depth
        yield
        self.sources.common = outside

    def _named(
        self, written: ast.Query, names: tuple[str, ...], way: Correlation | None, subject: str
    ) -> Query:
        """A query whose first columns get these names."""
        query = self.rows_of(written, way, is_renamed=bool(names))
        if names:
            whole = [*names, *query.names[len(names) :]]
            if len(set(whole)) < len(whole):
                raise refuse(f"{subject} names a column twice", written.span)
            rename(query, whole, written.span, subject)
        return query

    def _recursive(self, table: ast.CommonTable, way: Correlation | None) -> Query:
        union = table.query
        form = "A recursive query is a first query, then UNION [ALL], then one that refers to it"
        if not isinstance(union, ast.SetOperation) or union.operator != "UNION":
            raise refuse(form, table.span)
        if union.order_by or union.limit or union.offset:
            raise refuse("A recursive query takes no ORDER BY or LIMIT of its own", table.span)
        steps = [operand for operand in union.operands if _refers_to(operand, table.name)]
        starts = union.operands[: -len(steps)]
        if not starts or any(_refers_to(operand, table.name) for operand in starts):
            raise refuse(form, table.span)
        with self.inside(Query()) as whole:
            start = self._named(_union_of(union, starts), table.names, way, table.name)
            slot = self.environment.new_slot(Path(table.name))
            last = logical.LastRound(
                table.name, slot.slot, outer={slot.slot: slot}, **shape_of(start)
            )
            self.sources.common[table.name] = last, self.expressions.depth
            step = self.rows_of(_union_of(union, tuple(steps)), way, is_renamed=True)
            _match_columns(start, step, steps[0])
        return logical.Recursive(
            start,
            step,
            last,
            union.keeps_duplicates,
            table.span,
            outer=whole.outer,
            **shape_of(start),
        )

    def _set_operation(
        self, written: ast.SetOperation, way: Correlation | None, is_renamed: bool
    ) -> Query:
        if written.order_by or written.limit or written.offset:
            return self._sorted_set_operation(written, way)
        with self.inside(logical.Combined(written.operator, written.keeps_duplicates, [])) as query:
            first = self.rows_of(written.operands[0], way, is_renamed)
            query.operands.append(first)
            for operand in written.operands[1:]:
                query.operands.append(self.rows_of(operand, way, is_renamed=not first.is_open))
                _match_columns(first, query.operands[-1], operand)
        query.names, query.is_open, query.is_value = (
            list(first.names),
            first.is_open,
            first.is_value,
        )
        if query.is_open:  # a column is sure only if every side has it
            query.names = [n for n in query.names if all(n in o.names for o in query.operands)]
        return query

    def _sorted_set_operation(self, written: ast.SetOperation, way: Correlation | None) -> Query:
        rows = replace(written, order_by=(), limit=None, offset=None)
        select = ast.Select(
            (ast.Column(Star(span=written.span)),),
            (ast.From(rows, span=written.span),),
            order_by=written.order_by,
            limit=written.limit,
            offset=written.offset,
            span=written.span,
        )
        block = self._select(select, way)
        (source,) = block.sources
        if source.root:
            block.outputs = [Output(VALUE, member_of(source, (), Path(VALUE)), Path(VALUE))]
            block.names, block.is_open, block.is_value = [VALUE], False, True
        for term, typed in zip(block.order_by, written.order_by, strict=False):
            if any(isinstance(node, nodes.Missing) for node in walk(term)):
                hint = f"The columns are {', '.join(block.names)}."
                raise refuse(
                    f"{to_sql(typed.expr)} is no column of this {written.operator}",
                    typed.span,
                    hint,
                )
        return block

    def _values(self, written: ast.Values, way: Correlation | None) -> Query:
        rows = [
            row if isinstance(row, nodes.ListExpr) else nodes.ListExpr((row,))
            for row in written.rows
        ]
        names = [f"col{number}" for number in range(len(rows[0].members))]
        keys = tuple(nodes.Constant({"S": name}) for name in names)
        with self.inside(logical.Listed([], names=names)) as query:
            clause = Clause("VALUES", Scope(way))
            for row in rows:
                if len(row.members) != len(names):
                    raise refuse(f"Each row needs {len(names)} values, in parentheses", row.span)
                item = nodes.MapExpr(keys, row.members, span=row.span)
                query.rows.append(self.expressions.as_read(self.expressions.bind(item, clause)))
        return query

    # SELECT

    def _select(self, select: ast.Select, way: Correlation | None) -> Block:
        with self.inside(Block(distinct=select.distinct, is_value=select.value)) as block:
            scope = Scope(way)
            self.sources.add_all(select.sources, select.where, block, scope)
            for let in select.lets:
                self._let(let, block, scope)
            if select.limit:
                block.limit = self.expressions.operand(select.limit, Clause("LIMIT", Scope(way)))
            if select.offset:
                block.offset = self.expressions.operand(select.offset, Clause("OFFSET", Scope(way)))
            hidden = frozenset(filter(None, (column.alias for column in select.columns)))
            block.where = self.expressions.terms(
                select.where, Clause("WHERE", scope, hidden_aliases=hidden)
            )
            self._select_rest(
                select, block, Clause("the select list", scope, True, _windows(select)), hidden
            )
        block.names = [output.name for output in block.outputs if not output.spreads]
        block.is_open = len(block.names) < len(block.outputs)
        block.is_plain = self.expressions.depth == 0 and _is_plain(select)
        return block

    def _let(self, let: ast.Column, block: Block, scope: Scope) -> None:
        value = self.expressions.as_read(self.expressions.bind(let.expr, Clause("LET", scope)))
        source = logical.ValueSource(value, "Let", alias=let.alias or "", root=(VALUE,))
        self.environment.register(source)
        block.sources.append(source)
        scope.define(source.alias, member_of(source, (), Path(source.alias)), let.span)

    def _select_rest(
        self, select: ast.Select, block: Block, clause: Clause, hidden: frozenset[str]
    ) -> None:
        """Bind all that follows WHERE, first over the sources and then, if any, over the groups."""
        scope = clause.scope
        named_keys = self._name_groups(select, scope)
        columns = select.columns
        if (
            select.group_by
            and columns[0].expr == Star()
            and (select.group_as or any(select.group_names))
        ):
            columns = tuple(
                ast.Column(Path(name), name) for name in (*named_keys, select.group_as) if name
            )
        block.outputs = bind_outputs(
            columns, select.value, self.expressions, changed(clause, hidden_aliases=hidden)
        )
        aliases = {
            o.name: (o.typed, o.expr) for o in block.outputs if o.name in hidden and not o.spreads
        }
        clause = changed(clause, aliases=aliases)
        by_key = Clause("GROUP BY", scope, aliases=aliases)
        keys = [
            scope.variables[name] if name else self._column_or(key, block, by_key)
            for key, name in zip(
                select.group_by, select.group_names or [None] * len(select.group_by), strict=True
            )
        ]
        if select.group_by_all:
            keys = [
                o.expr
                for o in block.outputs
                if logical.sources_in(o.expr) and not has_set_call(o.expr)
            ]
        if has_set_call(*keys):
            raise refuse("An aggregate or window function cannot stand in GROUP BY", select.span)
        test, of_groups = self.expressions.condition, changed(clause, name="HAVING", windows=None)
        block.having = select.having and test(select.having, of_groups)
        block.qualify = select.qualify and test(select.qualify, changed(clause, name="QUALIFY"))
        block.order_by = list(self._orderings(select, block, changed(clause, name="ORDER BY")))
        on = changed(clause, name="DISTINCT ON")
        block.distinct_on = [self._column_or(key, block, on) for key in select.distinct_on]

        calls = (node for node in walk(*block.expressions()) if isinstance(node, SetCall))
        if keys or block.having or any(not call.over for call in calls):
            block.grouping = logical.Grouping(keys)
            self.environment.register(block.grouping)
            _restate(block, Regrouper(block.grouping, self.environment, aliases).restate)
        if any(isinstance(node, SetCall) and node.over for node in walk(block.having)):
            raise refuse("A window function cannot stand in HAVING", select.span, "Use QUALIFY.")
        _restate(block, lambda expr: extract_windows(expr, block, self.environment))
        self.expressions.reading.finish(block, self.expressions.depth, self.environment)

    def _name_groups(self, select: ast.Select, scope: Scope) -> list[str]:
        """Define the names that `GROUP BY x AS name` and GROUP AS give."""
        if select.group_as:
            parts = {
                s.alias: member_of(s, (), Path(s.alias)) for s in scope.sources
            } | scope.variables
            member = nodes.MapExpr(
                tuple(nodes.Constant({"S": name}) for name in parts), tuple(parts.values())
            )
            group = SetCall("array_agg", (member,), span=select.span)
        pairs = zip(select.group_by, select.group_names, strict=False)
        named = {
            name: self.expressions.bind(key, Clause("GROUP BY", scope))
            for key, name in pairs
            if name
        }
        scope.variables |= named | ({select.group_as: group} if select.group_as else {})
        return list(named)

    def _orderings(
        self, select: ast.Select, block: Block, clause: Clause
    ) -> Iterator[ast.Ordering]:
        # A bare name may also be a column without an alias, even if several sources have it.
        outputs = {
            o.name: (o.typed, o.expr) for o in block.outputs if not (o.spreads or o.is_generated)
        }
        for term in select.order_by:
            if term.expr == Star():
                if any(output.spreads for output in block.outputs):
                    raise refuse("ORDER BY ALL needs the columns listed", term.span)
                yield from (replace(term, expr=output.expr) for output in block.outputs)
                continue
            is_name = isinstance(term.expr, Path) and not term.expr.steps and not select.value
            own = changed(clause, aliases=outputs) if is_name else clause
            yield replace(term, expr=self._column_or(term.expr, block, own))

    def _column_or(self, expr: Expr, block: Block, clause: Clause) -> Expr:
        """The column with this number or alias, or else the expression itself."""
        if isinstance(expr, Path) and not expr.steps and expr.name in clause.aliases:
            return clause.aliases[expr.name][1]
        if isinstance(expr, nodes.Literal) and expr.text.isdigit() and not expr.sign:
            number = int(expr.text[:9])
            if not 1 <= number <= len(block.outputs) or any(
                o.spreads for o in block.outputs[:number]
            ):
                raise refuse(f"The select list has no column {number}", expr.span)
            return block.outputs[number - 1].expr
        if isinstance(expr, nodes.Slot):
            hint = "A name takes double quotes."
            raise refuse(f"{clause.name} a constant does nothing", expr.span, hint)
        return self.expressions.bind(expr, clause)  # type: ignore[no-any-return]


def _restate(block: Block, change: Callable[[Any], Any]) -> None:
    for output in block.outputs:
        output.expr = change(output.expr)
    block.having, block.qualify = change(block.having), change(block.qualify)
    block.order_by = list(map(change, block.order_by))
    block.distinct_on = list(map(change, block.distinct_on))


def _as_rows(written: ast.Query) -> ast.Query:
    """Where rows are expected, PIVOT gives one: its map."""
    if not isinstance(written, ast.Pivot):
        return written
    return ast.Select((ast.Column(written, span=written.span),), value=True, span=written.span)


def _windows(select: ast.Select) -> dict[str, ast.Window]:
    return {window.name or "": window for window in select.windows}


def _is_plain(select: ast.Select) -> bool:
    columns = tuple(ast.Column(c.expr) for c in select.columns if isinstance(c.expr, Path | Star))
    sources = tuple(ast.From(entry.source) for entry in select.sources[:1])
    return select == ast.Select(columns, sources, select.where)


def _refers_to(query: ast.Query, name: str) -> bool:
    return any(isinstance(node, ast.From) and node.source == Path(name) for node in walk(query))


def _union_of(union: ast.SetOperation, operands: tuple[ast.Query, ...]) -> ast.Query:
    return replace(union, operands=operands) if len(operands) > 1 else operands[0]


def _match_columns(first: Query, other: Query, written: ast.Query) -> None:
    """Listed columns are matched by position, and those of stars by name."""
    if not first.is_open:
        rename(other, first.names, written.span, "This side of the set operation")
    elif not other.is_open:
        hint = "List the columns on both sides, or use * on both."
        raise refuse("The first query uses *, so its columns have no order", written.span, hint)
