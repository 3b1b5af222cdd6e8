"""Binds a FROM clause: its tables, files, subqueries and lists, and how they are joined."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from partiql.engine.dynamodb.partiql.dialect import dotted_name_hint, table_and_index
from partiql.engine.dynamodb.partiql.prepare import find_index, find_table
from partiql.engine.errors import (
    DynamoDBError,
    ResourceNotFoundException,
    ValidationException,
    refuse,
)
from partiql.engine.executor.joins import POSITION
from partiql.engine.executor.operators import VALUE, Context
from partiql.engine.executor.scan import Scan
from partiql.engine.expressions.bound import Column, NotNull, Unqualified, Written
from partiql.engine.planner import logical
from partiql.engine.planner.bind_expressions import ExpressionBinder
from partiql.engine.planner.logical import Block, Query, Source, TableSource
from partiql.engine.planner.scope import Clause, Correlation, Environment, Scope, member_of
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Call, Expr, Path, conjuncts, walk
from partiql.grammar.tokens import unquote

_file_name = re.compile(
    r'"?([\w./~*-]{1,255}\.(?:jsonl?|ndjson|[ct]sv|parquet|ion)(?:\.gz)?)\b', re.IGNORECASE
).match

MAX_SOURCES = 100
_FILE_READERS = ("read_csv", "read_csv_auto", "read_json", "read_json_auto", "read_parquet")

QueryBinder = Callable[[ast.Query, tuple[str, ...], Correlation, str], Query]
"""Binds a subquery, and gives its first columns these names. Messages call it by the last."""


class SourceBinder:
    def __init__(
        self, environment: Environment, expressions: ExpressionBinder, bind_query: QueryBinder
    ) -> None:
        self._environment = environment
        self._expressions = expressions
        self._bind_query = bind_query
        self.common: dict[str, tuple[Query, int]] = {}
        """Each table of the WITH clauses in reach, and how many queries enclose it."""

    def table(self, written: Expr, alias: str | None) -> TableSource:
        backend = self._environment.backend
        name, index = table_and_index(written, self._environment.template.text)
        table = find_table(backend, name, written.span, index)
        self._environment.tables.append(table)
        vector_index = table.vector_index(index) if index else None
        return TableSource(
            table,
            find_index(table, index, written.span) if index and not vector_index else None,
            has_alias=alias is not None,
            vector_index=vector_index,
            alias=alias or name,
            span=written.span,
            columns={key: (key,) for key in table.primary.key_names},
        )

    def add(self, source: Source, block: Block, scope: Scope) -> None:
        if len(block.sources) >= MAX_SOURCES:
            raise refuse(f"A query joins at most {MAX_SOURCES} sources", source.span)
        self._environment.register(source)
        block.sources.append(source)
        scope.add(source)

    def add_all(
        self, written: tuple[ast.From, ...], where: Expr | None, block: Block, scope: Scope
    ) -> None:
        scope.is_single = len(block.sources) + len(written) == 1
        follows_comma = bool(block.sources)
        for entry in written:
            source = self._source(entry, scope)
            source.join = "INNER" if entry.join == "CROSS" else entry.join
            is_lateral = bool(logical.sources_in(*Block([source]).expressions()))
            follows_comma |= entry.after_comma and not is_lateral
            if source.join in ("RIGHT", "FULL"):
                _check_right_join(
                    entry, is_lateral or isinstance(source, logical.ValueSource), follows_comma
                )
                for earlier in scope.sources:
                    earlier.is_optional = True
            source.is_optional = source.join in ("LEFT", "FULL")
            shared = {name: self._using(name, entry, scope) for name in entry.using}
            self.add(source, block, scope)
            if entry.position:
                if not isinstance(source, logical.ValueSource):
                    raise refuse(
                        "AT numbers the members of a list; a table has no order", entry.span
                    )
                source.position = entry.position
                place = Column(source.number, (POSITION,), Written(Path(entry.position)))
                scope.define(entry.position, place, entry.span)
            for name, left in shared.items():
                self._join_using(name, left, source, scope)
            self._find_owners(entry.on, scope)
            source.on += self._expressions.terms(entry.on, Clause("ON", scope))
        self._find_owners(where, scope)

    def _source(self, entry: ast.From, scope: Scope) -> Source:
        expr, span = entry.source, entry.span
        default = f"_{len(scope.sources) + 1}"
        if (
            isinstance(expr, Call)
            # The core grammar takes LATERAL (...) for a call.
            and expr.name in ("unnest", "lateral", *_FILE_READERS)
            and len(expr.arguments) == 1
        ):
            expr = expr.arguments[0]
        is_bare = isinstance(expr, Path) and not expr.steps
        is_unnest = isinstance(entry.source, Call) and entry.source.name == "unnest"
        if isinstance(expr, ast.Query) and not (
            entry.unpivot or entry.position or isinstance(expr, ast.Pivot)
        ):
            way = Correlation(scope.so_far(), self._expressions.depth)
            query = self._bind_query(expr, entry.names, way, entry.alias or "The subquery")
            slots = [slot.slot for slot in way.slots]
            bindings = [
                self._expressions.reading.handed_on(value, self._environment)
                for value in way.bindings
            ]
            return logical.query_source(
                query, alias=entry.alias or default, span=span, bindings=bindings, slots=slots
            )
        if entry.unpivot or is_unnest or self._is_value(expr, scope):
            clause = Clause("FROM" if scope.sources else "the first source", scope)
            value = self._expressions.as_read(self._expressions.collection(expr, clause))
            alias = entry.alias or (str(expr.parts[-1]) if isinstance(expr, Path) else default)
            form = "Unpivot" if entry.unpivot else "Unnest"
            source = logical.ValueSource(value, form, alias=alias, span=span, root=(VALUE,))
            source.columns = dict(zip(entry.names, [(VALUE,), (POSITION,)], strict=False))
            source.is_open = not entry.names
            if source.is_open and isinstance(entry.source, Call) and form == "Unnest":
                source.columns[entry.source.name] = (VALUE,)  # DuckDB's name for the column
            return source
        if isinstance(expr, Path) and is_bare and expr.name in self.common:
            return self._common_source(expr.name, entry)
        if entry.names:
            raise refuse("A table's attributes have no order, so they cannot be renamed", span)
        if isinstance(expr, nodes.Literal):
            return self._file(expr, entry)
        try:
            return self.table(expr, entry.alias)
        except (ResourceNotFoundException, ValidationException) as error:
            error.hint = self._quoting_hint(expr) or error.hint
            raise

    def _quoting_hint(self, source: Expr) -> str | None:
        """For a source that was not found, if other quotes would make it a table or a file."""
        environment = self._environment
        if isinstance(source, Path) and source.steps:
            with suppress(DynamoDBError):
                environment.backend.describe(".".join(map(str, source.parts)))
                return dotted_name_hint(source.parts)
        if environment.files and (
            name := _file_name(environment.template.text, source.span.offset)
        ):
            return f"A file's name takes single quotes: '{name[1]}'."
        return None

    def _is_value(self, expr: Expr, scope: Scope) -> bool:
        """Whether a source is a value to unnest, and not the name of a table or a file."""
        if not isinstance(expr, Path):
            is_file = isinstance(expr, nodes.Literal) and expr.text[0] == "'"
            return not (is_file or isinstance(expr, nodes.Arithmetic | nodes.Literal))
        for outer, _ in scope.outwards():
            if expr.name in outer.variables:
                return True
            if source := outer.source(expr.name):
                # After `FROM app`, `app.inverse` is that table's index, and not a list to unnest.
                is_index = (
                    isinstance(source, TableSource)
                    and source.table.name == expr.name
                    and any(expr.steps == (index.name,) for index in source.table.all_indexes)
                )
                return not is_index and (
                    bool(expr.steps) or isinstance(source, logical.ValueSource)
                )
        return False

    def _common_source(self, name: str, entry: ast.From) -> Source:
        query, depth = self.common[name]
        if isinstance(query, logical.Common):
            query.uses += 1
        for enclosing in self._expressions.enclosing[depth:]:
            enclosing.outer |= query.outer
        if entry.names:
            raise refuse(f"Name the columns of {name} where WITH defines it", entry.span)
        alias, has_alias = entry.alias or name, bool(entry.alias)
        return logical.query_source(query, alias=alias, has_alias=has_alias, span=entry.span)

    def _file(self, literal: nodes.Literal, entry: ast.From) -> Source:
        if literal.text[0] != "'":
            hint = "A name that starts with a digit needs double quotes."
            raise refuse("Unexpected from source", literal.span, hint)
        location = unquote(literal.text)
        is_name = location.isidentifier() and location in self._environment.backend.table_names()
        if is_name or self._environment.files is None:
            hint = "To read a file, open the database with connect(files=True). " * (not is_name)
            raise refuse(
                "Unexpected from source",
                literal.span,
                hint + "A table's name takes double quotes, or none.",
            )
        stem = location.replace("\\", "/").rstrip("/").rpartition("/")[2].partition(".")[0]
        alias, has_alias = entry.alias or stem, bool(entry.alias)
        return logical.FileSource(location, alias=alias, has_alias=has_alias, span=literal.span)

    def _using(self, name: str, entry: ast.From, scope: Scope) -> Expr:
        if (left := scope.unqualified(path := Path(name, span=_at(entry.span, name)))) is None:
            raise refuse(f"USING names {name}, which the left side lacks", entry.span)
        self._expressions.note_name(path, Clause("USING", scope))
        return left

    def _join_using(self, name: str, left: Expr, source: Source, scope: Scope) -> None:
        path = Path(source.alias, (name,), span=_at(source.span, source.alias))
        right = member_of(source, (name,), path)
        if isinstance(right, nodes.Missing):
            raise refuse(f"USING names {name}, which {source.alias} lacks", source.span)
        equality = nodes.Compare("=", left, NotNull(right), span=source.span)
        self._expressions.note_name(path, Clause("USING", scope))
        self._expressions.uses.compared(equality, left, right)
        source.on.append(equality)
        both = Call("coalesce", (left, right), span=source.span)
        scope.merged[name] = {"RIGHT": right, "FULL": both}.get(source.join, left)

    def _find_owners(self, condition: Expr | None, scope: Scope) -> None:
        """Find out which tables have the bare names that a join equates.

        While any table might have such a name, every pair of rows must be tried, which costs far
        more than this look through each. A remote table is too costly to look through.
        """
        wanted = {
            side.name
            for term in conjuncts(condition)
            if isinstance(term, nodes.Compare) and term.operator == "="
            if nodes.attribute_names(term.left) and nodes.attribute_names(term.right)
            for side in walk(term, skip=ast.Query)
            if isinstance(side, Path)
            and not scope.source(side.name)
            and side.name not in scope.variables
            if side.name not in scope.owners and isinstance(scope.unqualified(side), Unqualified)
        }
        if not (wanted and self._environment.backend.is_local):
            return
        self._environment.is_reusable = False
        lacking: dict[str, set[int]] = {name: set() for name in wanted}
        for source in (source for source in scope.sources if isinstance(source, TableSource)):
            for name in _never_met(source, wanted, self._environment):
                lacking[name].add(source.number)
        count = sum(source.is_open for source in scope.sources)
        # A name that no source has stays open, and is told as a slip.
        scope.owners |= {
            name: found
            for name, found in lacking.items()
            if len(found) < count or any(name in s.columns for s in scope.sources)
        }


def _at(span: nodes.Span, name: str) -> nodes.Span:
    """For a name that is implied there. A longer span would mean that it was typed in quotes."""
    return replace(span, length=min(span.length, len(name)))


def _check_right_join(entry: ast.From, is_lateral: bool, follows_comma: bool) -> None:
    if is_lateral:
        raise refuse(f"{entry.join} JOIN needs a table or a subquery of its own", entry.span)
    if follows_comma:
        # Databases disagree on whether the sources before the comma are part of its left side.
        hint = "Write CROSS JOIN for the comma, or put the join in a subquery."
        raise refuse(f"{entry.join} JOIN after a comma is ambiguous", entry.span, hint)


def _never_met(source: TableSource, names: set[str], environment: Environment) -> set[str]:
    unmet = set(names)
    scan = Scan(source.table, source.table.primary, attributes=frozenset(names))
    for items in scan.items(Context((), environment.backend, 0), 16):
        unmet.difference_update(*items)
        if not unmet:
            break
    return unmet
