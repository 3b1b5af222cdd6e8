"""The select list: its columns' names, its stars, and what may be stored of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from partiql.engine.errors import refuse
from partiql.engine.executor.stars import RowMap, SelectItem
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions.bound import VALUE, ColumnRef, Field, SetCall
from partiql.engine.expressions.paths import flat_name
from partiql.engine.planner.bind_expressions import ExpressionBinder
from partiql.engine.planner.effects import STORES
from partiql.engine.planner.scope import BoundQuery, Clause, Relation
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Expr, Node, Path, Star, walk
from partiql.grammar.printer import to_sql


def bind_outputs(
    columns: tuple[ast.Column, ...], is_value: bool, binder: ExpressionBinder, clause: Clause
) -> tuple[list[SelectItem], Relation | None]:
    """The outputs and, if they have just one star, its source.

    A column is named by its alias, by its path's last step, or else `_1`, `_2` by position.
    """
    if is_value:
        if len(columns) > 1 or columns[0].alias or columns[0].expr == Star():
            raise refuse("SELECT VALUE takes one expression, without an alias", columns[-1].span)
        return [SelectItem(VALUE, binder.bind(columns[0].expr, clause), columns[0].expr)], None
    short = Counter(c.alias or flat_name(c.expr) for c in columns if isinstance(c.expr, Path))
    made_up = {name for relation in clause.scope.relations for name in relation.generated}
    outputs: list[tuple[SelectItem, Relation | None]] = []
    for number, column in enumerate(columns, 1):
        expr, name = column.expr, column.alias
        if isinstance(expr, Star) and not (expr.base and (name or _has_wildcard(expr))):
            if name is not None:
                raise refuse("* cannot have an alias", column.span)
            outputs += _star_outputs(column, expr, binder, clause)
            continue
        is_generated = name is None
        if name is None and isinstance(expr, Path):
            is_unique = short[flat_name(expr)] == 1
            name = flat_name(expr) if is_unique else to_sql(expr)
            is_generated = name != expr.parts[-1] or name in made_up
        elif name is None and isinstance(expr, nodes.Subscript) and (name := _member_name(expr)):
            is_generated = False
        name = f"_{number}" if name is None else name
        outputs.append((SelectItem(name, binder.bind(expr, clause), expr, is_generated), None))
    stars = [relation for output, relation in outputs if output.is_star]
    if all(relation and not relation.is_open for relation in stars):
        return _listed_one_by_one(outputs, clause), None
    only = stars[0] if len(stars) == 1 else None
    return [output for output, _ in outputs], None if only is None or only.is_value else only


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
) -> Iterator[tuple[SelectItem, Relation | None]]:
    scope = clause.scope
    excluded = frozenset((*column.excluded, *(entry.alias or "" for entry in column.replaced)))
    for name in sorted(excluded):
        first, *steps = (*star.base.parts, name) if isinstance(star.base, Path) else (name,)
        path = Path(str(first), tuple(steps), span=replace(star.span))
        # A write would store the very attribute that a misspelt EXCLUDE was meant to drop.
        binder.check_name(path, clause, STORES)
    for entry in column.replaced:
        yield SelectItem(entry.alias or "", binder.bind(entry.expr, clause), entry.expr), None
    if (base := star.base) is not None:
        own = scope.relation(base.name) if isinstance(base, Path) and not base.steps else None
        value = own.whole(base) if own else binder.bind(base, clause)
        yield SelectItem(to_sql(base), value, star, is_star=True, excluded=excluded), own
        return
    for name, value in scope.merged.items():
        if name not in excluded:
            yield SelectItem(name, value, Path(name)), None
    for relation in scope.relations:
        name = relation.alias if len(scope.relations) > 1 or relation.is_value else ""
        whole = relation.whole(Star(span=star.span))
        yield (
            SelectItem(name, whole, star, is_star=True, excluded=excluded.union(scope.merged)),
            relation,
        )
        if (position := relation.position) and position not in excluded:
            yield SelectItem(position, scope.variables[position], Path(position)), None


def _listed_one_by_one(
    outputs: list[tuple[SelectItem, Relation | None]], clause: Clause
) -> list[SelectItem]:
    """The columns, where the source of every star has known ones."""
    named = {output.name: output for output, _ in outputs if not output.is_star}
    listed: dict[int, SelectItem] = {}
    taken: set[str] = set()
    for output, relation in outputs:
        if relation is None:
            listed.setdefault(id(output), output)
            continue
        for name in relation.columns:
            if name in output.excluded:
                if name in named and name not in clause.scope.merged:  # REPLACE keeps its place.
                    listed[id(named[name])] = listed.pop(id(named[name]), named[name])
                continue
            path = Path(relation.alias, (name,), span=output.expr.span)
            typed = Path(name, span=output.expr.span)
            entry = SelectItem(
                name, relation.member((name,), path), typed, name in relation.generated
            )
            if name in named and not output.name:
                continue
            if name in named or name in taken:
                entry = replace(entry, name=f"{relation.alias}.{name}", is_generated=True)
                entry.is_replaced = name in named
            taken.add(name)
            listed[id(entry)] = entry
    return list(listed.values())


def check_names_differ(query: BoundQuery) -> None:
    names = set()
    for output in (output for output in query.outputs if not output.is_star):
        if output.name in names:
            message = f"Duplicate identifiers in select clause: {output.name}"
            raise refuse(message, output.written.span, "Give one of them another name with AS.")
        names.add(output.name)


def rename(query: BoundQuery, names: list[str], span: nodes.Span, subject: str) -> None:
    """Give a query's columns these names, by position."""
    if query.is_open or len(query.names) != len(names):
        given = "uses *" if query.is_open else f"lists {len(query.names)}"
        raise refuse(f"{subject} must list {len(names)} columns, but it {given}", span)
    query.outputs = [
        replace(output, name=name, is_generated=False, is_replaced=False)
        for output, name in zip(query.outputs, names, strict=True)
    ]
    query.is_value = query.is_value and names == [VALUE]


def prepare_to_store(value: Expr) -> None:
    """See to it that no name of our own making reaches a table, through any depth of queries."""
    pending: list[Node] = [value]
    seen: set[Field] = set()
    while pending:
        node = pending.pop()
        if isinstance(node, RowMap):
            node.layout.value.is_stored = True
            _check_named(node.layout.value.outputs)
        if isinstance(node, ColumnRef) and node.field not in seen and not node.field.path:
            seen.add(node.field)
            pending += node.field.definitions
        elif isinstance(node, Subquery):
            pending += node.results()
        elif not (isinstance(node, SetCall) and node.name == "count"):
            pending += nodes.children(node)


def _check_named(outputs: list[SelectItem]) -> None:
    for output in (output for output in outputs if output.is_generated and not output.is_replaced):
        hint = (
            f"Write {to_sql(output.written)[:60]} AS name, or list the attributes after the table."
        )
        raise refuse(
            f"Column {output.name} has no name to be stored under", output.written.span, hint
        )
