"""A prepared statement: bound and optimized once, then run many times."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

from partiql.engine.errors import ResourceNotFoundException, refuse
from partiql.engine.executor.operators import Limit, Operator, Project, operators_in
from partiql.engine.executor.row_shapes import BARE, COLUMNS, ITEM, MAP, NO_ROWS, RowShape
from partiql.engine.executor.run import MAIN, TEMP, Run
from partiql.engine.executor.scan import Scan
from partiql.engine.executor.writes import CreateAndFill, Returned, WriteOne, WriteOperator
from partiql.engine.expressions.bound import ColumnRef, Decode, Opaque
from partiql.engine.planner.binder import Binder, filtered
from partiql.engine.planner.checks import Checks
from partiql.engine.planner.optimizer import optimize
from partiql.engine.planner.point_read import point_read
from partiql.engine.planner.scope import Binding, BoundQuery, Clause, Scope
from partiql.engine.planner.writes import WriteBinder
from partiql.engine.tables.schema import ROW_NUMBER
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Node, Path
from partiql.grammar.printer import to_sql

_WRITES = (ast.Insert, ast.Update, ast.Delete, ast.Truncate, ast.CreateTableAs, ast.With)

REMOTE_SAMPLE = 10_000
"""How many items of a remote table SUMMARIZE takes, unless it has a LIMIT."""
_GROWTH, _SMALL = 4, 50
"""The joins are ordered again once a source has grown or shrunk by this factor and this many."""


def is_read(statement: Node) -> bool:
    body = statement.body if isinstance(statement, ast.With) else statement
    return isinstance(body, ast.Query | ast.Summarize)


class PreparedStatement:
    """`without` names passes of the optimizer to leave out. It holds nothing of any run."""

    def __init__(self, binding: Binding, statement: Node, without: Collection[str] = ()) -> None:
        self.checks = Checks(statement)
        binder = Binder(binding, self.checks)
        self.kind, self.shape = "SELECT", NO_ROWS
        self.copy: tuple[str, dict[str, object]] | None = None
        """For COPY, where its rows go, and with what options."""
        if isinstance(statement, ast.Copy):
            self.kind = "COPY"
            self.copy = statement.location, binder.sources.options(statement.options)
            statement = _copied(statement.source)
        if isinstance(statement, ast.Summarize):
            self.kind, self.shape = "SUMMARIZE", RowShape(open_columns=True)
            root = _summary(statement, binder)
        elif isinstance(statement, ast.Query) and is_read(statement):
            root = self._result(binder.rows_of(statement, None))
        elif isinstance(statement, _WRITES):
            root = self._write(statement, WriteBinder(binder))
        else:
            hint = "For the value of an expression, put SELECT before it."
            raise refuse("This is an expression, not a statement", statement.span, hint)
        self.root = optimize(root, binding, without)
        self.subplans = {
            n: optimize(plan, binding, without) for n, plan in binding.subplans.items()
        }
        operators = operators_in(self.root)
        writers = (each for each in operators if isinstance(each, WriteOperator | CreateAndFill))
        self.writer = next(writers, None)
        self.refusals, self.qualifier = binding.refusals, binding.qualifier
        self.tables = list({source.name: source for source in binding.tables}.values())
        self._sizes = binding.sizes
        self._owned = {
            source: (names, names & source.profile(binding.run).names)
            for source, names in binding.profiled.items()
        }
        """By source: the bare names that were looked up in its profile, and those that it had."""
        given = binding.template.parameter_count + len(binding.template.literals)
        self.spare_slots = (None,) * (binding.slot_count - given)
        self.is_valid_on_dynamodb: bool | None = None
        """Whether DynamoDB would have run it, when that was last asked; None until then."""

        has_one_table = len(self.tables) == 1 and self.tables[0].database == MAIN
        is_local = binding.run.backend.is_exact
        root, is_alone = self.root, has_one_table and is_local and not (self.subplans or self.copy)
        self.get = point_read(root, self.shape.form == ITEM) if is_alone else None
        """Set if it reads one key and nothing else, and so needs no snapshot."""
        self.single_writer = root if is_alone and isinstance(root, WriteOperator) else None
        """Set if nothing after its write can fail, so that one write needs no transaction."""
        self.is_of_one_item = bool(self.get or self.single_writer)
        # The binders refer to each other, so they would hold the run's snapshot until a collection.
        del binding.run

    def _result(self, query: BoundQuery) -> Project:
        numbered = [o for o in query.outputs if o.is_generated and o.name[1:].isdigit()]
        unnamed = query.outputs if query.is_value else numbered
        headings = {output.name: to_sql(output.written) for output in unnamed}
        if not (query.is_open or query.is_value):
            self.shape = RowShape(COLUMNS, tuple(query.names), headings=headings)
            return query.projected()
        row, source = query.whole(), query.star and query.star.source
        table = source.table if source and not query.is_value else None
        keys = table.entry_key_names(source.index or table.primary) if source and table else ()
        hidden = {ROW_NUMBER}.union(*(output.excluded for output in query.outputs))
        keys = tuple(key for key in keys if key not in hidden)
        form = BARE if query.is_value else MAP
        if isinstance(row, Decode) and isinstance(row.stored, ColumnRef) and not query.is_value:
            form, row = ITEM, row.stored  # It is decoded once, in the form that the caller wants.
        self.shape = RowShape(form, (), True, keys, headings)
        return Project(query.plan, [row], [] if query.is_value else ["*"])

    def _write(self, statement: Node, binder: WriteBinder) -> Operator:
        writer = binder.writer(statement)
        body = statement.body if isinstance(statement, ast.With) else statement
        if isinstance(writer, CreateAndFill):
            self.kind = "CREATE TEMP TABLE" if writer.database == TEMP else "CREATE TABLE"
            return writer
        self.kind = "TRUNCATE" if isinstance(body, ast.Truncate) else writer.verb
        if (returning := writer.returning and writer.returning.value) and returning.columns:
            scan, query = binder.returned(body)
            query.plan = Returned(writer, Opaque(scan))
            return self._result(query)
        if returning:
            keys = writer.target.table.primary.key_names if returning.scope == "ALL" else ()
            keys = tuple(key for key in keys if key != ROW_NUMBER)
            self.shape = RowShape(open_columns=True, key_names=keys)
        return writer

    def is_current(self, run: Run) -> bool:
        """Whether all that it took from the catalog and the profiles still holds."""
        try:
            for source in self.tables:
                if run.backend_of(source.database).describe(source.table.name) is not source.table:
                    return False
        except ResourceNotFoundException:
            return False
        for own, (asked, had) in self._owned.items():
            if asked & own.profile(run).names != had:
                return False
        for own, size in self._sizes.items():
            sizes = size, own.estimate(run).items
            if max(sizes) > _GROWTH * min(sizes) + _SMALL:
                return False
        return True

    @cached_property
    def leaves(self) -> list[Scan]:
        """A write of one item reads nothing itself."""
        reading = [] if isinstance(self.writer, WriteOne) else [self.root]
        roots = [*reading, *self.subplans.values()]
        return [own for root in roots for own in operators_in(root) if isinstance(own, Scan)]


def _copied(source: ast.Query | Path) -> ast.Query:
    if isinstance(source, ast.Query):
        return source
    return ast.Select((ast.Column(nodes.Star()),), (ast.From(source, span=source.span),))


def _summary(statement: ast.Summarize, binder: Binder) -> Operator:
    from partiql.engine.executor.summarize import Summary  # few runs need it

    scope, expressions = Scope(None), binder.expressions
    where = Clause("WHERE", scope)
    plan, _ = binder.sources.bind_all(
        (ast.From(statement.source, span=statement.source.span),), where
    )
    terms, audits = expressions.terms(statement.where, where)
    plan, (relation,) = filtered(plan, [*terms, *audits]), scope.relations
    by = [expressions.bind(statement.by, Clause("BY", scope))] if statement.by else []
    limit = statement.limit and expressions.bind(statement.limit, Clause("LIMIT", Scope(None)))
    run, source = binder.binding.run, relation.read and relation.read.source
    is_sampled = not limit and not all(t.samples_freely(run) for t in binder.binding.tables)
    if limit := nodes.Constant({"N": str(REMOTE_SAMPLE)}) if is_sampled else limit:
        plan = Limit(plan, limit)
    item = relation.whole(Path(relation.alias))
    items = Project(plan, [item.stored if isinstance(item, Decode) else item, *by])
    title = to_sql(statement.by) if statement.by else None
    table = source.table if source else None
    return Summary(
        items, table, isinstance(item, Decode), title, REMOTE_SAMPLE if is_sampled else None
    )
