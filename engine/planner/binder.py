"""The binder: from a query as typed to its logical plan, with every name resolved."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace as changed
from typing import Any, TypeVar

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
from partiql.engine.executor.operators import VALUE, Context, Output
from partiql.engine.executor.scan import Scan
from partiql.engine.expressions.bound import Column, NotNull, SetCall, Unqualified, Written
from partiql.engine.planner import logical
from partiql.engine.planner.bind_expressions import Clause, ExpressionBinder, has_set_call
from partiql.engine.planner.logical import Block, Query, Source, TableSource, shape_of
from partiql.engine.planner.readings import Reading
from partiql.engine.planner.scope import Correlation, Environment, Scope, member_of
from partiql.engine.planner.select_list import (
    Regrouper,
    bind_outputs,
    check_names_differ,
    extract_windows,
    rename,
)
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Call, Expr, Path, Star, conjuncts, walk
from partiql.grammar.printer import to_sql
from partiql.grammar.tokens import unquote

Q = TypeVar("Q", bound=Query)

_file_name = re.compile(
    r'"?([\w./~*-]{1,255}\.(?:jsonl?|ndjson|[ct]sv|parquet|ion)(?:\.gz)?)\b', re.IGNORECASE
).match

MAX_SOURCES = 100
_FILE_READERS = ("read_csv", "read_csv_auto", "read_json", "read_json_auto", "read_parquet")


class Binder:
    """`reading` says how conditions are understood. A write binds its statement in several."""

    def __init__(self, environment: Environment, reading: Reading | None = None) -> None:
        self.environment = environment
        self.reading = reading or Reading()
        self.expressions = ExpressionBinder(environment, self.query)
        self._common: dict[str, tuple[Query, int]] = {}
        """Each table of the WITH clauses in reach, and how many queries enclose it."""

    def query(
        self, written: ast.Query, way: Correlation | None = None, is_renamed: bool = False
    ) -> Query:
        """With `is_renamed`, the caller will name the columns, so theirs may repeat."""
        query: Query
        match written:
            case ast.Select():
                query = self._select(written, way)
            case ast.Pivot(pairs):
                name, value = pairs.columns[0].expr.members  # type: ignore[attr-defined]
                columns = (ast.Column(name, "name"), ast.Column(value, "value"))
                query = self._select(replace(pairs, columns=columns, value=False), way)
            case ast.Values():
                query = self._values(written, way)
            case ast.SetOperation():
                query = self._set_operation(written, way, is_renamed)
            case ast.With(body=ast.Query() as body):
                with self.inside(Query()) as whole, self.common_tables(written, way):
                    query = self.query(_as_rows(body), way, is_renamed)
                    query.outer |= whole.outer
            case _:
                raise refuse("A write cannot stand inside a query", written.span)
        if not is_renamed:
            check_names_differ(query)
        return query

    def rows_of(
        self, written: ast.Query, way: Correlation | None = None, is_renamed: bool = False
    ) -> Query:
        return self.query(_as_rows(written), way, is_renamed)

    @contextmanager
    def inside(self, query: Q) -> Iterator[Q]:
        self.expressions.enclosing.append(query)
        yield query
        self.expressions.enclosing.pop()

    @property
    def _depth(self) -> int:
        return len(self.expressions.enclosing)

    def condition(self, expr: Expr | None, clause: Clause) -> list[Expr]:
        """The conjuncts of a condition."""
        bound = conjuncts(self.expressions.condition(expr, clause)) if expr else ()
        flat = [part for term in bound for part in conjuncts(term)]
        return [self.reading.condition(term, self._depth, self.environment) for term in flat]

    def _read(self, value: Expr) -> Expr:
        read: Expr = self.reading.value(value, self._depth, self.environment)
        return read

    # WITH, set operations and VALUES

    @contextmanager
    def common_tables(self, clause: ast.With, way: Correlation | None) -> Iterator[None]:
        outside = self._common
        self._common = dict(outside)
        for number, table in enumerate(clause.tables):
            if any(table.name == other.name for other in clause.tables[:number]):
                raise refuse(f"WITH names {table.name} twice", table.span)
            if clause.recursive and _refers_to(table.query, table.name):
                query = self._recursive(table, way)
            else:
                query = self._named(table.query, table.names, way, table.name)
            common = logical.Common(table.name, query, outer=query.outer, **shape_of(query))
            self._common[table.name] = common, self._depth
        yield
        self._common = outside

    def _named(
        self, written: ast.Query, names: tuple[str, ...], way: Correlation | None, subject: str
    ) -> Query:
        """A query whose first columns get these names."""
        query = self.rows_of(written, way, is_renamed=bool(names))
        if names:
            whole = [*names, *query.names[len(names) :]]
            if len(set(whole)) < len(whole):
                raise refuse(f"{subject} names a column twice", written.span)
            rename(query, whole, written.span, subject)
        return query

    def _recursive(self, table: ast.CommonTable, way: Correlation | None) -> Query:
        union = table.query
        form = "A recursive query is a first query, then UNION [ALL], then one that refers to it"
        if not isinstance(union, ast.SetOperation) or union.operator != "UNION":
            raise refuse(form, table.span)
        if union.order_by or union.limit or union.offset:
            raise refuse("A recursive query takes no ORDER BY or LIMIT of its own", table.span)
        steps = [operand for operand in union.operands if _refers_to(operand, table.name)]
        starts = union.operands[: -len(steps)]
        if not starts or any(_refers_to(operand, table.name) for operand in starts):
            raise refuse(form, table.span)
        with self.inside(Query()) as whole:
            start = self._named(_union_of(union, starts), table.names, way, table.name)
            slot = self.environment.new_slot(Path(table.name))
            last = logical.LastRound(
                table.name, slot.slot, outer={slot.slot: slot}, **shape_of(start)
            )
            self._common[table.name] = last, self._depth
            step = self.rows_of(_union_of(union, tuple(steps)), way, is_renamed=True)
            _match_columns(start, step, steps[0])
        return logical.Recursive(
            start,
            step,
            last,
            union.keeps_duplicates,
            table.span,
            outer=whole.outer,
            **shape_of(start),
        )

    def _set_operation(
        self, written: ast.SetOperation, way: Correlation | None, is_renamed: bool
    ) -> Query:
        if written.order_by or written.limit or written.offset:
            return self._sorted_set_operation(written, way)
        with self.inside(logical.Combined(written.operator, written.keeps_duplicates, [])) as query:
            first = self.rows_of(written.operands[0], way, is_renamed)
            query.operands.append(first)
            for operand in written.operands[1:]:
                query.operands.append(self.rows_of(operand, way, is_renamed=not first.is_open))
                _match_columns(first, query.operands[-1], operand)
        query.names, query.is_open, query.is_value = (
            list(first.names),
            first.is_open,
            first.is_value,
        )
        if query.is_open:  # a column is sure only if every side has it
            query.names = [n for n in query.names if all(n in o.names for o in query.operands)]
        return query

    def _sorted_set_operation(self, written: ast.SetOperation, way: Correlation | None) -> Query:
        rows = replace(written, order_by=(), limit=None, offset=None)
        select = ast.Select(
            (ast.Column(Star(span=written.span)),),
            (ast.From(rows, span=written.span),),
            order_by=written.order_by,
            limit=written.limit,
            offset=written.offset,
            span=written.span,
        )
        block = self._select(select, way)
        (source,) = block.sources
        if source.root:
            block.outputs = [Output(VALUE, member_of(source, (), Path(VALUE)), Path(VALUE))]
            block.names, block.is_open, block.is_value = [VALUE], False, True
        for term, typed in zip(block.order_by, written.order_by, strict=False):
            if any(isinstance(node, nodes.Missing) for node in walk(term)):
                hint = f"The columns are {', '.join(block.names)}."
                raise refuse(
                    f"{to_sql(typed.expr)} is no column of this {written.operator}",
                    typed.span,
                    hint,
                )
        return block

    def _values(self, written: ast.Values, way: Correlation | None) -> Query:
        rows = [
            row if isinstance(row, nodes.ListExpr) else nodes.ListExpr((row,))
            for row in written.rows
        ]
        names = [f"col{number}" for number in range(len(rows[0].members))]
        keys = tuple(nodes.Constant({"S": name}) for name in names)
        with self.inside(logical.Listed([], names=names)) as query:
            clause = Clause("VALUES", Scope(way))
            for row in rows:
                if len(row.members) != len(names):
                    raise refuse(f"Each row needs {len(names)} values, in parentheses", row.span)
                item = nodes.MapExpr(keys, row.members, span=row.span)
                query.rows.append(self._read(self.expressions.bind(item, clause)))
        return query

    # FROM

    def table(self, written: Expr, alias: str | None) -> TableSource:
        backend = self.environment.backend
        name, index = table_and_index(written, self.environment.template.text)
        table = find_table(backend, name, written.span, index)
        self.environment.tables.append(table)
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

    def add_source(self, source: Source, block: Block, scope: Scope) -> None:
        if len(block.sources) >= MAX_SOURCES:
            raise refuse(f"A query joins at most {MAX_SOURCES} sources", source.span)
        self.environment.register(source)
        block.sources.append(source)
        scope.add(source)

    def add_sources(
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
            self.add_source(source, block, scope)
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
            source.on += self.condition(entry.on, Clause("ON", scope))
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
            way = Correlation(scope.so_far(), self._depth)
            query = self._named(expr, entry.names, way, entry.alias or "The subquery")
            slots = [slot.slot for slot in way.slots]
            bindings = [self.reading.handed_on(value, self.environment) for value in way.bindings]
            return logical.query_source(
                query, alias=entry.alias or default, span=span, bindings=bindings, slots=slots
            )
        if entry.unpivot or is_unnest or self._is_value(expr, scope):
            clause = Clause("FROM" if scope.sources else "the first source", scope)
            value = self._read(self.expressions.collection(expr, clause))
            alias = entry.alias or (str(expr.parts[-1]) if isinstance(expr, Path) else default)
            form = "Unpivot" if entry.unpivot else "Unnest"
            source = logical.ValueSource(value, form, alias=alias, span=span, root=(VALUE,))
            source.columns = dict(zip(entry.names, [(VALUE,), (POSITION,)], strict=False))
            source.is_open = not entry.names
            if source.is_open and isinstance(entry.source, Call) and form == "Unnest":
                source.columns[entry.source.name] = (VALUE,)  # DuckDB's name for the column
            return source
        if isinstance(expr, Path) and is_bare and expr.name in self._common:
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
        environment = self.environment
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
        query, depth = self._common[name]
        if isinstance(query, logical.Common):
            query.uses += 1
        for enclosing in self.expressions.enclosing[depth:]:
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
        is_name = location.isidentifier() and location in self.environment.backend.table_names()
        if is_name or self.environment.files is None:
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
        self.expressions.note_name(path, Clause("USING", scope))
        return left

    def _join_using(self, name: str, left: Expr, source: Source, scope: Scope) -> None:
        path = Path(source.alias, (name,), span=_at(source.span, source.alias))
        right = member_of(source, (name,), path)
        if isinstance(right, nodes.Missing):
            raise refuse(f"USING names {name}, which {source.alias} lacks", source.span)
        equality = nodes.Compare("=", left, NotNull(right), span=source.span)
        self.expressions.note_name(path, Clause("USING", scope))
        self.expressions.uses.compared(equality, left, right)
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
        if not (wanted and self.environment.backend.is_local):
            return
        self.environment.is_reusable = False
        lacking: dict[str, set[int]] = {name: set() for name in wanted}
        for source in (source for source in scope.sources if isinstance(source, TableSource)):
            for name in _never_met(source, wanted, self.environment):
                lacking[name].add(source.number)
        count = sum(source.is_open for source in scope.sources)
        # A name that no source has stays open, and is told as a slip.
        scope.owners |= {
            name: found
            for name, found in lacking.items()
            if len(found) < count or any(name in s.columns for s in scope.sources)
        }

    # SELECT

    def _select(self, select: ast.Select, way: Correlation | None) -> Block:
        with self.inside(Block(distinct=select.distinct, is_value=select.value)) as block:
            scope = Scope(way)
            self.add_sources(select.sources, select.where, block, scope)
            for let in select.lets:
                self._let(let, block, scope)
            if select.limit:
                block.limit = self.expressions.operand(select.limit, Clause("LIMIT", Scope(way)))
            if select.offset:
                block.offset = self.expressions.operand(select.offset, Clause("OFFSET", Scope(way)))
            hidden = frozenset(filter(None, (column.alias for column in select.columns)))
            block.where = self.condition(
                select.where, Clause("WHERE", scope, hidden_aliases=hidden)
            )
            self._select_rest(
                select, block, Clause("the select list", scope, True, _windows(select)), hidden
            )
        block.names = [output.name for output in block.outputs if not output.spreads]
        block.is_open = len(block.names) < len(block.outputs)
        block.is_plain = self._depth == 0 and _is_plain(select)
        return block

    def _let(self, let: ast.Column, block: Block, scope: Scope) -> None:
        value = self._read(self.expressions.bind(let.expr, Clause("LET", scope)))
        source = logical.ValueSource(value, "Let", alias=let.alias or "", root=(VALUE,))
        self.environment.register(source)
        block.sources.append(source)
        scope.define(source.alias, member_of(source, (), Path(source.alias)), let.span)

    def _select_rest(
        self, select: ast.Select, block: Block, clause: Clause, hidden: frozenset[str]
    ) -> None:
        """Bind all that follows WHERE, first over the sources and then, if any, over the groups."""
        scope = clause.scope
        named_keys = self._name_groups(select, scope)
        columns = select.columns
        if (
            select.group_by
            and columns[0].expr == Star()
            and (select.group_as or any(select.group_names))
        ):
            columns = tuple(
                ast.Column(Path(name), name) for name in (*named_keys, select.group_as) if name
            )
        block.outputs = bind_outputs(
            columns, select.value, self.expressions, changed(clause, hidden_aliases=hidden)
        )
        aliases = {
            o.name: (o.typed, o.expr) for o in block.outputs if o.name in hidden and not o.spreads
        }
        clause = changed(clause, aliases=aliases)
        by_key = Clause("GROUP BY", scope, aliases=aliases)
        keys = [
            scope.variables[name] if name else self._column_or(key, block, by_key)
            for key, name in zip(
                select.group_by, select.group_names or [None] * len(select.group_by), strict=True
            )
        ]
        if select.group_by_all:
            keys = [
                o.expr
                for o in block.outputs
                if logical.sources_in(o.expr) and not has_set_call(o.expr)
            ]
        if has_set_call(*keys):
            raise refuse("An aggregate or window function cannot stand in GROUP BY", select.span)
        test, of_groups = self.expressions.condition, changed(clause, name="HAVING", windows=None)
        block.having = select.having and test(select.having, of_groups)
        block.qualify = select.qualify and test(select.qualify, changed(clause, name="QUALIFY"))
        block.order_by = list(self._orderings(select, block, changed(clause, name="ORDER BY")))
        on = changed(clause, name="DISTINCT ON")
        block.distinct_on = [self._column_or(key, block, on) for key in select.distinct_on]

        calls = (node for node in walk(*block.expressions()) if isinstance(node, SetCall))
        if keys or block.having or any(not call.over for call in calls):
            block.grouping = logical.Grouping(keys)
            self.environment.register(block.grouping)
            _restate(block, Regrouper(block.grouping, self.environment, aliases).restate)
        if any(isinstance(node, SetCall) and node.over for node in walk(block.having)):
            raise refuse("A window function cannot stand in HAVING", select.span, "Use QUALIFY.")
        _restate(block, lambda expr: extract_windows(expr, block, self.environment))
        self.reading.finish(block, self._depth, self.environment)

    def _name_groups(self, select: ast.Select, scope: Scope) -> list[str]:
        """Define the names that `GROUP BY x AS name` and GROUP AS give."""
        if select.group_as:
            parts = {
                s.alias: member_of(s, (), Path(s.alias)) for s in scope.sources
            } | scope.variables
            member = nodes.MapExpr(
                tuple(nodes.Constant({"S": name}) for name in parts), tuple(parts.values())
            )
            group = SetCall("array_agg", (member,), span=select.span)
        pairs = zip(select.group_by, select.group_names, strict=False)
        named = {
            name: self.expressions.bind(key, Clause("GROUP BY", scope))
            for key, name in pairs
            if name
        }
        scope.variables |= named | ({select.group_as: group} if select.group_as else {})
        return list(named)

    def _orderings(
        self, select: ast.Select, block: Block, clause: Clause
    ) -> Iterator[ast.Ordering]:
        # A bare name may also be a column without an alias, even if several sources have it.
        outputs = {
            o.name: (o.typed, o.expr) for o in block.outputs if not (o.spreads or o.is_generated)
        }
        for term in select.order_by:
            if term.expr == Star():
                if any(output.spreads for output in block.outputs):
                    raise refuse("ORDER BY ALL needs the columns listed", term.span)
                yield from (replace(term, expr=output.expr) for output in block.outputs)
                continue
            is_name = isinstance(term.expr, Path) and not term.expr.steps and not select.value
            own = changed(clause, aliases=outputs) if is_name else clause
            yield replace(term, expr=self._column_or(term.expr, block, own))

    def _column_or(self, expr: Expr, block: Block, clause: Clause) -> Expr:
        """The column with this number or alias, or else the expression itself."""
        if isinstance(expr, Path) and not expr.steps and expr.name in clause.aliases:
            return clause.aliases[expr.name][1]
        if isinstance(expr, nodes.Literal) and expr.text.isdigit() and not expr.sign:
            number = int(expr.text[:9])
            if not 1 <= number <= len(block.outputs) or any(
                o.spreads for o in block.outputs[:number]
            ):
                raise refuse(f"The select list has no column {number}", expr.span)
            return block.outputs[number - 1].expr
        if isinstance(expr, nodes.Slot):
            hint = "A name takes double quotes."
            raise refuse(f"{clause.name} a constant does nothing", expr.span, hint)
        return self.expressions.bind(expr, clause)  # type: ignore[no-any-return]


def _at(span: nodes.Span, name: str) -> nodes.Span:
    """For a name that is implied there. A longer span would mean that it was typed in quotes."""
    return replace(span, length=min(span.length, len(name)))


def _restate(block: Block, change: Callable[[Any], Any]) -> None:
    for output in block.outputs:
        output.expr = change(output.expr)
    block.having, block.qualify = change(block.having), change(block.qualify)
    block.order_by = list(map(change, block.order_by))
    block.distinct_on = list(map(change, block.distinct_on))


def _as_rows(written: ast.Query) -> ast.Query:
    """Where rows are expected, PIVOT gives one: its map."""
    if not isinstance(written, ast.Pivot):
        return written
    return ast.Select((ast.Column(written, span=written.span),), value=True, span=written.span)


def _windows(select: ast.Select) -> dict[str, ast.Window]:
    return {window.name or "": window for window in select.windows}


def _is_plain(select: ast.Select) -> bool:
    columns = tuple(ast.Column(c.expr) for c in select.columns if isinstance(c.expr, Path | Star))
    sources = tuple(ast.From(entry.source) for entry in select.sources[:1])
    return select == ast.Select(columns, sources, select.where)


def _refers_to(query: ast.Query, name: str) -> bool:
    return any(isinstance(node, ast.From) and node.source == Path(name) for node in walk(query))


def _union_of(union: ast.SetOperation, operands: tuple[ast.Query, ...]) -> ast.Query:
    return replace(union, operands=operands) if len(operands) > 1 else operands[0]


def _match_columns(first: Query, other: Query, written: ast.Query) -> None:
    """Listed columns are matched by position, and those of stars by name."""
    if not first.is_open:
        rename(other, first.names, written.span, "This side of the set operation")
    elif not other.is_open:
        hint = "List the columns on both sides, or use * on both."
        raise refuse("The first query uses *, so its columns have no order", written.span, hint)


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
