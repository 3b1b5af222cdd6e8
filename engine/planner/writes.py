"""Binds INSERT, UPSERT, UPDATE, DELETE and CREATE TABLE AS, each to an operator that writes."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from partiql.engine.dynamodb.partiql.dialect import (
    NOT_ON_INDEX,
    as_set_action,
    check_path,
    dotted_name_hint,
)
from partiql.engine.dynamodb.partiql.plans import check_returning
from partiql.engine.errors import refuse
from partiql.engine.executor import writes
from partiql.engine.executor.operators import Operator, Project, ValuesScan, operators_in
from partiql.engine.executor.scan import Scan, SourceRead
from partiql.engine.executor.writes import Assignment, Assignments
from partiql.engine.expressions.analysis import is_fixed, is_volatile, is_written_value, may_be_time
from partiql.engine.expressions.bound import (
    ColumnRef,
    Decode,
    Field,
    Opaque,
    RowOf,
    column,
    fields_in,
)
from partiql.engine.expressions.key_predicates import whole_key
from partiql.engine.expressions.paths import check_disjoint
from partiql.engine.planner import ddl
from partiql.engine.planner.binder import Binder, filtered
from partiql.engine.planner.catalog import locate
from partiql.engine.planner.effects import Effects
from partiql.engine.planner.scope import (
    UNCHANGED,
    BoundQuery,
    Clause,
    Relation,
    Scope,
)
from partiql.engine.planner.select_list import (
    bind_outputs,
    check_names_differ,
    prepare_to_store,
    rename,
)
from partiql.engine.tables.schema import TYPE_WORDS
from partiql.engine.values.model import Json
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Action, Expr, Path, all_of, walk
from partiql.grammar.printer import to_sql


class WriteBinder:
    def __init__(self, binder: Binder) -> None:
        self._binder = binder
        self._binding = binder.binding
        self._expressions = binder.expressions
        self._effects = Effects(binder.binding, binder.checks.risks)

    def writer(self, statement: Any) -> writes.WriteOperator | writes.CreateAndFill:
        if isinstance(statement, ast.With):
            with self._binder.common_tables(statement, None):
                return self.writer(statement.body)
        if isinstance(statement, ast.CreateTableAs):
            return self._create_table_as(statement)
        if isinstance(statement, ast.Truncate):
            statement = ast.Delete(statement.table, None, span=statement.span)
        writer = (self._insert if isinstance(statement, ast.Insert) else self._change)(statement)
        writer.returning = statement.returning and Opaque(statement.returning)
        return writer

    def returned(self, statement: Any) -> tuple[Scan, BoundQuery]:
        """The columns of RETURNING, and the scan that reads their fields from the written items."""
        sources = getattr(statement, "sources", ())
        others = {entry.alias or to_sql(entry.source) for entry in sources}
        for node in walk(statement.returning):
            if isinstance(node, Path) and node.steps and node.name in others:
                raise refuse("RETURNING shows only the table that is written", node.span)
        scope = Scope(None)
        relation, scan = self._binder.sources.table(statement.table, statement.alias)
        scope.add(relation)
        scope.is_single = True
        clause = Clause("RETURNING", scope)
        outputs = bind_outputs(statement.returning.columns, self._expressions, clause)
        query = BoundQuery(scan, outputs)
        check_names_differ(query)
        return scan, query

    def _target(
        self, name: Path, alias: str | None, is_alone: bool = True
    ) -> tuple[Relation, Scan]:
        if locate(self._binding.run, name)[1].steps:  # type: ignore[attr-defined]
            hint = f"Write to the table; its indexes follow. {dotted_name_hint(name.parts)}"
            raise refuse(NOT_ON_INDEX, name.span, hint)
        if name.name in self._binding.run.workspace.views and not name.steps:
            raise refuse(f"{name.name} is a view. Write to its table.", name.span)
        relation, scan = self._binder.sources.table(name, alias, is_alone)
        scan.read.target = Field(path=())
        scan.read.target_names = frozenset(scan.table.primary.key_names)
        return relation, scan

    # INSERT

    def _insert(self, insert: ast.Insert) -> writes.WriteOperator:
        relation, scan = self._target(insert.table, insert.alias)
        if len(set(insert.names)) < len(insert.names):
            raise refuse("An attribute is named twice", insert.table.span)
        items: Operator
        if insert.keyword is None and isinstance(query := insert.rows[0], ast.Query):
            items = _items_of(self._selected(query, insert.names))
        else:
            clause = Clause("INSERT", Scope(None))
            typed = [row for written in insert.rows for row in _items(written, insert.names)]
            rows = [self._expressions.collection(row, clause) for row in typed]
            prepare_to_store(nodes.ListExpr(tuple(rows)))
            items = ValuesScan([nodes.ListExpr((row,)) for row in rows], [Field()])
        self._effects.trace_write(items)
        if insert.on_conflict:
            return self._merge(insert, insert.on_conflict, relation, scan, items)
        return writes.InsertItems(
            items, verb="UPSERT" if insert.upsert else "INSERT", target=scan.table_source
        )

    def _selected(self, written: ast.Query, names: tuple[str, ...]) -> BoundQuery:
        query = self._binder.rows_of(written, None, is_renamed=bool(names))
        if names:
            rename(query, list(names), written.span, "The SELECT")
        return query

    def _merge(
        self,
        insert: ast.Insert,
        conflict: ast.OnConflict,
        relation: Relation,
        scan: Scan,
        items: Operator,
    ) -> writes.Merge:
        keys = scan.table.primary.key_names
        if conflict.names and sorted(conflict.names) != sorted(keys):
            hint = f"Write ON CONFLICT ({', '.join(keys)}), or leave the names out."
            raise refuse("Only the primary key can conflict", conflict.span, hint)

        def sets_key_to_itself(action: Action) -> bool:
            """Other databases let `SET id = excluded.id` pass, which changes nothing."""
            value = action.value
            if not (isinstance(value, Path) and value.name.lower() == "excluded"):
                return False
            return any((action.target, value.steps) == (Path(k), (k,)) for k in keys)

        scope = Scope(None)
        scope.add(relation)
        scope.is_single = True
        scope.excluded, proposed = self._target(insert.table, "excluded")
        terms, audits = self._expressions.terms(conflict.where, Clause("WHERE", scope))
        actions = [action for action in conflict.actions if not sets_key_to_itself(action)]
        assignments = self._assignments(actions, scope, scan.read)
        assignments.shown = assignments.shown or conflict.actions
        pairs = writes.Conflicts(Opaque(scan), Opaque(proposed))
        values = [_stored(scan), *assignments.computed, _stored(proposed)]
        merged = Project(filtered(pairs, [*terms, *audits]), values)
        self._effects.trace_write(merged)
        return writes.Merge(
            items,
            merged,
            Opaque(all_of(terms)),
            verb="INSERT",
            target=scan.table_source,
            assignments=assignments,
            reads=_deciding(scan.read, terms, assignments),
        )

    def _create_table_as(self, statement: ast.CreateTableAs) -> writes.CreateAndFill:
        query = self._selected(statement.query, ())
        database, definition = ddl.placed(self._binding.run, statement.definition)
        define = partial(ddl.NewTable, ddl.with_key(definition, _natural_key(query)))
        self._effects.trace_write(items := _items_of(query))
        name = ddl.table_name(definition.table, definition.is_temporary)
        return writes.CreateAndFill(items, database, name, define)

    # UPDATE and DELETE

    def _assignments(
        self, written: Iterable[Action], scope: Scope, read: SourceRead
    ) -> Assignments:
        alias, parts = scope.relations[0].alias, []
        for action in map(as_set_action, written):
            path = check_path(action.target)
            own = path.name == alias and path.steps and scope.qualified(path, self._binding, True)
            if isinstance(own, ColumnRef):  # `SET o.total = ...` sets `total`.
                path = read.with_paths(own)
            self._binder.checks.targets[path] = action.verb, read
            read.watched.append(read.field((path.name,)))
            value = action.value and self._expressions.bind(action.value, Clause("SET", scope))
            prepare_to_store(value or path)
            parts.append(self._assignment(replace(action, target=path, value=value), read))
        check_disjoint(check_path(part.shown.target) for part in parts)
        return Assignments(parts)

    def _assignment(self, action: Action, read: SourceRead) -> Assignment:
        value, target = action.value, check_path(action.target)
        if value is None or is_written_value(value):
            return Assignment(action, action)
        own = column(read.field(target.parts), target)
        may_leave = action.verb == "SET" and _may_be_target(value, own)
        computed = RowOf((value, own)) if may_leave else value
        if _is_dynamodb_operand(as_paths := read.with_paths(value)) and not may_leave:
            # An endpoint works this out from the item as it then is, so no race can lose an update.
            return Assignment(action, replace(action, value=as_paths), computed)
        slot = self._binding.new_slot(value).slot
        given = replace(action, value=nodes.Parameter(slot=slot, span=value.span))
        return Assignment(action, given, computed, slot, may_leave)

    def _change(self, statement: ast.Update | ast.Delete) -> writes.WriteOperator:
        verb = type(statement).__name__.upper()
        check_returning(verb, statement.returning)
        relation, scan = self._target(statement.table, statement.alias, not statement.sources)
        scope, read = Scope(None), scan.read
        scope.add(relation)
        where = Clause("WHERE", scope)
        plan, audits = self._binder.sources.bind_all(statement.sources, where, scan)
        terms, own_audits = self._expressions.terms(statement.where, where)
        untied = {
            relation.alias: self._binding.add_subplan(Project(relation.plan, []))
            for relation in _untied(scope)
            if relation.plan and not _is_one_item(relation, terms)
        }
        assignments = self._assignments(getattr(statement, "actions", ()), scope, read)
        limit = statement.limit and self._expressions.operand(
            statement.limit, Clause("LIMIT", Scope(None))
        )
        values = [_stored(scan), *assignments.computed]
        members: Json = {"verb": verb, "target": scan.table_source, "assignments": assignments}

        uses_whole_item = any(isinstance(node, Decode) for node in walk(*terms, *values))
        condition = all_of(list(map(read.with_paths, terms)))
        is_plain = not (statement.sources or limit or uses_whole_item)
        key = is_plain and whole_key(condition, scan.table.primary.key_names, _is_key_value)
        # A write of one key keeps DynamoDB's rule: its condition just fails for a mistyped value,
        # and may be true by default.
        chosen = Project(filtered(plan, [*terms, *audits, *([] if key else own_audits)]), values)
        self._effects.trace_write(chosen, limit)
        for node in walk(*terms) if key else ():
            self._binding.refusals.pop(id(node.span), None)
        if key and not any(part.may_leave for part in assignments.parts):
            repeats = [
                nodes.Compare("=", Path(n), v) for n, own in key.values.items() for v in own[1:]
            ]
            rest = all_of([*nodes.conjuncts(key.rest), *repeats])
            actions = tuple(read.with_paths(part.shown) for part in assignments.parts)
            first = [own[0] for own in key.values.values()]
            return writes.WriteOne(chosen, Opaque(scan), Opaque((first, rest, actions)), **members)
        conditions = [e for operator in operators_in(chosen.input) for e in operator.expressions()]
        members["reads"] = _deciding(read, conditions, assignments)
        return writes.WriteMany(
            chosen, read, bool(statement.sources), untied, Opaque(limit), bool(key), **members
        )


def _stored(scan: Scan) -> Expr:
    assert scan.read.target
    return column(scan.read.target)


def _items_of(query: BoundQuery) -> Project:
    prepare_to_store(item := query.whole())
    return Project(query.plan, [item])


def _is_key_value(expr: Expr) -> bool:
    """A time may be stored in several spellings, so it names no one key."""
    return is_fixed(expr) and not (may_be_time(expr) or is_volatile(expr))


def _may_be_target(value: Expr, own: ColumnRef) -> bool:
    """Whether a value may be the attribute that it sets, as in `SET a = CASE ... ELSE a END`."""
    if isinstance(value, nodes.Case):
        return any(
            _may_be_target(result, own) for result in (*value.results, value.otherwise) if result
        )
    return value == own


def _is_dynamodb_operand(expr: Expr) -> bool:
    match expr:
        case nodes.Arithmetic("+" | "-", one, two) | nodes.Call(
            "if_not_exists" | "list_append", (one, two)
        ):
            return _is_dynamodb_operand(one) and _is_dynamodb_operand(two)
    return isinstance(expr, Path) or is_written_value(expr)


def _deciding(read: SourceRead, terms: list[Any], assignments: Assignments) -> frozenset[str]:
    """The attributes by which an item is chosen, or from which we compute its new values."""
    own = [part.computed for part in assignments.parts if part.slot is not None]
    return read.target_names.union(
        str(f.path[0]) for f in fields_in(*terms, *own) if f.read is read and f.path
    )


def _is_one_item(relation: Relation, terms: list[Expr]) -> bool:
    """Whether the conditions name a whole key of a table, as `s.name = 'rate'` may."""
    if not ((read := relation.read) and read.source.table):
        return False
    condition = all_of(list(map(read.with_paths, terms)))
    return bool(whole_key(condition, read.source.table.primary.key_names, _is_key_value))


def _untied(scope: Scope) -> list[Relation]:
    """The sources that no chain of conditions ties to the target. Each may have one row at most."""
    target, *others = scope.relations
    tied = {target}
    for _ in others:
        tied.update(*(tie for tie in scope.ties if not tied.isdisjoint(tie)))
    loose = [relation for relation in others if relation not in tied and not relation.is_value]
    for relation in loose:
        if relation.read and target.read and relation.read.source.name == target.read.source.name:
            raise refuse(
                f"{UNCHANGED}No condition ties {relation.alias} to {target.alias}, "
                "so every item would match",
                relation.span,
                "The table that is written need not be named again. "
                "Leave it out of FROM or USING, or compare the keys of the two.",
            )
    return loose


def _items(row: Expr, names: tuple[str, ...]) -> tuple[Expr, ...]:
    if not names:
        return row.members if isinstance(row, nodes.BagExpr) else (row,)
    if not isinstance(row, nodes.ListExpr) or len(row.members) != len(names):
        raise refuse(f"Each row needs {len(names)} values, in parentheses", row.span)
    keys = tuple(nodes.Constant({"S": name}) for name in names)
    return (nodes.MapExpr(keys, row.members, span=row.span),)


def _natural_key(query: BoundQuery) -> list[ast.Attribute]:
    """The columns that tell a query's rows apart: its groups' keys, or its one table's key."""
    names: dict[Field, str] = {}
    for output in () if query.is_value else query.outputs:
        if output.is_star:
            reads = [field.read for field in fields_in(output.expr) if field.path == ()]
            own = {f: str(f.path[0]) for f in query.key if f.path and f.read in reads}
            names |= {field: name for field, name in own.items() if name not in output.excluded}
        elif isinstance(output.expr, ColumnRef):
            names[output.expr.field] = output.name
    if len(query.key) > 2 or any(field not in names for field in query.key):
        return []
    return [ast.Attribute(names[f], f.key_type and TYPE_WORDS[f.key_type]) for f in query.key]
