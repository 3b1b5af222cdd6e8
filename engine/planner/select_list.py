"""The select list: its columns' names, its stars, and its restatement over groups and windows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from partiql.engine.errors import refuse
from partiql.engine.executor.operators import VALUE, Output
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions.bound import Column, SetCall, Unqualified, Written
from partiql.engine.expressions.paths import flat_name
from partiql.engine.planner import logical
from partiql.engine.planner.bind_expressions import ExpressionBinder
from partiql.engine.planner.logical import Block, Grouping, Query, Source, Windowing
from partiql.engine.planner.scope import Clause, Environment, Scope, extended, member_of
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Expr, Node, Path, Star, map_children, rewrite, walk
from partiql.grammar.printer import to_sql


def bind_outputs(
    columns: tuple[ast.Column, ...], is_value: bool, binder: ExpressionBinder, clause: Clause
) -> list[Output]:
    """A column is named by its alias, by its path's last step, or else `_1`, `_2` by position."""
    if is_value:
        if len(columns) > 1 or columns[0].alias or columns[0].expr == Star():
            raise refuse("SELECT VALUE takes one expression, without an alias", columns[-1].span)
        return [Output(VALUE, binder.bind(columns[0].expr, clause), columns[0].expr)]
    short = Counter(c.alias or flat_name(c.expr) for c in columns if isinstance(c.expr, Path))
    stars: dict[int, list[Output]] = {}
    outputs: list[Output] = []
    for number, column in enumerate(columns, 1):
        expr, name = column.expr, column.alias
        if isinstance(expr, Star) and not (expr.base and (name or _has_wildcard(expr))):
            if name is not None:
                raise refuse("* cannot have an alias", column.span)
            stars[len(outputs)] = list(_star_outputs(column, expr, binder, clause))
            outputs.append(Output("", expr, expr, spreads=True))
            continue
        is_generated = name is None
        if name is None and isinstance(expr, Path):
            is_unique = short[flat_name(expr)] == 1
            name = flat_name(expr) if is_unique else to_sql(expr)
            is_generated = name != expr.parts[-1]
        elif name is None and isinstance(expr, nodes.Subscript) and (name := _member_name(expr)):
            is_generated = False
        name = f"_{number}" if name is None else name
        outputs.append(Output(name, binder.bind(expr, clause), expr, is_generated))
    return _with_stars(outputs, stars, clause.scope)


def _has_wildcard(star: Star) -> bool:
    return star.in_brackets or any(
        isinstance(node, Star) for node in walk(star.base, skip=ast.Query)
    )


def _member_name(expr: nodes.Subscript) -> str | None:
    """As for a path, the last member names `lines[*].sku`."""
    is_over_many = any(isinstance(node, Star) for node in walk(expr.base, skip=ast.Query))
    return (
        expr.index.value.get("S")
        if is_over_many and isinstance(expr.index, nodes.Constant)
        else None
    )


def _star_outputs(
    column: ast.Column, star: Star, binder: ExpressionBinder, clause: Clause
) -> Iterator[Output]:
    scope = clause.scope
    excluded = frozenset((*column.excluded, *(entry.alias or "" for entry in column.replaced)))
    for name in sorted(excluded):  # so that a misspelt one is told
        base = star.base.parts if isinstance(star.base, Path) else ()
        binder.note_name(Path(*_split((*base, name)), span=star.span), clause)
    for entry in column.replaced:
        yield Output(entry.alias or "", binder.bind(entry.expr, clause), entry.expr)
    if star.base is not None:
        source = (
            scope.source(star.base.name)
            if isinstance(star.base, Path) and not star.base.steps
            else None
        )
        value = member_of(source, (), star.base) if source else binder.bind(star.base, clause)
        yield Output(to_sql(star.base), value, star, spreads=True, excluded=excluded)
        return
    for name, value in scope.merged.items():
        if name not in excluded:
            yield Output(name, value, Path(name))
    for source in scope.sources:
        name = source.alias if len(scope.sources) > 1 or source.root else ""
        whole = member_of(source, (), Path(source.alias, span=star.span))
        yield Output(name, whole, star, spreads=True, excluded=excluded.union(scope.merged))
        if (
            isinstance(source, logical.ValueSource)
            and source.position
            and source.position not in excluded
        ):
            yield Output(source.position, scope.variables[source.position], Path(source.position))


