"""The execution context, what every operator is, and the operators that take one row at a time.

A row is a tuple with one item for each source so far. A query's own rows have one item.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from partiql.engine.errors import ValidationException
from partiql.engine.executor.spill import BATCH, Budget
from partiql.engine.expressions.bound import Arguments, Column
from partiql.engine.expressions.evaluate import (
    ColumnGetter,
    Getter,
    Test,
    compile_column,
    compile_condition,
    compile_value,
    value_of,
)
from partiql.engine.tables.backend import Backend, Stats
from partiql.engine.values.model import NULL, Args, Item, Value
from partiql.grammar.nodes import Expr
from partiql.grammar.printer import to_sql
from partiql.grammar.tokens import quote_name

Row = tuple[Item, ...]
Batches = Iterator[list[Row]]
Records = Iterator[list[bytes]]
FileReader = Callable[[str, frozenset[str] | None, Callable[[str], None]], Iterator[list[Item]]]
WriteListener = Callable[[str, Item | None, Item | None], object]

VALUE = "_1"
"""The name under which a row's item holds a bare value, as of SELECT VALUE or a list's member."""


class Context(Arguments):
    """One run of a plan: its arguments, where it reads, and what it has done so far."""

    on_write: WriteListener | None = None
    warnings: list[str] | None = None
    """The slips, once they have been looked for."""
    checked_item: tuple[Item, int] | None = None
    """An argument that has been checked as an item, with its size."""

    def __init__(self, slots: Iterable[Value | None], backend: Backend, memory_budget: int) -> None:
        self[:] = slots
        self.derived = {}
        self.backend = backend
        self.memory_budget = memory_budget
        self.stats = Stats()
        self.first_batches: dict[int, Sequence[Item]] = {}
        """By source, the first items that it gave. They show which names are no slips."""

    @cached_property
    def budget(self) -> Budget:
        return Budget(self.memory_budget)

    @cached_property
    def notes(self) -> list[str]:
        """Warnings that reading has given rise to."""
        return []

    def dynamodb_accepts(self) -> bool:
        """Whether DynamoDB runs the same text, so that its answer must stand."""
        return False

    def dynamodb_accepted(self) -> bool:
        """What `dynamodb_accepts` last said for this plan, perhaps of other arguments. That is
        enough to decide whether to look for slips, but not to refuse the statement for one."""
        return False

    def aside(self, backend: Backend | None = None) -> Context:
        """For reads of our own, which must not count as the statement's."""
        return Context(self, (backend or self.backend).unmetered(), self.memory_budget)


class Operator(Struct, dict=True):
    """A node of a physical plan. It compiles its expressions on first use, and keeps them."""

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        """`wanted` is how many rows the caller expects to take, if known. Batches may be empty."""
        raise NotImplementedError

    def records(self, context: Context) -> Records | None:
        """Its rows as the stored records of their items, if it has them so. A caller can then
        decode only a part of each, or decode each only when it is needed."""
        return None

    def explain(self, args: Args) -> list[str]:
        """A title, then any details."""
        raise NotImplementedError

    def inputs(self) -> list[Operator]:
        fields = (getattr(self, name) for name in self.__struct_fields__)
        members = (m for field in fields for m in (field if type(field) is list else (field,)))
        return [member for member in members if isinstance(member, Operator)]


