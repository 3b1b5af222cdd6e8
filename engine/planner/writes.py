"""Binds and plans INSERT, UPSERT, UPDATE, DELETE and CREATE TABLE AS, with their checks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from msgspec.structs import replace

from partiql.engine.dynamodb.partiql.dialect import NOT_ON_INDEX, as_set_action, dotted_name_hint
from partiql.engine.dynamodb.partiql.first_pass import check_path
from partiql.engine.dynamodb.partiql.write_plan import check_returning
from partiql.engine.errors import refuse
from partiql.engine.executor import writes
from partiql.engine.executor.operators import VALUE, Operator, Output, Project, Values
from partiql.engine.executor.scan import KeyLookup
from partiql.engine.executor.sets import Given
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.executor.writes import Assignments, Rematch
from partiql.engine.expressions.bound import Column, Written
from partiql.engine.expressions.evaluate import Predicate, compile_condition, is_fixed
from partiql.engine.expressions.key_predicates import KeyCondition, whole_key
from partiql.engine.expressions.paths import check_disjoint
from partiql.engine.planner import ddl, logical
from partiql.engine.planner import write_checks as checks
from partiql.engine.planner.binder import Binder
from partiql.engine.planner.join_order import JoinPlanner
from partiql.engine.planner.logical import TARGET, Block, Source, TableSource, attributes_in
from partiql.engine.planner.queries import QueryPlanner
from partiql.engine.planner.readings import AsDynamoDB, AsSql, Reading, Repeatable, as_dynamodb
from partiql.engine.planner.scope import Clause, Scope
from partiql.engine.planner.select_list import (
    bind_outputs,
    check_names_differ,
    prepare_to_store,
    rename,
)
from partiql.engine.tables.schema import TYPE_WORDS, Table
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Action, Expr, Node, Path, all_of, walk
from partiql.grammar.printer import to_sql


class WritePlanner:
    def __init__(self, statement: Node, binder: Binder, planner: QueryPlanner) -> None:
        self._with = statement if isinstance(statement, ast.With) else None
        self._statement = self._with.body if self._with else statement
        self._binder = binder
        self._planner = planner
        self._environment = binder.environment
        self._noted = binder.expressions.reading
        self.check = checks.WriteCheck(self._noted)
        self._target: Source | None = None
        self.returned: logical.Query | None = None
        """The shape of the rows of RETURNING, if it lists columns."""

    def plan(self) -> tuple[Operator, Operator]:
        """The whole plan, and the operator in it that writes."""
        statement = self._statement
        if isinstance(statement, ast.CreateTableAs):
            creation = self._create_table_as(statement)
            return creation, creation
        assert isinstance(statement, ast.Insert | ast.Update | ast.Delete)
        writer = (
            self._insert(statement)
            if isinstance(statement, ast.Insert)
            else self._change(statement)
        )
        writer.returning, writer.checks = statement.returning, [self.check]
        if not (statement.returning and statement.returning.columns):
            return writer, writer
        joined = getattr(statement, "sources", ())
        others = {entry.alias or to_sql(entry.source) for entry in joined}
        for node in walk(statement.returning):
            if isinstance(node, Path) and node.steps and node.name in others:
                raise refuse("RETURNING shows only the table that is written", node.span)
        block, scope = Block(), Scope(None)
        scope.is_single = True
        self._binder.sources.add(
            self._binder.sources.table(statement.table, statement.alias), block, scope
        )
        clause = Clause("RETURNING", scope)
        block.outputs = bind_outputs(
            statement.returning.columns, False, self._binder.expressions, clause
        )
        check_names_differ(block)
        block.names = [output.name for output in block.outputs if not output.spreads]
        block.is_open, self.returned = len(block.names) < len(block.outputs), block
        layout = [block.sources[0].number]
        outputs = [replace(o, expr=self._planner.located(o.expr, layout)) for o in block.outputs]
        return Project(writer, outputs), writer

    @contextmanager
    def _inside(self, binder: Binder) -> Iterator[None]:
        """Bind within the statement's WITH clause, if it has one."""
        with ExitStack() as stack:
            stack.enter_context(binder.inside(logical.Query()))
            if self._with:
                stack.enter_context(binder.common_tables(self._with, None))
            yield

    def _table(self, binder: Binder, name: Path, alias: str | None) -> TableSource:
        if name.steps:
            hint = f"Write to the table; its indexes follow. {dotted_name_hint(name.parts)}"
            raise refuse(NOT_ON_INDEX, name.span, hint)
        return binder.sources.table(name, alias)

    def _other_binders(self, spared_depth: int = -1) -> Iterator[Binder]:
        """One for each reading that might see this statement otherwise than ours does."""
        noted = self._noted
        if any(depth != spared_depth for _, depth in noted.negated):
            yield Binder(self._environment, AsSql(spared_depth))
        if any(depth != spared_depth for _, depth in noted.null_tests):
            yield Binder(self._environment, AsDynamoDB())

    def _aside(self) -> QueryPlanner:
        return QueryPlanner(self._environment, for_write=True)

    # INSERT

    def _insert(self, insert: ast.Insert) -> writes.Insert:
        table = self._table(self._binder, insert.table, None).table
        if len(set(insert.names)) < len(insert.names):
            raise refuse("An attribute is named twice", insert.table.span)
        query = insert.rows[0]
        if insert.keyword is None and isinstance(query, ast.Query):
            items = self._selected(query, insert.names)
        else:
            with self._inside(self._binder):
                clause = Clause("INSERT", Scope(None))
                rows = [
                    self._binder.expressions.bind(row, clause)
                    for written in insert.rows
                    for row in _items(written, insert.names)
                ]
            for node in walk(*rows):
                if isinstance(node, Subquery) and node.use == "maps":
                    prepare_to_store(node.plan, self._environment)
            items = Values([self._planner.located(row, []) for row in rows])
        if insert.on_conflict:
            return self._merge(insert, insert.on_conflict, table, items)
        return writes.Insert(items, verb="UPSERT" if insert.upsert else "INSERT", table=table)

    def _selected(self, written: ast.Query, names: tuple[str, ...]) -> Operator:
        def items(binder: Binder, planner: QueryPlanner) -> Operator:
            with self._inside(binder):
                query = binder.rows_of(written, is_renamed=bool(names))
            if names:
                rename(query, list(names), written.span, "The SELECT")
            prepare_to_store(query, self._environment)
            if binder is self._binder:
                self._query = query
            operator = planner.plan(query)
            if not query.is_value:
                return operator
            value = Column(-1, (VALUE,), Written(Path(VALUE)), 0, span=written.span)
            return Project(
                operator, [Output("The value", value, value, spreads=True)], is_stored=True
            )

        operator = items(self._binder, self._planner)
        if others := [items(binder, self._aside()) for binder in self._other_binders()]:
            ours = items(Binder(self._environment, Repeatable()), self._aside())
            self.check.doubts.append(partial(checks.rows_that_others_lack, ours, others))
        return operator

    def _merge(
        self, insert: ast.Insert, conflict: ast.OnConflict, table: Table, items: Operator
    ) -> writes.Merge:
        keys = table.primary.key_names
        if conflict.names and sorted(conflict.names) != sorted(keys):
            hint = f"Write ON CONFLICT ({', '.join(keys)}), or leave the names out."
            raise refuse("Only the primary key can conflict", conflict.span, hint)
        # Other databases let `SET id = excluded.id` pass, which changes nothing.
        actions = [
            a
            for a in conflict.actions
            if not any((a.target, a.value) == (Path(k), Path("excluded", (k,))) for k in keys)
        ]

        def bind(binder: Binder) -> tuple[Block, Scope, Expr | None]:
            block, scope = Block(), Scope(None)
            scope.qualified_only.add("excluded")
            for alias in (insert.alias, "excluded"):
                binder.sources.add(binder.sources.table(insert.table, alias), block, scope)
            with self._inside(binder):
                where = binder.expressions.terms(conflict.where, Clause("WHERE", scope))
            return block, scope, all_of(where)

        before = len(self._noted.negated), len(self._noted.null_tests)
        block, scope, where = bind(self._binder)
        self._target, layout = block.sources[0], [source.number for source in block.sources]
        self.check.target = self._target.number
        with self._inside(self._binder):
            bound = self._actions(actions, scope, self._binder)
        if before != (len(self._noted.negated), len(self._noted.null_tests)):
            tests = []
            for binder in self._other_binders():
                other, _, condition = bind(binder)
                test = compile_condition(
                    self._aside().located(condition, [s.number for s in other.sources])
                )
                tests.append(test)
            self.check.doubts.append(partial(checks.conflicts_that_others_leave, tests))
        assignments = self._assignments(bound, layout)
        assignments.shown = assignments.shown or conflict.actions
        reads = self._reads(table, [where], bound)
        return writes.Merge(
            items,
            self._planner.located(where, layout),
            verb="INSERT",
            table=table,
            assignments=assignments,
            reads=reads,
        )

    def _create_table_as(self, statement: ast.CreateTableAs) -> Operator:
        items = self._selected(statement.query, ())
        definition = ddl.with_key(statement.definition, _natural_key(self._query))
        define = partial(ddl.NewTable, definition)
        return writes.CreateTableAs(items, ddl.table_name(definition.table), define, [self.check])

    # UPDATE and DELETE

    def _bind_change(
        self, statement: ast.Update | ast.Delete, binder: Binder
    ) -> tuple[Block, list[Action]]:
        block, scope = Block(), Scope(None)
        binder.sources.add(self._table(binder, statement.table, statement.alias), block, scope)
        with self._inside(binder):
            binder.sources.add_all(statement.sources, statement.where, block, scope)
            block.where = binder.expressions.terms(statement.where, Clause("WHERE", scope))
            is_ours = binder is self._binder and isinstance(statement, ast.Update)
            return block, self._actions(statement.actions, scope, binder) if is_ours else []  # type: ignore[union-attr]

    def _actions(self, written: Iterable[Action], scope: Scope, binder: Binder) -> list[Action]:
        target, bound = scope.sources[0], []
        # What is assigned chooses no item, so its conditions are no defaults.
        noted, binder.expressions.reading = binder.expressions.reading, Reading()
        for action in map(as_set_action, written):
            path = check_path(action.target)
            if (
                own := scope.qualified(path, self._environment, True)
                if path.name == target.alias and path.steps
                else None
            ):
                path = self._planner.located(own, None) if isinstance(own, Column) else path
            value = action.value and binder.expressions.bind(action.value, Clause("SET", scope))
            bound.append(replace(action, target=path, value=value))
            binder.expressions.uses.targets[path] = action.verb
        binder.expressions.reading = noted
        check_disjoint(check_path(action.target) for action in bound)
        for node in walk(*bound):
            if isinstance(node, Subquery) and node.use == "maps":
                prepare_to_store(node.plan, self._environment)
        return bound

    def _needs_more_than_item(self, value: Expr | None) -> bool:
        assert self._target
        return any(
            isinstance(node, Subquery)
            or (isinstance(node, Column) and (node.source != self._target.number or not node.steps))
            for node in walk(value)
        )

    def _assignments(self, bound: list[Action], layout: list[int]) -> Assignments:
        actions, values = [], {}
        for action in bound:
            if action.value and self._needs_more_than_item(action.value):
                slot = self._environment.new_slot(action.value).slot
                values[slot] = self._planner.located(action.value, layout)
                actions.append(
                    replace(action, value=nodes.Parameter(slot=slot, span=action.value.span))
                )
            else:
                actions.append(self._planner.located(action, None))
        return Assignments(bound, tuple(actions), values)

    def _reads(self, table: Table, conditions: list[Any], bound: list[Action]) -> frozenset[str]:
        assert self._target
        computed = (a.value for a in bound if self._needs_more_than_item(a.value))
        columns = [n for n in walk(*conditions, *computed) if isinstance(n, Column) and n.steps]
        return (attributes_in(self._target, *columns) or frozenset()).union(table.primary.key_names)

    def _change(self, statement: ast.Update | ast.Delete) -> writes.Writer:
        verb = type(statement).__name__.upper()
        check_returning(verb, statement.returning)
        block, bound = self._bind_change(statement, self._binder)
        self._target = target = block.sources[0]
        self.check.target = target.number
        assert isinstance(target, TableSource) and target.number == TARGET
        table = target.table
        if writer := self._whole_key_write(statement, block, bound):
            return writer

        # With the targets in hand, a backend without transactions can refuse before it writes.
        names = (*table.primary.key_names, *(action.target.name for action in bound))  # type: ignore[attr-defined]
        used = [*bound, *(Column(TARGET, (name,), Written(Path(name))) for name in names)]
        operator, layout = JoinPlanner(self._planner, block, also_used=used).plan()
        assignments = self._assignments(bound, layout)
        is_joined = len(block.sources) > 1
        targets = writes.Targets(operator, table, layout.index(TARGET), assignments, is_joined)
        self._add_rematches(statement, self._other_binders())
        rematch = None
        if not self._environment.backend.is_local:
            rematch = self._rematch(block, bound)
        conditions = [
            *block.where,
            *(term for source in block.sources for term in source.on),
            *block.expressions(),
        ]
        reads = self._reads(table, conditions, bound)
        return writes.WriteMany(
            targets, rematch, verb=verb, table=table, assignments=assignments, reads=reads
        )

    def _add_rematches(self, statement: ast.Update | ast.Delete, binders: Iterable[Binder]) -> None:
        if others := [self._rematch(self._bind_change(statement, binder)[0]) for binder in binders]:
            self.check.doubts.append(partial(checks.items_that_others_leave, others))

    def _rematch(self, block: Block, bound: list[Action] | None = None) -> Rematch:
        """A plan that tests given items, not the table's. With `bound`, it gives their values."""
        target, planner = block.sources[0], self._aside()
        assert isinstance(target, TableSource)
        given = Given(self._environment.new_slot(Path(target.alias)).slot, "Given")
        operator, layout = JoinPlanner(planner, block, given, bound or ()).plan()
        computed = [a.value for a in bound or () if self._needs_more_than_item(a.value)]
        values = {number: planner.located(value, layout) for number, value in enumerate(computed)}
        position, is_joined = layout.index(target.number), len(block.sources) > 1
        return Rematch(
            given,
            writes.Targets(
                operator, target.table, position, Assignments((), (), values), is_joined
            ),
        )

    def _whole_key_write(
        self, statement: ast.Update | ast.Delete, block: Block, bound: list[Action]
    ) -> writes.WriteOne | None:
        target, located = block.sources[0], partial(self._planner.located, layout=None)
        assert isinstance(target, TableSource)
        uses_whole_item = attributes_in(target, *block.where, *bound) is None
        if statement.sources or uses_whole_item:
            return None
        table, where = target.table, all_of(block.where)
        if not (key := whole_key(located(where), table.primary.key_names, is_fixed)):
            return None
        repeats = [
            nodes.Compare("=", Path(n), v) for n, values in key.values.items() for v in values[1:]
        ]
        condition = all_of([*nodes.conjuncts(key.rest), *repeats])
        tested = condition
        if condition and (as_theirs := as_dynamodb(condition, self._environment)) != condition:
            tested = all_of([condition, as_theirs])
        self._add_rematches(statement, self._other_binders(spared_depth=1))
        first = [values[0] for values in key.values.values()]
        branch = tuple(
            KeyCondition(name, (("=", value),))
            for name, value in zip(key.values, first, strict=True)
        )
        self._planner.leaves[TARGET] = KeyLookup(table, table.primary, [branch], source=TARGET)
        return writes.WriteOne(
            first,
            condition,
            Predicate(tested) if tested else None,
            target.qualifier,
            verb=type(statement).__name__.upper(),
            table=table,
            assignments=Assignments(bound, tuple(map(located, bound)), {}),
        )