def _split(parts: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    return parts[0], parts[1:]


def _with_stars(
    outputs: list[Output], stars: dict[int, list[Output]], scope: Scope
) -> list[Output]:
    """Put the stars in. If all their sources have known columns, those are listed one by one."""
    whole = [entry for n, output in enumerate(outputs) for entry in stars.get(n, [output])]
    sources = {source.number: source for source in scope.sources}

    def closed_source(output: Output) -> Source | None:
        source = sources.get(output.expr.source) if isinstance(output.expr, Column) else None
        is_whole = source and isinstance(output.expr, Column) and output.expr.steps == source.root
        return source if source and is_whole and not source.is_open else None

    if not all(closed_source(output) for output in whole if output.spreads):
        return whole
    named = {output.name: output for output in whole if not output.spreads}
    listed: dict[int, Output] = {}
    taken: set[str] = set()
    for output in whole:
        if not output.spreads:
            listed.setdefault(id(output), output)
            continue
        source = closed_source(output)
        assert source
        for name in source.columns:
            if name in output.excluded:
                if name in named and name not in scope.merged:  # REPLACE keeps the column's place
                    listed[id(named[name])] = listed.pop(id(named[name]), named[name])
                continue
            path = Path(source.alias, (name,), span=output.expr.span)
            entry = Output(name, member_of(source, (name,), path), Path(name))
            if name in named and not output.name:
                continue
            if name in named or name in taken:
                entry = replace(entry, name=f"{source.alias}.{name}", is_generated=True)
                entry.is_replaced = name in named
            taken.add(name)
            listed[id(entry)] = entry
    return list(listed.values())


def check_names_differ(query: Query) -> None:
    if isinstance(query, Block):
        names = set()
        for output in (output for output in query.outputs if not output.spreads):
            if output.name in names:
                message = f"Duplicate identifiers in select clause: {output.name}"
                raise refuse(message, output.typed.span, "Give one of them another name with AS.")
            names.add(output.name)


def rename(query: Query, names: list[str], span: nodes.Span, subject: str) -> None:
    """Give a query's columns these names, by position."""
    if query.is_open or len(query.names) != len(names):
        given = "uses *" if query.is_open else f"lists {len(query.names)}"
        raise refuse(f"{subject} must list {len(names)} columns, but it {given}", span)
    if isinstance(query, Block):
        query.outputs = [
            replace(output, name=name, is_generated=False, is_replaced=False)
            for output, name in zip(query.outputs, names, strict=True)
        ]
    elif isinstance(query, logical.Listed):
        keys = tuple(nodes.Constant({"S": name}) for name in names)
        query.rows = [replace(row, names=keys) for row in query.rows]
        query.has_own_names = True
    elif isinstance(query, logical.Combined):
        for operand in query.operands:
            rename(operand, names, span, subject)
    query.names, query.is_value = list(names), query.is_value and names == [VALUE]


def prepare_to_store(query: Query, environment: Environment, only: str | None = None) -> None:
    """See to it that no name of our own making reaches a table, through any depth of queries.

    `only` limits this to one column, where an outer query takes just that.
    """
    match query:
        case logical.Combined(operands=operands):
            for operand in operands[: None if query.is_open else 1]:
                prepare_to_store(operand, environment, only)
        case logical.Common(query=inner) | logical.Recursive(start=inner):
            prepare_to_store(inner, environment, only)
        case logical.Listed(has_own_names=False):
            hint = "Name them: (VALUES ...) AS v(a, b)."
            raise refuse("The columns of VALUES have no names to store", query.rows[0].span, hint)
        case Block():
            if only is None:
                query.outputs = [output for output in query.outputs if not output.is_replaced]
                query.names = [output.name for output in query.outputs if not output.spreads]
                query.is_stored = True
            for output in query.outputs:
                if only is None or output.name == only:
                    _prepare_output(output, environment)


def _prepare_output(output: Output, environment: Environment) -> None:
    if output.is_generated:
        hint = f"Write {to_sql(output.typed)[:60]} AS name, or list the attributes after the table."
        raise refuse(f"Column {output.name} has no name to be stored under", output.expr.span, hint)
    for node in walk(output.expr):
        if isinstance(node, Subquery) and node.use == "maps":
            prepare_to_store(node.plan, environment)
        elif isinstance(node, Column) and isinstance(
            source := environment.sources[node.source], logical.QuerySource
        ):
            if node.steps == source.root:
                prepare_to_store(source.query, environment)
            elif node.steps == (output.name,):
                prepare_to_store(source.query, environment, output.name)


class Regrouper:
    """Restates expressions over a block's sources as expressions over its groups."""

    def __init__(
        self, grouping: Grouping, environment: Environment, aliases: Mapping[str, tuple[Expr, Expr]]
    ) -> None:
        self._grouping = grouping
        self._environment = environment
        self._aliases = dict(aliases)

    def restate(self, expr: Any) -> Any:
        return expr and rewrite(expr, self._substitute)

    def _substitute(self, node: Node) -> Node | None:
        keys, calls = self._grouping.keys, self._grouping.calls
        if isinstance(node, SetCall) and not node.over:
            if node not in calls:
                calls.append(node)
            return self._column(f"call {calls.index(node)}", node)
        if not isinstance(node, Expr) or isinstance(node, nodes.Constant):
            return None
        if node not in keys and isinstance(node, Column | Unqualified):
            return self._from_key(node)
        return self._column(f"key {keys.index(node)}", node) if node in keys else None

    def _from_key(self, node: Column | Unqualified) -> Expr:
        keys = self._grouping.keys
        for number, key in enumerate(keys):
            for own in _columns_of(node):
                for whole in _columns_of(key):
                    if own.source == whole.source and own.steps[: len(whole.steps)] == whole.steps:
                        if isinstance(node, Unqualified) or isinstance(key, Column):
                            rest = own.steps[len(whole.steps) :]
                            return extended(
                                self._column(f"key {number}", key), rest, node.written.expr
                            )
                        return self._as_key(node)
        if isinstance(node, Column) and self._has_whole_key(node.source):
            return self._as_key(node)
        typed = node.written.expr
        # An alias is the only thing that such a name can mean, as in `rank() OVER (ORDER BY n)`.
        if (
            isinstance(typed, Path)
            and not typed.steps
            and (alias := self._aliases.pop(typed.name, None))
        ):
            restated: Expr = self.restate(alias[1])
            self._aliases[typed.name] = alias
            return restated
        shown = "*" if isinstance(node, Column) and not node.steps else to_sql(node)
        raise refuse(
            f"{shown} has no single value in a group",
            node.span,
            "Add it to GROUP BY, or put it in an aggregate such as MIN.",
        )

    def _has_whole_key(self, number: int) -> bool:
        """A group that has one value for a table's key has one for each of its attributes."""
        source = self._environment.sources[number]
        grouped = {
            key.steps
            for key in self._grouping.keys
            if isinstance(key, Column) and key.source == number
        }
        return isinstance(source, logical.TableSource) and grouped >= set(source.columns.values())

    def _as_key(self, node: Expr) -> Expr:
        self._grouping.keys.append(node)
        return self._column(f"key {len(self._grouping.keys) - 1}", node)

    def _column(self, name: str, node: Expr) -> Column:
        return Column(self._grouping.number, (name,), Written(node), span=node.span)


def _columns_of(expr: Expr) -> list[Column]:
    candidates = expr.candidates if isinstance(expr, Unqualified) else (expr,)
    return [candidate for candidate in candidates if isinstance(candidate, Column)]


def extract_windows(expr: Any, block: Block, environment: Environment) -> Any:
    """Put a column in place of each window function, which the block then computes."""
    if not isinstance(expr, SetCall):
        return expr and map_children(expr, extract_windows, block, environment)
    assert expr.over, "aggregates have become columns by now"
    sort = expr.over.partition, expr.over.order_by
    window = next((w for w in block.windows if (w.partition, w.order_by) == sort), None)
    if window is None:
        block.windows.append(window := Windowing(*sort))
        environment.register(window)
    if expr not in window.calls:
        window.calls.append(expr)
    return Column(window.number, (str(window.calls.index(expr)),), Written(expr), span=expr.span)
