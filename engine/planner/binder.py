"""The binder: from a query as typed to a plan that works as it stands, with every name resolved.

It joins the sources in their written order, and filters after that. The optimizer does the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, zip_longest
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from partiql.engine.dynamodb.key_rules import keyed_branches
from partiql.engine.errors import refuse
from partiql.engine.executor import sets
from partiql.engine.executor.joins import Unnest, unnested_members
from partiql.engine.executor.operators import Audit, Filter, Limit, Operator, ValuesScan
from partiql.engine.executor.sort import Sort
from partiql.engine.executor.stars import SelectItem
from partiql.engine.expressions.analysis import as_key, is_volatile
from partiql.engine.expressions.bound import (
    VALUE,
    Applied,
    Audited,
    ColumnRef,
    Field,
    SetCall,
    SqlCompare,
    column,
    computed,
    fields_in,
)
from partiql.engine.planner.bind_expressions import ExpressionBinder, Unnested, has_set_call
from partiql.engine.planner.bind_sources import CommonTables, SourceBinder
from partiql.engine.planner.checks import Checks
from partiql.engine.planner.grouping import (
    Regrouper,
    WindowExtractor,
    grouping_sets,
    sort_columns,
    with_type_counts,
)
from partiql.engine.planner.scope import (
    Binding,
    BoundQuery,
    Clause,
    Correlation,
    Extension,
    Relation,
    Scope,
    find_field,
    outer_values,
)
from partiql.engine.planner.select_list import (
    bind_outputs,
    bind_value,
    check_names_differ,
    only_star,
    rename,
)
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import (
    NOWHERE,
    Call,
    Expr,
    Path,
    Star,
    all_of,
    attribute_names,
    rewrite,
    walk,
)
from partiql.grammar.printer import to_sql


class _Clauses(Struct):
    """The clauses after WHERE. They are bound over the sources first, and then rewritten over the
    groups and the window functions."""

    outputs: list[SelectItem]
    having: list[Any] = []
    qualify: list[Any] = []
    order_by: list[ast.Ordering] = []
    distinct_on: list[Expr] = []

    def expressions(self) -> list[Any]:
        listed = (output.expr for output in self.outputs)
        return [*listed, *self.having, *self.qualify, *self.order_by, *self.distinct_on]

    def restate(self, change: Callable[[Any], Any]) -> None:
        self.outputs = [replace(output, expr=change(output.expr)) for output in self.outputs]
        for exprs in (self.having, self.qualify, self.order_by, self.distinct_on):
            exprs[:] = map(change, exprs)


def filtered(plan: Operator, terms: list[Any]) -> Operator:
    """`terms` may include audits, which then see the rows that pass."""
    audits = [term for term in terms if isinstance(term, Audited) and term.has_passed]
    tests = [term for term in terms if not (isinstance(term, Audited) and term.has_passed)]
    plan = Filter(plan, tests) if tests else plan
    return Audit(plan, list(audits)) if audits else plan


class Binder:
    def __init__(self, binding: Binding, checks: Checks) -> None:
        self.binding, self.checks = binding, checks
        self.expressions = ExpressionBinder(binding, checks, self.query)
        self.sources = SourceBinder(binding, checks, self.expressions, self._named)

    def query(
        self, written: ast.Query, outer: Correlation | None, is_renamed: bool = False
    ) -> BoundQuery:
        """With `is_renamed`, the caller will name the columns, so theirs may repeat."""
        match written:
            case ast.Select():
                query = self._select(written, outer)
            case ast.Pivot(pairs):
                name, value = pairs.columns[0].expr.members  # type: ignore[attr-defined]
                columns = (ast.Column(name, "name"), ast.Column(value, "value"))
                query = self._select(replace(pairs, columns=columns, value=False), outer)
            case ast.Values():
                query = self._values(written, outer)
            case ast.SetOperation():
                query = self._set_operation(written, outer, is_renamed)
            case ast.With(body=ast.Query() as body):
                with self.common_tables(written, outer):
                    query = self.rows_of(body, outer, is_renamed)
            case _:
                raise refuse("A write cannot stand inside a query", written.span)
        if not is_renamed:
            check_names_differ(query)
        return query

    def rows_of(
        self, written: ast.Query, outer: Correlation | None, is_renamed: bool = False
    ) -> BoundQuery:
        """Where rows are expected, PIVOT gives one: its map."""
        if isinstance(written, ast.Pivot):
            only = ast.Column(written, span=written.span)
            written = ast.Select((only,), value=True, span=written.span)
        return self.query(written, outer, is_renamed)

    def _named(
        self,
        written: ast.Query,
        names: tuple[str, ...],
        outer: Correlation | None,
        subject: str,
    ) -> BoundQuery:
        """A query whose first columns get these names."""
        query = self.rows_of(written, outer, is_renamed=bool(names))
        if names:
            whole = [*names, *query.names[len(names) :]]
            if len(set(whole)) < len(whole):
                raise refuse(f"{subject} names a column twice", written.span)
            rename(query, whole, written.span, subject)
        return query

    # WITH, set operations and VALUES

    @contextmanager
    def common_tables(self, clause: ast.With, outer: Correlation | None) -> Iterator[None]:
        """Brings the tables of a WITH clause into reach. One that is used once is bound at that
        use, as a subquery. Any other is computed once and shared."""
        outside = self.sources.common
        for number, table in enumerate(clause.tables):
            if any(table.name == other.name for other in clause.tables[:number]):
                raise refuse(f"WITH names {table.name} twice", table.span)
            is_recursive = clause.recursive and _uses(table.query, table.name)
            bind = partial(self._common_table, table, is_recursive, outer, self.sources.common)
            later = (*clause.tables[number + 1 :], clause.body)
            is_random = is_volatile(table.query)
            if is_random or sum(_uses(node, table.name) for node in later) != 1:
                bind = self._shared(table.name, bind())
            self.sources.common = {**self.sources.common, table.name: bind}
        yield
        self.sources.common = outside

    def _common_table(
        self,
        table: ast.CommonTable,
        is_recursive: Any,
        outer: Any,
        reach: CommonTables,
    ) -> BoundQuery:
        outside, self.sources.common = self.sources.common, reach
        if is_recursive:
            query = self._recursive(table, outer)
        else:
            query = self._named(table.query, table.names, outer, table.name)
        self.sources.common = outside
        return query

    def _shared(self, name: str, query: BoundQuery) -> Any:
        plan = query.projected()
        number, depends_on = self.binding.add_subplan(plan), outer_values(plan)

        def use() -> BoundQuery:
            fields = [Field(expr) for expr in plan.exprs]
            return _over(sets.Shared(number, name, fields, depends_on), fields, query)

        return use

    def _recursive(self, table: ast.CommonTable, outer: Correlation | None) -> BoundQuery:
        union, name = table.query, table.name
        form = "A recursive query is a first query, then UNION [ALL], then one that refers to it"
        if not isinstance(union, ast.SetOperation) or union.operator != "UNION":
            raise refuse(form, table.span)
        if union.order_by or union.limit or union.offset:
            raise refuse("A recursive query takes no ORDER BY or LIMIT of its own", table.span)
        steps = [operand for operand in union.operands if _uses(operand, name)]
        starts = union.operands[: -len(steps)]
        if not starts or any(_uses(operand, name) for operand in starts):
            raise refuse(form, table.span)
        start = self._named(_union_of(union, starts), table.names, outer, name)
        first, slot = start.projected(), self.binding.new_slot(Path(name))
        fields = [Field(expr) for expr in first.exprs]

        def last_round() -> BoundQuery:
            own = [Field(column(field)) for field in fields]
            rows = _over(sets.Given(slot, own, f"LastRound {name}"), own, start)
            rows.outputs[0].source = None  # Later rounds may have names that the first lacks.
            return rows

        self.sources.common = {**self.sources.common, name: last_round}
        later = self.rows_of(_union_of(union, tuple(steps)), outer, is_renamed=True)
        step = _matched(start, later, steps[0]).projected()
        for field, expr in zip(fields, step.exprs, strict=True):
            field.definitions.append(expr)
        recursion = sets.Recursion(
            output=fields,
            is_open=start.is_open,
            keeps_duplicates=union.keeps_duplicates,
            name=name,
            start=first,
            step=step,
            slots=[slot.slot],
            span=table.span,
        )
        return _over(recursion, fields, start, later)

    def _set_operation(
        self, written: ast.SetOperation, outer: Correlation | None, is_renamed: bool
    ) -> BoundQuery:
        if written.order_by or written.limit or written.offset:
            return self._sorted_set_operation(written, outer)
        first = self.rows_of(written.operands[0], outer, is_renamed)
        queries = [first]
        for operand in written.operands[1:]:
            other = self.rows_of(operand, outer, is_renamed=not first.is_open)
            queries.append(_matched(first, other, operand))
        operands = [query.projected() for query in queries]
        fields = [Field(*exprs) for exprs in zip(*(o.exprs for o in operands), strict=True)]
        operation = sets.SetOperator(
            output=fields,
            is_open=first.is_open,
            keeps_duplicates=written.keeps_duplicates,
            operator=written.operator,
            operands=list(operands),
        )
        return _over(operation, fields, *queries)

    def _sorted_set_operation(
        self, written: ast.SetOperation, outer: Correlation | None
    ) -> BoundQuery:
        rows = replace(written, order_by=(), limit=None, offset=None)
        select = ast.Select(
            (ast.Column(Star(span=written.span)),),
            (ast.From(rows, VALUE, span=written.span),),
            order_by=written.order_by,
            limit=written.limit,
            offset=written.offset,
            span=written.span,
        )
        before = len(self.checks.names)
        query = self._select(select, outer)
        if query.outputs[0].is_star and query.outputs[0].name:  # Its rows are bare values.
            query.outputs = [SelectItem(VALUE, query.outputs[0].expr, Path(VALUE))]
            query.is_value = True
        for use in self.checks.names[before:]:
            is_in_order_by = any(use.path is node for node in walk(*written.order_by))
            if is_in_order_by and isinstance(use.bound, nodes.Missing):
                message = f"{to_sql(use.path)} is no column of this {written.operator}"
                raise refuse(message, use.path.span, f"The columns are {', '.join(query.names)}.")
        return query

    def _values(self, written: ast.Values, outer: Correlation | None) -> BoundQuery:
        rows = [r if isinstance(r, nodes.ListExpr) else nodes.ListExpr((r,)) for r in written.rows]
        clause, width = Clause("VALUES", Scope(outer)), len(rows[0].members)
        if odd := next((row for row in rows if len(row.members) != width), None):
            raise refuse(f"Each row needs {width} values, in parentheses", odd.span)
        exprs = [self.expressions.bind(row, clause) for row in rows]
        fields = [Field(*values) for values in zip(*(row.members for row in exprs), strict=True)]
        names = [Path(f"col{number}", span=written.span) for number in range(width)]
        outputs = [
            SelectItem(n.name, column(f, n), n, True) for n, f in zip(names, fields, strict=True)
        ]
        return BoundQuery(ValuesScan(exprs, fields), outputs)

    # SELECT

    def _select(self, select: ast.Select, outer: Correlation | None) -> BoundQuery:
        scope, binder = Scope(outer), self.expressions
        # With `upper(a) AS a`, an `a` can well mean the attribute, even if no item has it.
        hidden = frozenset(
            c.alias for c in select.columns if c.alias and c.alias not in attribute_names(c.expr)
        )
        where = Clause("WHERE", scope, hidden_aliases=hidden)
        plan, audits = self.sources.bind_all(select.sources, where)
        if select.sample:
            plan = self._sampled(filtered(plan, audits), select, outer)
            audits = []
        for let in select.lets:
            extension = Extension(plan)
            value = binder.bind(let.expr, Clause("LET", scope))
            scope.define(let.alias or "", extension.column_or_item(value), let.span)
            plan = extension.plan
        terms, own_audits = binder.terms(select.where, where)
        plan = filtered(plan, [*terms, *audits, *own_audits])
        clause = Clause("the select list", scope, True, _windows(select), hidden_aliases=hidden)
        query = self._select_rest(select, plan, clause)
        if outer is None and _is_plain(select):
            _keep_to_index(scope, terms, query)
        limit, offset = (
            count and binder.operand(count, Clause(word, Scope(outer)))
            for word, count in (("LIMIT", select.limit), ("OFFSET", select.offset))
        )
        query.plan = Limit(query.plan, limit, offset) if limit or offset else query.plan
        return query

    def _sampled(self, plan: Operator, select: ast.Select, outer: Correlation | None) -> Operator:
        """As in DuckDB, the sample is taken from the sources, before WHERE."""
        assert select.sample
        amount = self.expressions.operand(select.sample, Clause("USING SAMPLE", Scope(outer)))
        chance = Call("random", ())
        if select.sample_is_percent:
            share = nodes.Arithmetic("/", amount, nodes.Constant({"N": "100"}), span=amount.span)
            return Filter(plan, [SqlCompare("<", chance, share, span=amount.span)])
        plan, terms, _ = sort_columns(plan, [ast.Ordering(chance)])
        return Limit(Sort(plan, terms), amount)

    def _select_rest(self, select: ast.Select, plan: Operator, clause: Clause) -> BoundQuery:
        """All that follows WHERE, but for LIMIT."""
        scope, binder = clause.scope, self.expressions
        named_keys = self._name_groups(select, Clause("GROUP BY", scope))
        columns = select.columns
        if select.group_by and columns[0].expr == Star() and (select.group_as or named_keys):
            names = filter(None, (*named_keys, select.group_as))
            columns = tuple(ast.Column(Path(name), name) for name in names)
        outputs = (bind_value if select.value else bind_outputs)(columns, binder, clause)
        given = {column.alias for column in select.columns}
        named = (o for o in outputs if o.name in given and not o.is_star)
        aliases = {output.name: output for output in named}
        clause = replace(clause, aliases=aliases, hidden_aliases=frozenset())
        keys, grouping = self._keys(select, outputs, Clause("GROUP BY", scope, aliases=aliases))
        rest = _Clauses(outputs)
        rest.having += chain(
            *binder.terms(select.having, replace(clause, name="HAVING", windows=None))
        )
        rest.qualify += chain(*binder.terms(select.qualify, replace(clause, name="QUALIFY")))
        ordering = replace(clause, name="ORDER BY")
        rest.order_by += self._orderings(select, outputs, ordering)
        on = replace(ordering, name="DISTINCT ON")
        rest.distinct_on += [self._column_or(key, outputs, on) for key in select.distinct_on]

        query = BoundQuery(plan, outputs, select.value, only_star(outputs), _table_key(scope))
        calls = (node for node in walk(*rest.expressions()) if isinstance(node, SetCall))
        if keys or grouping or rest.having or any(not call.over for call in calls):
            regrouper = Regrouper(keys, grouping, aliases)
            query.star, query.key = None, list(regrouper.key_fields)
            rest.restate(regrouper.restate)
            plan = regrouper.operator(plan)
        if has_set_call(*rest.having):
            raise refuse("A window function cannot stand in HAVING", select.span, "Use QUALIFY.")
        windows = WindowExtractor()
        rest.restate(windows.extract)
        plan = windows.operators(filtered(plan, rest.having))
        plan = _unnested(filtered(plan, rest.qualify), rest)
        plan = self._sorted(plan, rest)
        query.plan, query.outputs = plan, rest.outputs
        if select.value or select.distinct:
            _deduplicate(query, select.distinct, scope)
        return query

    def _keys(
        self, select: ast.Select, outputs: list[SelectItem], clause: Clause
    ) -> tuple[list[Expr], Any]:
        """The keys of GROUP BY and, if it has ROLLUP or the like, those of each grouping."""
        names = dict(zip(map(id, select.group_by), select.group_names, strict=False))
        known: dict[int, Expr] = {}

        def key(typed: Expr) -> Expr:
            if name := names.get(id(typed)):
                return clause.scope.variables[name]
            if id(typed) not in known:
                known[id(typed)] = self._column_or(typed, outputs, clause)
            return known[id(typed)]

        written = grouping_sets(select.group_by)
        grouping = written and [tuple(map(key, own)) for own in written]
        keys = list(known.values()) if grouping else list(map(key, select.group_by))
        if select.group_by_all:
            keys = [o.expr for o in outputs if fields_in(o.expr) and not has_set_call(o.expr)]
        if has_set_call(*keys) or any(isinstance(node, Unnested) for node in walk(*keys)):
            raise refuse(
                "An aggregate, a window function or unnest cannot stand in GROUP BY", select.span
            )
        return [*keys, *(k for own in grouping or () for k in own)], grouping

    def _sorted(self, plan: Operator, rest: _Clauses) -> Operator:
        if rest.order_by:
            plan, terms, values = sort_columns(plan, rest.order_by)
            for output in rest.outputs:  # What is both sorted by and shown is computed only once.
                if field := find_field(values.plan.added, output.expr):
                    output.expr = column(field, output.expr)
            ordered = [(values.column(term.expr), term.expr) for term in rest.order_by]
            plan = Sort(with_type_counts(plan, [], ordered), terms)
        if rest.distinct_on:
            plan = sets.Distinct(plan, list(map(as_key, rest.distinct_on)), "DistinctOn")
        return plan

    def _name_groups(self, select: ast.Select, clause: Clause) -> list[str]:
        """Define the names that `GROUP BY x AS name` and GROUP AS give."""
        scope, variables = clause.scope, {}
        if select.group_as:
            parts = {r.alias: r.whole(Path(r.alias)) for r in scope.relations} | scope.variables
            names = tuple(nodes.Constant({"S": name}) for name in parts)
            member = nodes.MapExpr(names, tuple(parts.values()))
            variables[select.group_as] = SetCall("array_agg", (member,), span=select.span)
        pairs = zip(select.group_by, select.group_names, strict=False)
        named = {name: self.expressions.bind(key, clause) for key, name in pairs if name}
        scope.variables |= named | variables
        return list(named)

    def _orderings(
        self, select: ast.Select, outputs: list[SelectItem], clause: Clause
    ) -> Iterator[ast.Ordering]:
        # A bare name may also be a column without an alias, even if several sources have it.
        named = {o.name: o for o in outputs if not (o.is_star or o.is_generated)}
        for term in select.order_by:
            if term.expr == Star():
                if any(output.is_star for output in outputs):
                    raise refuse("ORDER BY ALL needs the columns listed", term.span)
                yield from (replace(term, expr=output.expr) for output in outputs)
                continue
            is_name = isinstance(term.expr, Path) and not term.expr.steps and not select.value
            own = replace(clause, aliases=named) if is_name else clause
            yield replace(term, expr=self._column_or(term.expr, outputs, own))

    def _column_or(self, expr: Expr, outputs: list[SelectItem], clause: Clause) -> Expr:
        """The column with this number or alias, or else the expression itself."""
        if isinstance(expr, Path) and not expr.steps and expr.name in clause.aliases:
            return clause.aliases[expr.name].expr
        if isinstance(expr, nodes.Literal) and expr.text.isdigit() and not expr.sign:
            number = int(expr.text[:9])
            if not 1 <= number <= len(outputs) or any(o.is_star for o in outputs[:number]):
                raise refuse(f"The select list has no column {number}", expr.span)
            return outputs[number - 1].expr
        if isinstance(expr, nodes.Slot):
            hint = "A name takes double quotes."
            raise refuse(f"{clause.name} a constant does nothing", expr.span, hint)
        return self.expressions.bind(expr, clause)  # type: ignore[no-any-return]


class _Zipped(Applied, frozen=True):
    """Several lists side by side, as PostgreSQL unnests them. The shorter end in NULL."""

    def shown(self) -> Expr:
        return nodes.ListExpr(self.operands)

    def function(self) -> Callable[..., Any]:
        return lambda run, *lists: list(map(list, zip_longest(*map(unnested_members, lists))))


def _unnested(plan: Operator, rest: _Clauses) -> Operator:
    """A row for each member of the lists that the select list unnests."""
    lists: list[Expr] = []
    for node in walk(*rest.expressions()):
        if isinstance(node, Unnested) and node.operand not in lists:
            lists.append(node.operand)
    if not lists:
        return plan
    if any(isinstance(node, Unnested) for node in walk(*rest.qualify)):
        raise refuse("unnest cannot stand in QUALIFY", lists[0].span)
    value = lists[0] if len(lists) == 1 else _Zipped(tuple(lists))
    member = computed(value)
    member.is_member = True

    def own_member(node: nodes.Node) -> Expr | None:
        if not isinstance(node, Unnested):
            return None
        found = column(member, Call("unnest", (node.operand,), span=node.span))
        index = nodes.Constant({"N": str(lists.index(node.operand))})
        return found if len(lists) == 1 else nodes.Subscript(found, index, span=node.span)

    rest.restate(lambda expr: rewrite(expr, own_member))
    return Unnest(
        left=plan, value=value, alias="unnest", form="Unnest", member=member, position=Field()
    )


def _deduplicate(query: BoundQuery, is_distinct: bool, scope: Scope) -> None:
    """SELECT VALUE gives no row for an absent value, and DISTINCT none for a repeated one."""
    value = query.outputs[0].expr
    is_key = isinstance(value, ColumnRef) and value.field.key_type and len(scope.relations) == 1
    is_present = is_key or isinstance(value, nodes.MapExpr | nodes.ListExpr)
    may_be_absent = query.is_value and not is_present
    if not (is_distinct or may_be_absent):
        return
    extension = Extension(query.plan)
    query.outputs = [
        replace(output, expr=extension.column_or_item(output.expr)) for output in query.outputs
    ]
    query.plan = extension.plan
    if may_be_absent:
        query.plan = Filter(query.plan, [nodes.Not(nodes.Is(query.outputs[0].expr, "MISSING"))])
    if is_distinct:
        values = [query.whole()] if query.is_open else [output.expr for output in query.outputs]
        query.plan = sets.Distinct(query.plan, [sets.row_key(v, query.is_open) for v in values])


def _over(plan: Operator, fields: list[Field], *queries: BoundQuery) -> BoundQuery:
    """The rows of an operator, such as a union, that holds the columns of these queries in its
    fields. The first query names the columns."""
    like = queries[0]
    if like.is_open:
        source = Relation("", NOWHERE, outputs=[own for query in queries for own in query.outputs])
        star = SelectItem("", column(fields[0]), Star(), is_star=True, source=source)
        return BoundQuery(plan, [star])
    pairs = zip(like.outputs, fields, strict=True)
    outputs = [replace(output, expr=column(field, Path(output.name))) for output, field in pairs]
    return BoundQuery(plan, outputs, like.is_value)


def _matched(first: BoundQuery, other: BoundQuery, written: ast.Query) -> BoundQuery:
    """Listed columns are matched by position, and those of stars by name."""
    if not first.is_open:
        rename(other, first.names, written.span, "This side of the set operation")
    elif not other.is_open:
        hint = "List the columns on both sides, or use * on both."
        raise refuse("The first query uses *, so its columns have no order", written.span, hint)
    return other


def _table_key(scope: Scope) -> list[Field]:
    relation = scope.relations[0] if len(scope.relations) == 1 else None
    keys = relation.columns.values() if relation and relation.read else ()
    return fields_in(*keys)


def _keep_to_index(scope: Scope, terms: list[Expr], query: BoundQuery) -> None:
    """Makes a plain scan of an index take an attribute that the index lacks for absent, as
    DynamoDB's does."""
    read = scope.relations[0].read if scope.relations else None
    if read and (index := read.source.index) and (table := read.source.table):
        selected = [str(f.path[0]) for f in fields_in(*(o.expr for o in query.outputs)) if f.path]
        is_query = keyed_branches(all_of(list(map(read.with_paths, terms))), index)[1]
        read.keeps_to_index = not (is_query or table.unprojected(index, selected))


def _windows(select: ast.Select) -> dict[str, ast.Window]:
    return {window.name or "": window for window in select.windows}


def _is_plain(select: ast.Select) -> bool:
    """Whether it has only clauses that DynamoDB runs."""
    columns = tuple(ast.Column(c.expr) for c in select.columns if isinstance(c.expr, Path | Star))
    sources = tuple(ast.From(entry.source) for entry in select.sources[:1])
    return select == ast.Select(columns, sources, select.where)


def _uses(query: nodes.Node, name: str) -> int:
    return sum(isinstance(node, ast.From) and node.source == Path(name) for node in walk(query))


def _union_of(union: ast.SetOperation, operands: tuple[ast.Query, ...]) -> ast.Query:
    return replace(union, operands=operands) if len(operands) > 1 else operands[0]
