"""The select list: its columns' names, its stars, and what may be stored of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial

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
    columns: tuple[ast.Column, ...], binder: ExpressionBinder, clause: Clause
) -> list[SelectItem]:
    """Binds a select list. A column is named by its alias, by the last step of its path, or else
    `_1`, `_2` by its position."""
    short_names = Counter(c.alias or flat_name(c.expr) for c in columns if isinstance(c.expr, Path))
    made_up = {name for relation in clause.scope.relations for name in relation.generated}
    outputs: list[SelectItem] = []
    for number, column in enumerate(columns, 1):
        expr, name, is_generated = column.expr, column.alias, False
        # `lines[*]` and `m.* AS members` are single columns that hold lists.
        if isinstance(expr, Star) and not (expr.base and (name or _is_list_of_matches(expr))):
            if name is not None:
                raise refuse("* cannot have an alias", column.span)
            outputs += _star_outputs(column, expr, binder, clause)
            continue
        if name is None and isinstance(expr, Path):
            name = flat_name(expr) if short_names[flat_name(expr)] == 1 else to_sql(expr)
            is_generated = name != expr.parts[-1] or name in made_up
        elif name is None and (name := _member_name(expr)) is None:
            name, is_generated = f"_{number}", True
        outputs.append(SelectItem(name, binder.bind(expr, clause), expr, is_generated))
    if all(output.source and not output.source.is_open for output in outputs if output.is_star):
        return _with_stars_expanded(outputs, clause)
    return outputs


def bind_value(
    columns: tuple[ast.Column, ...], binder: ExpressionBinder, clause: Clause
) -> list[SelectItem]:
    """Binds the list of SELECT VALUE."""
    if len(columns) > 1 or columns[0].alias or columns[0].expr == Star():
        raise refuse("SELECT VALUE takes one expression, without an alias", columns[-1].span)
    return [SelectItem(VALUE, binder.bind(columns[0].expr, clause), columns[0].expr)]


def _has_star(expr: Expr | None) -> bool:
    return any(isinstance(node, Star) for node in walk(expr, skip=ast.Query))


def _is_list_of_matches(star: Star) -> bool:
    return star.in_brackets or _has_star(star.base)


def _member_name(expr: Expr) -> str | None:
    """The column `lines[*].sku` is called `sku`, as a plain path would be."""
    match expr:
        case nodes.Subscript(base, nodes.Constant({"S": str(name)})) if _has_star(base):
            return name
    return None


def _star_outputs(
    column: ast.Column, star: Star, binder: ExpressionBinder, clause: Clause
) -> Iterator[SelectItem]:
    """The columns of REPLACE, and then a star item for each source that the star covers."""
    scope, base = clause.scope, star.base
    excluded = frozenset((*column.excluded, *(entry.alias or "" for entry in column.replaced)))
    for name in sorted(excluded):
        first, *steps = (*base.parts, name) if isinstance(base, Path) else (name,)
        # A write would store the very attribute that a misspelt EXCLUDE was meant to drop.
        binder.check_name(Path(str(first), tuple(steps), span=replace(star.span)), clause, STORES)
    for entry in column.replaced:
        yield SelectItem(entry.alias or "", binder.bind(entry.expr, clause), entry.expr)
    star_item = partial(SelectItem, written=star, is_star=True, excluded=excluded)
    if base is not None:
        own = scope.relation(base.name) if isinstance(base, Path) and not base.steps else None
        value = own.whole(base) if own else binder.bind(base, clause)
        yield star_item(to_sql(base), value, source=own)
        return
    for name, value in scope.merged.items():
        if name not in excluded:
            yield SelectItem(name, value, Path(name))
    for relation in scope.relations:
        prefix = relation.alias if len(scope.relations) > 1 or relation.is_value else ""
        whole = relation.whole(Star(span=star.span))
        yield star_item(prefix, whole, source=relation, excluded=excluded.union(scope.merged))
        if (position := relation.position) and position not in excluded:
            yield SelectItem(position, scope.variables[position], Path(position))


def _with_stars_expanded(outputs: list[SelectItem], clause: Clause) -> list[SelectItem]:
    """Puts the columns of its source in place of each star. Every source must list its columns."""
    named = {output.name: output for output in outputs if not output.is_star}
    expanded: dict[int, SelectItem] = {}  # by `id`, so that a column can be moved
    taken = set(named)
    for output in outputs:
        if not output.is_star:
            expanded.setdefault(id(output), output)
            continue
        relation, span = output.source, output.expr.span
        for name in relation.columns:
            if name in output.excluded:
                if name in named and name not in clause.scope.merged:  # REPLACE keeps its place.
                    expanded[id(named[name])] = expanded.pop(id(named[name]), named[name])
            elif output.name or name not in named:
                value = relation.member((name,), Path(relation.alias, (name,), span=span))
                item = SelectItem(name, value, Path(name, span=span), name in relation.generated)
                if name in taken:
                    item.name, item.is_generated = f"{relation.alias}.{name}", True
                    item.is_replaced = name in named
                taken.add(name)
                expanded[id(item)] = item
    return list(expanded.values())


def only_star(outputs: list[SelectItem]) -> Relation | None:
    """The source of the list's star, if there is just one star and its source holds items."""
    sources = [output.source for output in outputs if output.is_star]
    return sources[0] if len(sources) == 1 and sources[0] and not sources[0].is_value else None


def check_names_differ(query: BoundQuery) -> None:
    names = set()
    for output in (output for output in query.outputs if not output.is_star):
        if output.name in names:
            message = f"Duplicate identifiers in select clause: {output.name}"
            raise refuse(message, output.written.span, "Give one of them another name with AS.")
        names.add(output.name)


def rename(query: BoundQuery, names: list[str], span: nodes.Span, subject: str) -> None:
    """Gives a query's columns these names, by position. `subject` is the query in an error."""
    if query.is_open or len(query.names) != len(names):
        given = "uses *" if query.is_open else f"lists {len(query.names)}"
        raise refuse(f"{subject} must list {len(names)} columns, but it {given}", span)
    query.outputs = [
        replace(output, name=name, is_generated=False, is_replaced=False)
        for output, name in zip(query.outputs, names, strict=True)
    ]
    query.is_value = query.is_value and names == [VALUE]


def prepare_to_store(value: Expr) -> None:
    """Refuses a value that would store a made-up name such as `_2`, from any depth of queries."""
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
