"""What every operator is, and the operators that take one row at a time.

The binder builds a tree of operators that works as it stands, and the optimizer's passes rewrite
it. Rows go from one to the next in batches. A row is a tuple with a value for each field of its
operator's `layout`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import astuple, replace

from partiql.engine.errors import DynamoDBError, ValidationException
from partiql.engine.executor.run import Run
from partiql.engine.executor.spill import BATCH, footprint
from partiql.engine.expressions import bound
from partiql.engine.expressions.bound import ColumnRef, Field, ItemRef, Slip, column
from partiql.engine.expressions.evaluate import (
    OverBatch,
    Row,
    Selection,
    compile_column,
    compile_fixed,
    compile_rows,
)
from partiql.engine.expressions.operators import whole_number
from partiql.engine.values.model import Args
from partiql.engine.values.plain import MISSING, NUMBERS, UNKNOWNS, noun
from partiql.engine.values.times import Time
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, Span, all_of, walk
from partiql.grammar.printer import to_sql
from partiql.grammar.tokens import quote_name

Batches = Iterator[list[Row]]

_FEW = 16


class Operator(Struct, dict=True, eq=False):
    """A node of a plan. Its expressions are compiled on first use, and kept for later runs."""

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        """`wanted` is how many rows the caller expects to take, if known. Batches may be empty."""
        raise NotImplementedError

    def explain(self, args: Args) -> list[str]:
        """A title, then any details. Nothing, for an operator that is of no interest to a user."""
        raise NotImplementedError

    def fields(self) -> list[Field]:
        """The fields of the operator's rows, in order. By default they are those of its input."""
        return self.inputs()[0].layout

    @cached_property
    def layout(self) -> list[Field]:
        return self.fields()

    def inputs(self) -> list[Operator]:
        return [member for member in self._members() if isinstance(member, Operator)]

    def expressions(self) -> list[Node]:
        return [member for member in self._members() if isinstance(member, Node)]

    def _members(self) -> Iterator[Any]:
        for value in astuple(self):
            yield from value if type(value) in (list, tuple) else (value,)

    def with_inputs(self, change: Callable[[Operator], Operator]) -> Self:
        changes: dict[str, Any] = {}
        for name, value in zip(self.__struct_fields__, astuple(self), strict=True):
            if isinstance(value, Operator):
                changes[name] = change(value)
            elif type(value) is list and value and isinstance(value[0], Operator):
                changes[name] = list(map(change, value))
        return replace(self, **changes)


def operators_in(root: Operator) -> Iterator[Operator]:
    pending = [root]
    while pending:
        yield (operator := pending.pop())
        pending += reversed(operator.inputs())


def in_batches(rows: Sequence[Any], size: int = BATCH) -> Iterator[Any]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


@contextmanager
def located(span: Span) -> Iterator[None]:
    """Point the errors of a block, such as those of an accumulator, at their place in the text."""
    try:
        yield
    except DynamoDBError as error:
        raise error.at(span) from None


def _projection(exprs: list[Expr], layout: list[Field]) -> Callable[[Batches, Run], Batches]:
    """A function that turns batches of rows into batches of these expressions' values."""
    compute = compile_rows(exprs, layout)
    if not any(isinstance(node, bound.Applied) for node in walk(*exprs)):
        return lambda batches, run: (compute(batch, run) for batch in batches if batch)

    def in_pieces(batches: Batches, run: Run) -> Batches:
        # A subquery can give a large item for each small row, so a whole batch may not fit.
        step = _FEW
        for batch in batches:
            while batch:
                rows, batch = compute(batch[:step], run), batch[step:]
                yield rows
                if batch:
                    step = run.budget.rows_per_chunk(len(rows), footprint(rows))

    return in_pieces


def exprs_text(exprs: Iterable[Node], args: Args) -> str:
    return ", ".join(to_sql(expr, args) for expr in exprs)


def condition_text(terms: Sequence[Expr], args: Args) -> str:
    return to_sql(all_of(list(terms)) or nodes.Constant({"BOOL": True}), args)


