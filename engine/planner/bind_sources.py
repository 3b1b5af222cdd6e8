"""Binds a FROM clause: its tables, files, subqueries and lists, and how they are joined."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from partiql.engine.dynamodb.partiql.dialect import dotted_name_hint
from partiql.engine.errors import (
    DynamoDBError,
    ResourceNotFoundException,
    ValidationException,
    refuse,
)
from partiql.engine.executor.joins import Join, LateralJoin, Unnest
from partiql.engine.executor.operators import OneRow, Operator
from partiql.engine.executor.scan import Scan, SourceRead
from partiql.engine.executor.sources import FileSource, Source, TableSource
from partiql.engine.executor.stars import SelectItem
from partiql.engine.expressions.analysis import constant, is_written_value
from partiql.engine.expressions.bound import Field, SqlCompare, column, computed
from partiql.engine.planner.bind_expressions import ExpressionBinder
from partiql.engine.planner.catalog import find_source
from partiql.engine.planner.checks import Checks, Comparison
from partiql.engine.planner.scope import (
    Binding,
    BoundQuery,
    Clause,
    Correlation,
    Extension,
    Relation,
    Scope,
)
from partiql.engine.tables.schema import ROW_NUMBER
from partiql.engine.values.plain import to_python
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Call, Expr, Path, Span, map_children
from partiql.grammar.tokens import unquote

_file_name = re.compile(
    r'"?([\w./~*-]{1,255}\.(?:jsonl?|ndjson|[ct]sv|parquet|ion)(?:\.gz)?)\b', re.IGNORECASE
).match

MAX_SOURCES = 100
_FILE_FORMATS = {f"read_{name}": name for name in ("csv", "json", "parquet", "ion")}
_FILE_FORMATS |= {"read_csv_auto": "csv", "read_json_auto": "json"}

NamedQueryBinder = Callable[[ast.Query, tuple[str, ...], Correlation | None, str], BoundQuery]
"""Binds a subquery, and gives its first columns these names. Messages call it by the string."""
CommonTables = dict[str, Callable[[], BoundQuery]]


class SourceBinder:
    def __init__(
        self,
        binding: Binding,
        checks: Checks,
        expressions: ExpressionBinder,
        bind_query: NamedQueryBinder,
    ) -> None:
        self._binding = binding
        self._checks = checks
        self._expressions = expressions
        self._bind_query = bind_query
        self.common: CommonTables = {}
        """The tables of the WITH clauses in reach."""
        self._open_views: list[str] = []

    def table(
        self, written: Expr, alias: str | None, is_alone: bool = True
    ) -> tuple[Relation, Scan]:
        source = find_source(self._binding.run, written, self._binding.template.text)
        self._binding.tables.append(source)
        assert isinstance(written, Path)
        name = str(written.parts[bool(source.database) and written.name == source.database])
        relation, scan = _scanned(source, alias, name, written.span, is_alone)
        for key in source.table.primary.key_names:
            relation.columns[key] = column(scan.read.field((key,)))
        return relation, scan

    def bind_all(
        self, written: tuple[ast.From, ...], clause: Clause, first: Operator | None = None
    ) -> tuple[Operator, list[Expr]]:
        """The joins in their written order, after `first`, which is the table of a write.

        It also gives the audits of inner joins, which wait for the rows that pass WHERE.
        """
        scope, plan = clause.scope, first
        scope.is_single = len(scope.relations) + len(written) == 1
        follows_comma, audits, own = first is not None, [], replace(clause, name="ON")
        for entry in written:
            kind = "INNER" if entry.join == "CROSS" else entry.join
            is_filter = kind == "INNER" and not _has_right(written)
            scope.ties.append(tie := set[Relation]())
            relation, joined = self._source(entry, own, plan)
            shared = {name: self._using(name, entry, own) for name in entry.using}
            tie.add(relation)
            pairing = _top(joined)
            is_lateral = isinstance(pairing, LateralJoin | Unnest) and pairing.left is plan
            relation.plan = None if is_lateral else joined
            follows_comma |= entry.after_comma and len(tie) == 1
            if kind in ("RIGHT", "FULL"):
                _check_right_join(entry, is_lateral, follows_comma)
            self._add(relation, entry, scope)
            terms = [
                self._join_using(name, left, relation, kind, own) for name, left in shared.items()
            ]
            on, audited = self._expressions.terms(entry.on, own)
            if is_filter:
                audits += audited
            else:
                on += [replace(audit, has_passed=False) for audit in audited]
            plan = _joined(plan, joined, kind, terms + on, is_lateral)
        return plan or OneRow(), audits

    def _add(self, relation: Relation, entry: ast.From, scope: Scope) -> None:
        if len(scope.relations) >= MAX_SOURCES:
            raise refuse(f"A query joins at most {MAX_SOURCES} sources", entry.span)
        scope.add(relation)

    def _source(
        self, entry: ast.From, clause: Clause, left: Operator | None
    ) -> tuple[Relation, Operator]:
        """The source's own plan or, for one that refers to those before it, its join with them."""
        expr, scope = entry.source, clause.scope
        default = f"_{len(scope.relations) + 1}"
        is_unnest = False
        match expr:  # The core grammar takes LATERAL (...) for a call.
            case Call("unnest" | "lateral" as name, (operand,)):
                expr, is_unnest = operand, name == "unnest"
        is_one_value = entry.unpivot or entry.position or isinstance(expr, ast.Pivot)
        if isinstance(expr, ast.Query) and not is_one_value:
            outer, subject = Correlation(scope.so_far()), entry.alias or "The subquery"
            query = self._bind_query(expr, entry.names, outer, subject)
            relation, plan = derived(query, entry.alias or default, entry.span)
            if values := outer.bindings:
                slots = [slot.slot for slot in outer.slots]
                plan = LateralJoin(left=left or OneRow(), right=plan, bindings=values, slots=slots)
            return relation, plan
        if entry.unpivot or is_unnest or self._is_value(expr, scope):
            return self._unnested(entry, expr, default, clause, left)
        if entry.position:
            raise refuse("AT numbers the members of a list; a table has no order", entry.span)
        if isinstance(expr, Path) and not expr.steps and (named := self._by_name(expr)):
            if entry.names:
                raise refuse(f"Name the columns of {expr.name} where it is defined", entry.span)
            relation, plan = derived(named, entry.alias or expr.name, entry.span)
            relation.has_alias = bool(entry.alias)
            return relation, plan
        if entry.names:
            raise refuse(
                "A table's attributes have no order, so they cannot be renamed", entry.span
            )
        if isinstance(expr, nodes.Literal | Call):
            return self._file(expr, entry, scope.is_single)
        try:
            relation, scan = self.table(expr, entry.alias, scope.is_single)
        except (ResourceNotFoundException, ValidationException) as error:
            error.hint = self._quoting_hint(expr) or error.hint
            raise
        return without_row_number(relation, scan)

    def _by_name(self, name: Path) -> BoundQuery | None:
        """A table of a WITH clause, or a view."""
        if name.name in self.common:
            return self.common[name.name]()
        if (view := self._binding.run.workspace.views.get(name.name)) is None:
            return None
        if name.name in self._open_views:
            raise refuse(f"The view {name.name} refers to itself", name.span)
        outside, self.common = self.common, {}
        self._open_views.append(name.name)
        written = _placed_at(view.query, name.span)
        query = self._bind_query(written, view.names, None, name.name)
        self._open_views.pop()
        self.common = outside
        return query

    def _unnested(
        self, entry: ast.From, expr: Expr, default: str, clause: Clause, left: Operator | None
    ) -> tuple[Relation, Operator]:
        scope = clause.scope
        name = "FROM" if scope.relations else "the first source"
        value = self._expressions.collection(expr, Clause(name, scope))
        alias = entry.alias or (str(expr.parts[-1]) if isinstance(expr, Path) else default)
        member, position = computed(value), Field()
        member.is_member = True
        form = "Unpivot" if entry.unpivot else "Unnest"
        unnest = Unnest(
            left=left or OneRow(),
            value=value,
            alias=alias,
            form=form,
            member=member,
            position=position,
        )
        relation = Relation(alias, entry.span, row=column(member), is_value=True)
        relation.is_open, relation.paths = not entry.names, Extension(unnest)
        relation.columns = dict(zip(entry.names, map(column, (member, position)), strict=False))
        if relation.is_open and isinstance(entry.source, Call) and form == "Unnest":
            relation.columns[entry.source.name] = column(member)  # DuckDB's name for the column
        if entry.position:
            relation.position = entry.position
            scope.define(entry.position, column(position, Path(entry.position)), entry.span)
        return relation, relation.paths.plan

    def _quoting_hint(self, source: Expr) -> str | None:
        """For a source that was not found, if other quotes would make it a table or a file."""
        run = self._binding.run
        if isinstance(source, Path) and source.steps:
            with suppress(DynamoDBError):
                run.backend.describe(".".join(map(str, source.parts)))
                return dotted_name_hint(source.parts)
        name = run.workspace.outside and _file_name(self._binding.template.text, source.span.offset)
        return f"A file's name takes single quotes: '{name[1]}'." if name else None

    def _is_value(self, expr: Expr, scope: Scope) -> bool:
        """Whether a source is a value to unnest, and not the name of a table or a file."""
        if not isinstance(expr, Path):
            is_reader = isinstance(expr, Call) and expr.name in _FILE_FORMATS
            return not (is_reader or isinstance(expr, nodes.Arithmetic | nodes.Literal))
        for outer in scope.outwards():
            if expr.name in outer.variables:
                return True
            if relation := outer.relation(expr.name):
                # After `FROM app`, `app.inverse` is that table's index, and not a list to unnest.
                is_index = (
                    isinstance(source := relation.source, TableSource)
                    and source.table.name == expr.name
                    and any(expr.steps == (index.name,) for index in source.table.all_indexes)
                )
                return not is_index and (bool(expr.steps) or isinstance(_top(relation), Unnest))
        return False

    def _file(
        self, expr: nodes.Literal | Call, entry: ast.From, is_alone: bool
    ) -> tuple[Relation, Operator]:
        run, options = self._binding.run, {}
        if isinstance(expr, Call):
            literal, *given = expr.arguments or (expr,)
            options = {"format": _FILE_FORMATS[expr.name]} | self.options(given)
        else:
            literal = expr
        if not isinstance(literal, nodes.Literal) or literal.text[0] != "'":
            hint = "A name that starts with a digit needs double quotes."
            hint = "A file's name is written in single quotes." if options else hint
            raise refuse("Unexpected from source", literal.span, hint)
        location = unquote(literal.text)
        is_name = not options and location.isidentifier() and location in run.backend.table_names()
        if is_name or run.workspace.outside is None:
            hint = "" if is_name else "To read a file, open the database with connect(files=True). "
            hint += "A table's name takes double quotes, or none."
            raise refuse("Unexpected from source", literal.span, hint)
        stem = location.replace("\\", "/").rstrip("/").rpartition("/")[2].partition(".")[0]
        source = FileSource(run.workspace.outside, location, options)
        return _scanned(source, entry.alias, stem, literal.span, is_alone)

    def options(self, written: Any) -> dict[str, Any]:
        found, clause = {}, Clause("an option", Scope(None))
        for option in written:
            is_named = isinstance(option, nodes.Option)
            value = self._expressions.bind(option.value, clause) if is_named else nodes.Star()
            has_slot = any(isinstance(node, nodes.Slot) for node in nodes.walk(value))
            if has_slot or not is_written_value(value):
                hint = "Write it as in null => 'NA'."
                raise refuse("An option is a name, => and a literal", option.span, hint)
            found[option.name] = to_python(constant(value, ()) or {})
        return found

    def _using(self, name: str, entry: ast.From, clause: Clause) -> Expr:
        path = Path(name, span=_at(entry.span, name))
        if (left := clause.scope.unqualified(path, self._binding)) is None:
            raise refuse(f"USING names {name}, which the left side lacks", entry.span)
        self._expressions.check_name(path, clause)
        return left

    def _join_using(
        self, name: str, left: Expr, relation: Relation, kind: str, clause: Clause
    ) -> Expr:
        path = Path(relation.alias, (name,), span=_at(relation.span, relation.alias))
        right = relation.member((name,), path)
        if isinstance(right, nodes.Missing):
            raise refuse(f"USING names {name}, which {relation.alias} lacks", relation.span)
        equality = SqlCompare("=", left, right, span=relation.span)
        self._expressions.check_name(path, clause)
        self._checks.comparisons.append(Comparison(equality, left, right))
        both = Call("coalesce", (left, right), span=relation.span)
        clause.scope.merged[name] = {"RIGHT": right, "FULL": both}.get(kind, left)
        return equality


