"""Plans INSERT, UPSERT, UPDATE and DELETE."""

from __future__ import annotations

from msgspec.structs import replace

from partiql.engine.dynamodb.partiql.dialect import NOT_ON_INDEX, as_set_action
from partiql.engine.dynamodb.partiql.first_pass import check_path, refuse
from partiql.engine.dynamodb.partiql.write_plan import check_returning
from partiql.engine.expressions.key_predicates import whole_key
from partiql.engine.expressions.paths import check_disjoint
from partiql.engine.sql import writes
from partiql.engine.sql.choose import Need
from partiql.engine.sql.context import Context
from partiql.engine.sql.forms import check_condition, check_expression, check_no_names
from partiql.engine.sql.key_cover import is_fixed
from partiql.engine.sql.operators import Output, Project, Step
from partiql.engine.sql.result import VALUE_COLUMN
from partiql.engine.sql.scope import needs_binding, unqualify
from partiql.engine.sql.select import plan_select
from partiql.engine.sql.subqueries import without_subqueries
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Action, Expr, Path, all_of, attribute_names


def plan_insert(context: Context, insert: ast.Insert) -> writes.Writer:
    table = _target(context, insert.table).table
    if len(set(insert.names)) < len(insert.names):
        raise refuse("An attribute is named twice", insert.table.span)
    if insert.keyword is None and isinstance(insert.rows[0], ast.Select):
        items = _selected(context, insert.rows[0], insert.names)
    else:
        for row in insert.rows:
            check_expression(row, "INSERT")
            check_no_names(row, "INSERT")
        rows = without_subqueries(context, insert, [], plan_select).rows
        items = writes.Values([item for row in rows for item in _items(row, insert.names)])
    verb = "UPSERT" if insert.upsert else "INSERT"
    # An INSERT overwrites nothing, so a slip in it loses nothing.
    guards = [read.guard for read in context.reads if insert.upsert]
    return writes.Insert(verb, table, insert.returning, (), guards, items)


def _items(row: Expr, names: tuple[str, ...]) -> tuple[Expr, ...]:
    if not names:
        return row.members if isinstance(row, nodes.BagExpr) else (row,)
    if not isinstance(row, nodes.ListExpr) or len(row.members) != len(names):
        raise refuse(f"Each row needs {len(names)} values, in parentheses", row.span)
    keys = tuple(nodes.Constant({"S": name}) for name in names)
    return (nodes.MapExpr(keys, row.members, span=row.span),)


def _selected(context: Context, select: ast.Select, names: tuple[str, ...]) -> Step:
    with context.inside([]):
        step, shape = plan_select(context, select)
    if names:
        if len(shape.columns) != len(names):
            raise refuse(f"The SELECT must list {len(names)} columns", select.span)
        pairs = zip(names, map(Path, shape.columns), strict=True)
        return Project(step, [Output(name, path, path) for name, path in pairs])
    if shape.bare_values:
        whole = nodes.Star(Path(VALUE_COLUMN))
        return Project(step, [Output(VALUE_COLUMN, whole, whole)])
    return step


def plan_change(context: Context, written: ast.Update | ast.Delete) -> writes.Writer:
    verb = type(written).__name__.upper()
    check_condition(written.where, "WHERE")
    check_returning(verb, written.returning)
    if isinstance(written, ast.Update):
        written = replace(written, actions=tuple(map(as_set_action, written.actions)))
        for action in written.actions:
            check_path(action.target)
            check_expression(action.value or action.target, "SET")
    need = _target(context, written.table)
    statement = without_subqueries(
        context, written, [written.alias or need.table.name], plan_select
    )
    alias = statement.alias
    actions = statement.actions if isinstance(statement, ast.Update) else ()
    if alias and needs_binding(alias, statement.where, *actions):
        raise refuse(f"{alias} is the whole item; name one of its attributes", statement.table.span)
    actions = tuple(_unqualified(action, alias) for action in actions)
    check_disjoint(check_path(action.target) for action in actions)
    where = unqualify(statement.where, alias) if statement.where else None

    table, returning = need.table, statement.returning
    guards = [read.guard for read in context.reads]
    if named := whole_key(where, table.primary.key_names, is_fixed):
        equal, rest = named.values, [*nodes.conjuncts(named.rest)]
        rest += [
            nodes.Compare("=", Path(name), v) for name, values in equal.items() for v in values[1:]
        ]
        key = [values[0] for values in equal.values()]
        return writes.WriteOne(verb, table, returning, actions, guards, key, all_of(rest))
    # With the targets in hand, a source without transactions can refuse before its first write.
    targets = attribute_names(*(action.target for action in actions))
    need.condition, need.attributes = (
        where,
        writes.attributes_read(table, where, actions).union(targets),
    )
    access = context.access(need)
    return writes.WriteMany(verb, table, returning, actions, guards, access, where)


def _unqualified(action: Action, alias: str | None) -> Action:
    value = unqualify(action.value, alias) if action.value else None
    return replace(action, target=unqualify(action.target, alias), value=value)


def _target(context: Context, name: Path) -> Need:
    if name.steps:
        raise refuse(NOT_ON_INDEX, name.span, "Write to the table; its indexes follow.")
    return context.need(name)