class OneRow(Operator):
    """What a SELECT without FROM reads."""

    def fields(self) -> list[Field]:
        return []

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        yield [()]

    def explain(self, args: Args) -> list[str]:
        return ["OneRow"]


class ValuesScan(Operator):
    """Rows that are written out. Each expression is a list with a member for each field."""

    exprs: list[Expr]
    output: list[Field]

    def fields(self) -> list[Field]:
        return self.output

    @cached_property
    def _rows(self) -> list[Callable[[Args], Any]]:
        return [compile_fixed(bound.RowOf(row.members)) for row in self.exprs]  # type: ignore[attr-defined]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        return in_batches([row(run) for row in self._rows])

    def explain(self, args: Args) -> list[str]:
        return [f"Values ({len(self.exprs)})"]


class Filter(Operator):
    input: Operator
    terms: list[Expr]

    @cached_property
    def _select(self) -> Selection:
        return Selection(self.terms, self.layout, self.layout)

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        return (self._select(batch, run) for batch in self.input.rows(run, wanted))

    def explain(self, args: Args) -> list[str]:
        return [f"Filter {condition_text(self.terms, args)}"]


class Project(Operator):
    """Gives exactly these expressions, as the columns of a result or of a subquery."""

    input: Operator
    exprs: list[Expr]
    titles: Sequence[str | None] = ()
    """What EXPLAIN calls each column, if not just its expression."""

    def fields(self) -> list[Field]:
        return []  # Whoever reads these rows takes the columns by position.

    @cached_property
    def _project(self) -> Callable[[Batches, Run], Batches]:
        given = self.input.layout
        if [type(expr) is ColumnRef and expr.field for expr in self.exprs] == given:
            return lambda batches, run: batches
        return _projection(self.exprs, given)

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        return self._project(self.input.rows(run, wanted), run)

    def explain(self, args: Args) -> list[str]:
        texts = [to_sql(expr, args) for expr in self.exprs]
        if self.titles == ["*"]:
            return [f"Project {texts[0]}"] if isinstance(self.exprs[0], bound.Applied) else []
        for number, title in enumerate(self.titles):
            if title and not texts[number].endswith(quote_name(title)):
                texts[number] += f" AS {quote_name(title)}"
        return [f"Project {', '.join(texts)}"] if texts and texts != ["*"] else []


class Extend(Operator):
    """Adds fields to each row. Each is computed from its definition."""

    input: Operator
    added: list[Field]
    kept: list[Field] | None = None
    """The input's fields that go on; None for all."""

    def fields(self) -> list[Field]:
        return [*(self.input.layout if self.kept is None else self.kept), *self.added]

    def expressions(self) -> list[Node]:
        return [field.definitions[0] for field in self.added]

    @cached_property
    def _extend(self) -> Callable[[Batches, Run], Batches]:
        exprs = [f.definitions[0] if f in self.added else column(f) for f in self.layout]
        return _projection(exprs, self.input.layout)

    @cached_property
    def _paths(self) -> list[tuple[int, Field]]:
        return [(n, f) for n, f in enumerate(self.layout) if f.path and f in self.added]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        first: list[Row] = []

        def noting_first(batch: list[Row]) -> list[Row]:
            first[:] = first or batch[:_FEW]
            return batch

        for rows in self._extend(map(noting_first, self.input.rows(run, wanted)), run):
            for place, field in self._paths:
                examples = partial(self._bases, field, first)
                run.findings.observe(field, {type(row[place]) for row in rows}, examples)
            yield rows

    def _bases(self, field: Field, rows: list[Row]) -> list[Any]:
        """For a path such as `line.price`, the values that it starts from, such as `line`."""
        base: Any = field.definitions[0]
        for _ in field.path or ():
            base = base.base
        return compile_column(base, self.input.layout, reports=False)(rows, ())

    def explain(self, args: Args) -> list[str]:
        computed = [field.definitions[0] for field in self.added if not field.path]
        return [f"Compute {exprs_text(computed, args)}"] if computed else []


