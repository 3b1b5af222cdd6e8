"""Plans a SELECT: sources, groups, order, the select list, then DISTINCT and LIMIT."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import chain

from msgspec.structs import replace

from partiql.engine.dynamodb.partiql.first_pass import refuse
from partiql.engine.expressions.paths import flat_name
from partiql.engine.sql.access import Access
from partiql.engine.sql.aggregates import Aggregate
from partiql.engine.sql.context import Context, Selection
from partiql.engine.sql.forms import (
    check_expression,
    check_no_names,
    check_select,
    has_aggregate,
    is_aggregate,
)
from partiql.engine.sql.grouping import Grouping
from partiql.engine.sql.operators import (
    Distinct,
    Filter,
    Limit,
    OneRow,
    Output,
    Project,
    Step,
)
from partiql.engine.sql.result import VALUE_COLUMN, RowShape
from partiql.engine.sql.scope import needs_binding, unqualify
from partiql.engine.sql.sorting import Sort
from partiql.engine.sql.sources import Sources, default_alias, is_table
from partiql.engine.sql.subqueries import without_subqueries
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, Path, Star, attribute_names, rewrite
from partiql.grammar.printer import to_sql
from partiql.grammar.statements import Column, From, Select


class _Clauses:
    """The expressions that follow WHERE, as they pass through each stage of resolution."""

    def __init__(self, select: Select) -> None:
        self.outputs = _outputs(select)
        aliases = {column.alias: column.expr for column in select.columns if column.alias}
        self.keys = [_expand(key, select, aliases) for key in select.group_by]
        self.having = _expand(select.having, select, aliases) if select.having else None
        if len(select.sources) > 1:  # ORDER BY may name an output that several sources have
            aliases |= {o.name: o.expr for o in self.outputs if isinstance(o.expr, Path)}
        self.order = [replace(t, expr=_expand(t.expr, select, aliases)) for t in select.order_by]
        for key in self.keys:
            check_expression(key, "GROUP BY")

    def all(self) -> list[Expr]:
        listed = [output.expr for output in self.outputs] + [term.expr for term in self.order]
        return listed + self.keys + ([self.having] if self.having else [])

    def apply(self, change: Callable[[Expr], Expr]) -> None:
        self.outputs = [replace(output, expr=change(output.expr)) for output in self.outputs]
        self.order = [replace(term, expr=change(term.expr)) for term in self.order]
        self.keys = list(map(change, self.keys))
        self.having = change(self.having) if self.having else None


def plan_select(context: Context, written: Select) -> Selection:
    aliases = _aliases(written)
    check_select(written, context.outer_aliases.difference(aliases))
    select = without_subqueries(context, written, aliases, plan_select)
    clauses = _Clauses(select)
    grouped = bool(clauses.keys or clauses.having or has_aggregate(*clauses.all()))
    step = _plan_sources(context, select, clauses, grouped)
    key_names = step.table.entry_key_names(step.index) if isinstance(step, Access) else ()

    is_sorted = isinstance(step, Access) and step.in_order
    if grouped:
        grouping, clauses.keys = Grouping(clauses.keys), []
        clauses.apply(grouping.restate)
        step = Aggregate(step, grouping.keys, grouping.calls)
    if clauses.having and select.having:
        step = Filter(step, clauses.having, select.having)
    if clauses.order and not is_sorted:
        top = bool(select.limit) and not (select.distinct or select.value)
        step = Sort(step, clauses.order, select.order_by, top)
    if [output.expr for output in clauses.outputs] != [Star()]:
        step = Project(step, clauses.outputs)
    if select.value:
        present = nodes.Not(nodes.Is(Path(VALUE_COLUMN), "MISSING"))
        step = Filter(step, present, present)
    columns = [output.name for output in clauses.outputs if not isinstance(output.expr, Star)]
    has_star = len(columns) < len(clauses.outputs)
    if select.distinct:
        step = Distinct(step, None if has_star else columns)
    if select.limit or select.offset:
        step = Limit(step, select.limit, select.offset)

    if select.value or has_star:
        is_unshared = isinstance(step, Access)
        key_names = () if select.value else key_names
        return Selection(step, RowShape((), True, key_names, select.value, is_unshared))
    return Selection(step, RowShape(columns))


def _plan_sources(context: Context, select: Select, clauses: _Clauses, grouped: bool) -> Step:
    if not select.sources:
        for expr in filter(None, (*clauses.all(), select.where)):
            check_no_names(expr, "a SELECT without FROM")
        return Filter(OneRow(), select.where, select.where) if select.where else OneRow()

    first, *others = select.sources
    is_whole = first.alias is not None and needs_binding(first.alias, select.where, *clauses.all())
    if others or is_whole or first.position or not is_table(first, []):
        with context.inside(_aliases(select)):
            sources = Sources(context, select.sources, lambda sub: plan_select(context, sub).step)
        clauses.outputs = list(chain.from_iterable(_spread(o, sources) for o in clauses.outputs))
        clauses.apply(sources.scope.resolve)
        return sources.plan(select.where, clauses.all())

    need = context.need(first.source)
    clauses.apply(partial(unqualify, alias=first.alias))
    need.condition = unqualify(select.where, first.alias) if select.where else None
    if all(output.expr != Star() for output in clauses.outputs):
        need.attributes = frozenset(attribute_names(*clauses.all()))
    elif need.named and (held := need.table.projected(need.named)):
        need.attributes = held.union(attribute_names(*clauses.all()))
    need.order = [] if grouped else clauses.order
    need.selected = [output.expr for output in clauses.outputs]
    need.is_plain = not context.depth and _is_plain(select)
    return context.access(need)


def _is_plain(select: Select) -> bool:
    columns = tuple(Column(c.expr) for c in select.columns if isinstance(c.expr, (Path, Star)))
    return select == Select(columns, (From(select.sources[0].source),), select.where)


def _spread(output: Output, sources: Sources) -> list[Output]:
    """Over several sources, `*` is `a.*, b.*`."""
    if output.expr != Star():
        return [output]
    return [Output(alias, Star(Path(alias)), output.written) for alias in sources.scope.aliases]


def _outputs(select: Select) -> list[Output]:
    """Columns are named by alias, by their path's last step, or else `_1`, `_2` by position."""
    columns = select.columns
    if select.value:
        if len(columns) > 1 or columns[0].alias or isinstance(columns[0].expr, Star):
            raise refuse("SELECT VALUE takes one expression, without an alias", columns[-1].span)
        return [Output(VALUE_COLUMN, columns[0].expr, columns[0].expr)]
    short = Counter(c.alias or flat_name(c.expr) for c in columns if isinstance(c.expr, Path))
    outputs, taken = [], set()
    for number, column in enumerate(columns, 1):
        expr, name = column.expr, column.alias
        if isinstance(expr, Star):
            if name is not None:
                raise refuse("* cannot have an alias", column.span)
            outputs.append(Output(to_sql(expr.base) if expr.base else "", expr, expr))
            continue
        if name is None and isinstance(expr, Path):
            name = flat_name(expr) if short[flat_name(expr)] == 1 else to_sql(expr)
        name = f"_{number}" if name is None else name
        if name in taken:
            hint = "Give one of them another name with AS."
            raise refuse(f"Duplicate identifiers in select clause: {name}", column.span, hint)
        taken.add(name)
        outputs.append(Output(name, expr, expr))
    return outputs


def _expand(expr: Expr, select: Select, aliases: dict[str, Expr]) -> Expr:
    """Replace a column's number or alias with its expression."""
    if isinstance(expr, nodes.Literal) and expr.text.isdigit() and not expr.sign:
        number = int(expr.text[:9])
        if not 1 <= number <= len(select.columns) or any(
            isinstance(column.expr, Star) for column in select.columns[:number]
        ):
            raise refuse(f"The select list has no column {number}", expr.span)
        return select.columns[number - 1].expr

    def substitute(node: Node) -> Node | None:
        if not isinstance(node, Path):
            return node if is_aggregate(node) else None
        named = None if node.steps else aliases.get(node.name)
        # With `upper(a) AS a`, the `a` in a second `upper(a)` is the attribute.
        is_own_input = node is not expr and node.name in attribute_names(named)
        return None if is_own_input and not has_aggregate(named) else named

    expanded: Expr = rewrite(expr, substitute)
    return expanded


def _aliases(select: Select) -> list[str]:
    aliases: list[str] = []
    for number, source in enumerate(select.sources):
        aliases.append(source.alias or default_alias(source, number, is_table(source, aliases)))
    return aliases