def in_batches(rows: list[Any], size: int = BATCH) -> Iterator[list[Any]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def rows_of(columns: Iterable[tuple[str, Sequence[Value | None]]], count: int) -> list[Row]:
    """Rows of one item each, from named columns. An absent value is left out."""
    items: list[Item] = [{} for _ in range(count)]
    for name, column in columns:
        for item, value in zip(items, column, strict=True):
            if value:
                item[name] = value
    return list(zip(items))


def plain_names(exprs: Iterable[Expr]) -> tuple[str, ...] | None:
    """The attributes that these expressions are, if each is just an attribute."""
    names = [e.steps[0] if isinstance(e, Column) and len(e.steps) == 1 else None for e in exprs]
    return tuple(map(str, names)) if all(isinstance(name, str) for name in names) else None


def listed(exprs: Iterable[Expr], args: Args) -> str:
    return ", ".join(to_sql(expr, args) for expr in exprs)


class OneRow(Operator):
    """What a SELECT without FROM reads."""

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        yield [()]

    def explain(self, args: Args) -> list[str]:
        return ["OneRow"]


class Values(Operator):
    """Rows that are written out, each as a map or a list of maps."""

    exprs: list[Expr]

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        return in_batches(self.all_rows(context))

    def all_rows(self, context: Context) -> list[Row]:
        rows: list[Row] = []
        for expr in self.exprs:
            value = value_of(expr, context) or NULL
            for member in value.get("L", (value,)):
                if "M" not in member:
                    hint = "Write {'a': 1}, or name the attributes: INSERT INTO t (a) VALUES (1)."
                    raise ValidationException("An item must be a map").at(expr.span, hint)
                rows.append((member["M"],))
        return rows

    def explain(self, args: Args) -> list[str]:
        return [f"Values ({len(self.exprs)})"]


class Filter(Operator):
    input: Operator
    condition: Expr

    @cached_property
    def _test(self) -> Test:
        return compile_condition(self.condition)

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        test = self._test
        for batch in self.input.rows(context, wanted):
            yield [row for row in batch if test(row, context)]

    def explain(self, args: Args) -> list[str]:
        return [f"Filter {to_sql(self.condition, args)}"]


class Output(Struct):
    """One entry of a select list."""

    name: str
    expr: Expr
    typed: Expr
    is_generated: bool = False
    """Whether we made the name up, as with `_2`."""
    spreads: bool = False
    """A star: it gives a map's members, and `name` goes in front of one whose name is taken."""
    excluded: frozenset[str] = frozenset()
    is_replaced: bool = False
    """A star's column whose own name a listed column has taken."""


class Project(Operator):
    input: Operator
    outputs: list[Output]
    is_stored: bool = False
    """Whether its items will be written, so that no name may be made up."""

    @cached_property
    def _columns(self) -> list[tuple[str, ColumnGetter]]:
        return [(output.name, compile_column(output.expr)) for output in self.outputs]

    @cached_property
    def _picks(self) -> list[tuple[str, int, str]]:
        """Each column's name, and where it is in a row. Empty unless all are just attributes."""
        exprs: list[Any] = [output.expr for output in self.outputs if not output.spreads]
        if len(exprs) < len(self.outputs) or not plain_names(exprs):
            return []
        return [(o.name, e.position, e.steps[0]) for o, e in zip(self.outputs, exprs, strict=True)]

    @cached_property
    def _getters(self) -> list[tuple[Output, Getter]]:
        return [(output, compile_value(output.expr)) for output in self.outputs]

    @cached_property
    def _named(self) -> set[str]:
        return {output.name for output in self.outputs if not output.spreads}

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        for batch in self.input.rows(context, wanted):
            yield self.project(batch, context)

    def project(self, batch: list[Row], context: Context) -> list[Row]:
        if picks := self._picks:
            rows: list[Row] = []
            for row in batch:
                item = {}
                for name, position, attribute in picks:
                    if attribute in row[position]:
                        item[name] = row[position][attribute]
                rows.append((item,))
            return rows
        if len(self._named) < len(self.outputs):
            return [(self._spread(row, context),) for row in batch]
        return rows_of(((name, get(batch, context)) for name, get in self._columns), len(batch))

    def _spread(self, row: Row, context: Context) -> Item:
        item: Item = {}
        for output, get in self._getters:
            if (value := get(row, context)) is None:
                continue
            if not output.spreads:
                item[output.name] = value
            elif "M" in value:
                for name, member in value["M"].items():
                    if name in output.excluded:
                        continue
                    if name not in item and name not in self._named:
                        item[name] = member
                    elif self.is_stored:
                        self._check_same(name, item, member, output)
                    elif output.name:
                        item[f"{output.name}.{name}"] = member
            elif self.is_stored:
                message = f"{output.name} is no map, so * has no names to store"
                raise ValidationException(message).at(output.expr.span, "Name it with AS.")
            elif output.name not in self._named:
                item[output.name] = value
        return item

    def _check_same(self, name: str, item: Item, member: Value, output: Output) -> None:
        """A named column replaces a star's member. Between two stars, neither may be lost."""
        if name not in self._named and item[name] != member:
            raise ValidationException(
                f"Nothing was changed: two sources give different values for {name}"
            ).at(
                output.expr.span,
                f"Leave one out with {output.name}.* EXCLUDE ({quote_name(name)}).",
            )

    def explain(self, args: Args) -> list[str]:
        texts = []
        for output in self.outputs:
            text = to_sql(output.expr, args)
            if output.spreads:
                text = f"{output.name}.*" if output.name else "*"
            elif not (output.is_generated or text.endswith(quote_name(output.name))):
                text += f" AS {quote_name(output.name)}"
            texts.append(text)
        return [f"Project {', '.join(texts)}"]


class Limit(Operator):
    input: Operator
    limit: Expr | None
    offset: Expr | None

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        start = _count("OFFSET", self.offset, context) or 0
        limit = _count("LIMIT", self.limit, context)
        if limit == 0:
            return
        stop = None if limit is None else start + limit
        for batch in self.input.rows(context, stop):
            yield batch[start:stop]
            start = max(0, start - len(batch))
            if stop is not None and (stop := stop - len(batch)) <= 0:
                return

    def explain(self, args: Args) -> list[str]:
        clauses = (("Limit", self.limit), ("Offset", self.offset))
        return [" ".join(f"{word} {to_sql(expr, args)}" for word, expr in clauses if expr)]


def _count(clause: str, expr: Expr | None, args: Args) -> int | None:
    """None stands for no bound, which is written LIMIT ALL or LIMIT NULL."""
    if expr is None or (value := value_of(expr, args) or {}) == NULL:
        return None
    if not value.get("N", "").isdigit():
        raise ValidationException(f"{clause} takes a whole number, 0 or more").at(expr.span)
    return min(int(value["N"]), 2**61)