class Audit(Operator):
    """Passes its rows on unchanged, and counts what the warnings need.

    `defaults` are conditions that the rows have passed, perhaps only by default, as an item without
    `state` passes `state <> 'done'`. `ordered` are values that will be sorted or compared, and so
    should have one type. `purposes` has the clause or function, such as MAX, for each of those.
    """

    input: Operator
    defaults: list[Expr] = []
    ordered: list[Expr] = []
    purposes: Sequence[bound.Opaque] = ()

    @cached_property
    def _check_defaults(self) -> OverBatch:
        return compile_column(nodes.And(tuple(self.defaults)), self.layout)

    @cached_property
    def _columns(self) -> list[OverBatch]:
        return [compile_column(expr, self.layout, reports=False) for expr in self.ordered]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        censuses = [_TypeCounts(expr, self.layout) for expr in self.ordered]
        for batch in filter(None, self.input.rows(run, wanted)):
            if self.defaults:
                self._check_defaults(batch, run)
            for census, values in zip(censuses, self._columns, strict=True):
                census.add(values(batch, run), batch)
            yield batch
        for census, purpose in zip(censuses, self.purposes, strict=True):
            census.report(purpose.value, run)

    def explain(self, args: Args) -> list[str]:
        return []


class _TypeCounts:
    """Counts the types in a column. All but the commonest are slips."""

    def __init__(self, expr: Expr, layout: list[Field]) -> None:
        self._expr = expr
        self._origin = origin if (origin := bound.origin_of(expr)) in layout else None
        self._place = layout.index(self._origin) if self._origin else -1
        self._counts: Counter[type] = Counter()
        self._examples: dict[type, tuple[Any, Row]] = {}

    def add(self, values: list[Any], rows: list[Row]) -> None:
        if len(kinds := set(map(type, values))) == 1:
            self._counts[type(values[0])] += len(values)
        else:
            self._counts.update(map(type, values))
        for kind in kinds - self._examples.keys():
            self._examples[kind] = next(
                p for p in zip(values, rows, strict=True) if type(p[0]) is kind
            )

    def report(self, purpose: Expr, run: Run) -> None:
        families: Counter[str] = Counter()
        beside_times = NUMBERS | {str} if Time in self._counts else frozenset()
        kinds = [kind for kind in self._counts if kind not in UNKNOWNS | beside_times]
        for kind in kinds:
            families[noun(kind)] += self._counts[kind]
        usual = max(families, key=families.__getitem__, default="")
        for kind in (kind for kind in kinds if noun(kind) != usual):
            value, row = self._examples[kind]
            has_item = self._origin and row[self._place] is not MISSING
            item = ItemRef(self._origin, row[self._place]) if self._origin and has_item else None
            slip = Slip(purpose, self._expr, value, f"one type, and most have {usual}", item)
            run.report(slip, self._counts[kind])


class Limit(Operator):
    input: Operator
    limit: Expr | None
    offset: Expr | None = None

    @cached_property
    def _counts(self) -> list[Callable[[Args], int | None]]:
        return [compile_count("OFFSET", self.offset), compile_count("LIMIT", self.limit)]

    def counts(self, args: Args) -> tuple[int, int | None]:
        """How many rows it skips, and how many it then takes. None stands for all."""
        return self._counts[0](args) or 0, self._counts[1](args)

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        start, limit = self.counts(run)
        if limit == 0:
            return
        stop = None if limit is None else start + limit
        for batch in self.input.rows(run, stop):
            yield batch[start:stop]
            start = max(0, start - len(batch))
            if stop is not None and (stop := stop - len(batch)) <= 0:
                return

    def explain(self, args: Args) -> list[str]:
        clauses = (("Limit", self.limit), ("Offset", self.offset))
        return [" ".join(f"{word} {to_sql(expr, args)}" for word, expr in clauses if expr)]


def compile_count(clause: str, expr: Expr | None) -> Callable[[Args], int | None]:
    """None stands for no bound, which is written LIMIT ALL or LIMIT NULL."""
    compute = compile_fixed(expr) if expr else lambda args: None

    def count(args: Args) -> int | None:
        if (value := compute(args)) is None:
            return None
        if (whole := whole_number(value)) is None or whole < 0:
            assert expr
            raise ValidationException(f"{clause} takes a whole number, 0 or more").at(expr.span)
        return min(whole, 2**61)

    return count