def _scanned(
    source: Source, alias: str | None, name: str, span: Span, is_alone: bool
) -> tuple[Relation, Scan]:
    is_obvious = is_alone or (isinstance(source, TableSource) and alias in (None, name))
    read = SourceRead(source, None if is_obvious else alias or name)
    relation = Relation(alias or name, span, read, source=source, has_alias=alias is not None)
    return relation, Scan(read, index=source.own_index)


def without_row_number(relation: Relation, plan: Operator) -> tuple[Relation, Operator]:
    """A temporary table that has no key of its own is seen without the one that it was given."""
    if ROW_NUMBER not in relation.columns:
        return relation, plan
    star = SelectItem("", relation.whole(nodes.Star()), nodes.Star(), is_star=True)
    star.source, star.excluded = relation, frozenset([ROW_NUMBER])
    outer, plan = derived(BoundQuery(plan, [star], star=relation), relation.alias, relation.span)
    outer.has_alias, outer.source = relation.has_alias, relation.source
    return outer, plan


def derived(query: BoundQuery, alias: str, span: Span) -> tuple[Relation, Operator]:
    """A subquery as a source. Its columns get fields, so that an outer join can pad them."""
    columns = Extension(query.plan)
    outputs = [
        replace(output, expr=columns.column_or_item(output.expr)) for output in query.outputs
    ]
    row = Extension(columns.plan)
    relation = Relation(
        alias, span, row=row.column_or_item(replace(query, outputs=outputs).whole())
    )
    relation.is_value, relation.is_open = query.is_value, query.is_open or query.is_value
    relation.inner, relation.paths = query.star, Extension(row.plan)
    if not query.is_value:
        relation.outputs = outputs
        relation.columns = {output.name: output.expr for output in outputs if not output.is_star}
    if query.star:
        relation.excluded = next(output.excluded for output in outputs if output.is_star)
    return relation, relation.paths.plan