def _items(row: Expr, names: tuple[str, ...]) -> tuple[Expr, ...]:
    if not names:
        return row.members if isinstance(row, nodes.BagExpr) else (row,)
    if not isinstance(row, nodes.ListExpr) or len(row.members) != len(names):
        raise refuse(f"Each row needs {len(names)} values, in parentheses", row.span)
    keys = tuple(nodes.Constant({"S": name}) for name in names)
    return (nodes.MapExpr(keys, row.members, span=row.span),)


def _natural_key(query: logical.Query) -> list[ast.Attribute]:
    """The columns that tell a query's rows apart: its groups' keys, or its one table's key."""
    if not isinstance(query, Block) or query.is_value:
        return []
    source = query.grouping or (query.sources[0] if len(query.sources) == 1 else None)
    types: dict[str, str | None] = {}
    if isinstance(source, logical.Grouping):
        types = {f"key {number}": None for number in range(len(source.keys))}
    elif isinstance(source, TableSource):
        types = {
            attribute.name: TYPE_WORDS[attribute.type] for attribute in source.table.primary.key
        }
    names: dict[str, str] = {}
    for output in query.outputs:
        if source and isinstance(column := output.expr, Column) and column.source == source.number:
            if output.spreads and not column.steps:
                names |= {name: name for name in types if name not in output.excluded}
            elif len(column.steps) == 1 and not output.spreads:
                names[str(column.steps[0])] = output.name
    if len(types) > 2 or not types.keys() <= names.keys():
        return []
    return [ast.Attribute(names[place], kind) for place, kind in types.items()]
