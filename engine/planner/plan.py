"""A prepared statement: planned once for its shape and its tables, then run many times."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from partiql.engine.errors import ResourceNotFoundException, refuse
from partiql.engine.executor.operators import Filter, Limit, Operator, Project
from partiql.engine.executor.scan import Get, Leaf, Scan
from partiql.engine.executor.sort import Sort
from partiql.engine.executor.writes import Writer
from partiql.engine.expressions.bound import Column
from partiql.engine.planner import logical
from partiql.engine.planner.binder import Binder
from partiql.engine.planner.join_order import JoinPlanner
from partiql.engine.planner.queries import QueryPlanner
from partiql.engine.planner.scope import Clause, Environment, Scope, member_of
from partiql.engine.planner.slips import SlipCheck
from partiql.engine.planner.writes import WritePlanner
from partiql.engine.tables.backend import Backend
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Node, Path
from partiql.grammar.printer import to_sql

REMOTE_SAMPLE = 10_000
"""How many items of a remote table SUMMARIZE takes, unless it has a LIMIT."""


class RowShape(NamedTuple):
    columns: tuple[str, ...] = ()
    open_columns: bool = False
    key_names: tuple[str, ...] = ()
    bare_values: bool = False
    is_unshared: bool = False
    """Whether each row was decoded for this result alone, so that a caller needs no copy."""
    headings: dict[str, str] = {}  # noqa: RUF012


NO_ROWS = RowShape()


def is_read(statement: Node) -> bool:
    body = statement.body if isinstance(statement, ast.With) else statement
    return isinstance(body, ast.Query | ast.Summarize)


class PreparedStatement:
    """With `optimizes` off, tables are scanned and joined as written. Any plan must agree."""

    def __init__(self, environment: Environment, statement: Node, optimizes: bool = True) -> None:
        binder = Binder(environment)
        planner = QueryPlanner(environment, not is_read(statement), optimizes)
        self.kind, self.shape = "SELECT", NO_ROWS
        self.writer: Operator | None = None
        write_planner = None
        if isinstance(statement, ast.Summarize):
            self.kind, self.shape = "SUMMARIZE", RowShape(open_columns=True)
            self.root = _summary(statement, binder, planner)
        elif isinstance(statement, ast.Query) and is_read(statement):
            query = binder.rows_of(statement)
            self.root = planner.plan(query)
            self.shape = _shape(query, self.root)
        elif isinstance(
            statement, ast.Insert | ast.Update | ast.Delete | ast.CreateTableAs | ast.With
        ):
            write_planner = WritePlanner(statement, binder, planner)
            self.root, self.writer = write_planner.plan()
            self.kind = self.writer.verb if isinstance(self.writer, Writer) else "CREATE TABLE"
            self.shape = _returned_shape(self.writer, write_planner.returned)
        else:
            hint = "For the value of an expression, put SELECT before it."
            raise refuse("This is an expression, not a statement", statement.span, hint)
        self.slips = SlipCheck(binder.expressions.uses, environment, planner.leaves)
        if write_planner:
            write_planner.check.slips = self.slips
        self.tables = list({table.name: table for table in environment.tables}.values())
        self.reads, self.subqueries = planner.reads, planner.subqueries
        self.is_reusable = environment.is_reusable
        self.tests_null = binder.expressions.uses.tests_null
        sources = (s for s in environment.sources if isinstance(s, logical.TableSource))
        self.qualifier = next((source.qualifier for source in sources if source.qualifier), None)
        given = environment.template.parameter_count + len(environment.template.literals)
        self.spare_slots = (None,) * (environment.slot_count - given)
        self.projection = self.root if isinstance(self.root, Project) else None
        below = self.projection.input if self.projection else self.root
        is_alone = environment.backend.is_local and not (self.spare_slots or self.subqueries)
        self.get = below if isinstance(below, Get) and is_alone else None
        """Set if it reads one key of a local table, and nothing else."""
        self.lone_writer = self.root if isinstance(self.root, Writer) and is_alone else None
        """Set if it writes to a local table, and nothing that follows the write can fail."""
        self.was_accepted: bool | None = None
        """Whether DynamoDB would have run it, when that was last asked; None until then."""
        environment.finish()

    def is_current(self, backend: Backend) -> bool:
        try:
            for table in self.tables:
                if backend.describe(table.name) is not table:
                    return False
        except ResourceNotFoundException:
            return False
        return True

    @cached_property
    def leaves(self) -> list[Leaf]:
        roots = [self.root, *self.subqueries.values()]
        return [
            operator
            for root in roots
            for operator in _operators(root, set())
            if isinstance(operator, Leaf)
        ]


def _operators(root: Operator, seen: set[int]) -> Iterator[Operator]:
    if id(root) not in seen:
        seen.add(id(root))
        yield root
        for child in root.inputs():
            yield from _operators(child, seen)


def _shape(query: logical.Query, root: Operator) -> RowShape:
    while isinstance(root, Limit | Sort | Filter):
        root = root.input
    is_unshared = isinstance(root, Leaf)
    if isinstance(root, Project):
        below = root.input
        while isinstance(below, Sort | Filter):
            below = below.input
        names = [
            o.expr.steps[0] for o in root.outputs if isinstance(o.expr, Column) and o.expr.steps
        ]
        is_unshared = isinstance(below, Leaf) and len(set(names)) == len(root.outputs)
    if query.is_value or query.is_open:
        scan = root.input if isinstance(root, Project) and not query.is_value else root
        key_names = scan.table.entry_key_names(scan.index) if isinstance(scan, Scan) else ()
        excluded = (
            {n for o in root.outputs for n in o.excluded} if isinstance(root, Project) else ()
        )
        key_names = tuple(name for name in key_names if name not in excluded)
        return RowShape(
            (),
            True,
            key_names,
            query.is_value,
            is_unshared and not query.is_value,
            _headings(query),
        )
    return RowShape(tuple(query.names), is_unshared=is_unshared, headings=_headings(query))


def _headings(query: logical.Query) -> dict[str, str]:
    while isinstance(query, logical.Combined):
        query = query.operands[0]
    outputs = query.outputs if isinstance(query, logical.Block) else []
    unnamed = (o for o in outputs if (o.is_generated and o.name[1:].isdigit()) or query.is_value)
    return {output.name: to_sql(output.typed) for output in unnamed}


def _returned_shape(writer: Operator, listed: logical.Query | None) -> RowShape:
    if listed:
        return RowShape(
            () if listed.is_open else tuple(listed.names),
            listed.is_open,
            headings=_headings(listed),
        )
    if not (isinstance(writer, Writer) and writer.returning):
        return NO_ROWS
    keys = writer.table.primary.key_names if writer.returning.scope == "ALL" else ()
    return RowShape(open_columns=True, key_names=keys, is_unshared=True)


def _summary(statement: ast.Summarize, binder: Binder, planner: QueryPlanner) -> Operator:
    scope = Scope(None)
    with binder.inside(logical.Block()) as block:
        binder.sources.add_all(
            (ast.From(statement.source, span=statement.source.span),), None, block, scope
        )
        block.where = binder.expressions.terms(statement.where, Clause("WHERE", scope))
        by = statement.by and binder.expressions.bind(statement.by, Clause("BY", scope))
        limit = statement.limit and binder.expressions.bind(
            statement.limit, Clause("LIMIT", Scope(None))
        )
    (source,) = block.sources
    whole = member_of(source, (), Path(source.alias))
    operator, layout = JoinPlanner(planner, block, also_used=[whole]).plan()
    table = source.table if isinstance(source, logical.TableSource) else None
    is_sampled = not (limit or planner.environment.backend.is_local) and any(
        isinstance(leaf, Scan) for leaf in planner.leaves.values()
    )
    if limit := nodes.Constant({"N": str(REMOTE_SAMPLE)}) if is_sampled else limit:
        operator = Limit(operator, planner.located(limit, []), None)
    item, by = (planner.located(expr, layout) for expr in (whole, by))
    from partiql.engine.executor.summarize import Summary  # few runs need it

    return Summary(operator, table, item, by, REMOTE_SAMPLE if is_sampled else None)