def _top(source: Relation | Operator) -> Operator | None:
    """The operator that gives a source's rows, below the one that reads paths into them."""
    if isinstance(source, Relation):
        return source.paths.plan.input if source.paths else None
    return getattr(source, "input", source)


def _joined(
    left: Operator | None, right: Any, kind: str, terms: list[Expr], is_lateral: bool
) -> Operator:
    if left is None:
        return right  # type: ignore[no-any-return]
    if not is_lateral:
        return Join(left=left, right=right, kind=kind, terms=terms)
    if isinstance(right, LateralJoin):
        return replace(right, kind=kind, terms=terms)
    # The condition may use paths into the members, which are read above the unnesting.
    paths: dict[Any, Expr] = {field: field.definitions[0] for field in right.added}
    inlined = [
        nodes.rewrite(term, lambda n: paths.get(getattr(n, "field", None))) for term in terms
    ]
    right.input = replace(right.input, kind=kind, terms=inlined)
    return right  # type: ignore[no-any-return]


def _has_right(sources: tuple[ast.From, ...]) -> bool:
    return any(entry.join in ("RIGHT", "FULL") for entry in sources)


def _placed_at(node: Any, span: Span) -> Any:
    """A view's tree, with all its positions at the view's name in the statement at hand."""
    own = replace(span, length=min(span.length, 1))
    changes: dict[str, Any] = {"slot": -1} if isinstance(node, nodes.Literal) else {}
    return replace(map_children(node, _placed_at, span), span=own, **changes)


def _at(span: Span, name: str) -> Span:
    """A span for a name that the user did not type, such as a default alias. A longer span would
    mean that the name was typed in quotes."""
    return replace(span, length=min(span.length, len(name)))


def _check_right_join(entry: ast.From, is_lateral: bool, follows_comma: bool) -> None:
    if is_lateral:
        raise refuse(f"{entry.join} JOIN needs a table or a subquery of its own", entry.span)
    if follows_comma:
        # Databases disagree on whether the sources before the comma are part of its left side.
        hint = "Write CROSS JOIN for the comma, or put the join in a subquery."
        raise refuse(f"{entry.join} JOIN after a comma is ambiguous", entry.span, hint)
