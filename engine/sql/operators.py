"""The steps of a plan. Each pulls batches of rows from its inputs, and can explain itself."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence

from msgspec import Struct

from partiql.engine.errors import ValidationException
from partiql.engine.sql.with_args import Getter, compile_column, compile_condition, compile_value
from partiql.engine.tables.backend import Backend, Cutoff, Stats
from partiql.engine.values.model import NULL, Args, Item, Value
from partiql.engine.values.order import identities, identity
from partiql.grammar.nodes import Expr, Star
from partiql.grammar.printer import to_sql
from partiql.grammar.tokens import quote_name

BATCH = 1024
Batches = Iterator[list[Item]]


class Run(Struct):
    """One execution of a plan."""

    source: Backend
    args: list[Value]
    stats: Stats
    cutoff: Cutoff | None = None
    """Set by a step for the table read that is its input."""


class Step(Struct):
    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        """`wanted` is how many rows the caller expects to take, if it knows."""
        raise NotImplementedError

    def explain(self, args: Args) -> list[str]:
        """A title, then any details."""
        raise NotImplementedError

    def inputs(self) -> list[Step]:
        fields = (getattr(self, name) for name in self.__struct_fields__)
        return [field for field in fields if isinstance(field, Step)]


class OneRow(Step):
    """What a SELECT without a table reads."""

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        yield [{}]

    def explain(self, args: Args) -> list[str]:
        return ["OneRow"]


class Filter(Step):
    input: Step
    condition: Expr
    written: Expr

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        test = compile_condition(self.condition, run.args)
        return (list(filter(test, batch)) for batch in self.input.rows(run, wanted))

    def explain(self, args: Args) -> list[str]:
        return [f"Filter {to_sql(self.written, args)}"]


class Output(Struct):
    """One entry of the select list. A star spreads a map; `name` then prefixes any clash."""

    name: str
    expr: Expr
    written: Expr


class Project(Step):
    input: Step
    outputs: list[Output]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        return map(self._compile(run.args), self.input.rows(run, wanted))

    def _compile(self, args: Args) -> Callable[[list[Item]], list[Item]]:
        if any(isinstance(output.expr, Star) for output in self.outputs):
            spread = self._compile_spreading(args)
            return lambda batch: list(map(spread, batch))
        columns = [(output.name, compile_column(output.expr, args)) for output in self.outputs]

        def project(batch: list[Item]) -> list[Item]:
            rows: list[Item] = [{} for _ in batch]
            for name, column in columns:
                for row, value in zip(rows, column(batch), strict=True):
                    if value:
                        row[name] = value
            return rows

        return project

    def _compile_spreading(self, args: Args) -> Callable[[Item], Item]:
        getters = [(o.name, _getter(o.expr, args), isinstance(o.expr, Star)) for o in self.outputs]
        named = {name for name, _, spread in getters if not spread}

        def project(row: Item) -> Item:
            result: Item = {}
            for name, get, spread in getters:
                if (value := get(row)) is None:
                    continue
                if not (spread and "M" in value):
                    result[name] = value
                    continue
                for member, content in value["M"].items():
                    clashes = name and (member in result or member in named)
                    if clashes or member not in named:
                        result[f"{name}.{member}" if clashes else member] = content
            return result

        return project

    def explain(self, args: Args) -> list[str]:
        texts = []
        for output in self.outputs:
            text = to_sql(output.written, args)
            is_obvious = text.endswith(("*", quote_name(output.name))) or output.name[1:].isdigit()
            texts.append(text if is_obvious else f"{text} AS {quote_name(output.name)}")
        return [f"Project {', '.join(dict.fromkeys(texts))}"]


def _getter(expr: Expr, args: Args) -> Getter:
    if not isinstance(expr, Star):
        return compile_value(expr, args)
    return compile_value(expr.base, args) if expr.base else lambda row: {"M": row}


class Distinct(Step):
    input: Step
    columns: list[str] | None
    """None if the rows decide them."""

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        seen: set[Hashable] = set()
        for batch in self.input.rows(run, wanted):
            if self.columns is None:
                keys: Sequence[Hashable] = [identity({"M": row}) for row in batch]
            else:
                columns = [[row.get(name) for row in batch] for name in self.columns]
                keys = identities(columns, len(batch))
            rows = dict(zip(keys, batch, strict=True))
            yield [row for found, row in rows.items() if found not in seen]
            seen.update(rows)

    def explain(self, args: Args) -> list[str]:
        return ["Distinct"]


class Limit(Step):
    input: Step
    limit: Expr | None
    offset: Expr | None

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        start, stop = self.window(run.args)
        if start == stop:
            return
        for batch in self.input.rows(run, stop):
            yield batch[start:stop]
            start = max(0, start - len(batch))
            if stop is not None and (stop := stop - len(batch)) <= 0:
                return

    def window(self, args: Args) -> tuple[int, int | None]:
        start = _count("OFFSET", self.offset, args) if self.offset else 0
        return start, start + _count("LIMIT", self.limit, args) if self.limit else None

    def explain(self, args: Args) -> list[str]:
        clauses = (("Limit", self.limit), ("Offset", self.offset))
        return [" ".join(f"{word} {to_sql(expr, args)}" for word, expr in clauses if expr)]


def _count(clause: str, expr: Expr, args: Args) -> int:
    text = (compile_value(expr, args)({}) or NULL).get("N", "")
    if not text.isdigit():
        raise ValidationException(f"{clause} takes a whole number, 0 or more").at(expr.span)
    return int(text)


def in_batches(rows: list[Item]) -> Batches:
    return (rows[start : start + BATCH] for start in range(0, len(rows), BATCH))
