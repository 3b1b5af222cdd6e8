"""What planning one statement collects: the tables that it relies on, and its extra slots."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from partiql.engine.sql.access import Access
from partiql.engine.sql.choose import Need, choose_access, plain_scan
from partiql.engine.sql.operators import Run, Step
from partiql.engine.sql.result import NO_ROWS, RowShape
from partiql.engine.statements.cache import Template
from partiql.engine.statements.dialect import table_and_index
from partiql.engine.statements.prepare import find_index, find_table
from partiql.engine.tables.schema import Table
from partiql.engine.tables.source import Source
from partiql.engine.values.model import Value
from partiql.grammar.nodes import Expr, Parameter


class Extra(NamedTuple):
    """An argument that the statement works out itself: before it reads, or else in a join."""

    label: str
    compute: Callable[[Run], Value] | None = None
    plan: Step | None = None


class Selection(NamedTuple):
    """A planned SELECT, and the shape of its rows."""

    step: Step
    shape: RowShape = NO_ROWS


class Context:
    def __init__(self, source: Source, template: Template, for_write: bool, choose: bool) -> None:
        self._source = source
        self._text = template.text
        self._first_extra = template.parameter_count + len(template.literals)
        self._for_write = for_write
        self._choose = choose
        self.tables: list[Table] = []
        self.needs: list[Need] = []
        self.extras: list[Extra] = []
        self.outer_aliases: frozenset[str] = frozenset()

    def need(self, written: Expr) -> Need:
        """The table, and perhaps the index, that a name stands for."""
        name, index = table_and_index(written, self._text)
        table = find_table(self._source, name, written.span)
        self.tables.append(table)
        return Need(table, find_index(table, index, written.span) if index else None)

    def access(self, need: Need) -> Access:
        self.needs.append(need)
        if not self._choose:
            return plain_scan(need)
        source = self._source
        return choose_access(need, lambda i: source.may_choose(i, self._for_write), source.is_local)

    def slot(self, extra: Extra, written: Expr) -> Parameter:
        self.extras.append(extra)
        return Parameter(slot=self._first_extra + len(self.extras) - 1, span=written.span)

    @contextmanager
    def inside(self, aliases: list[str]) -> Iterator[None]:
        """Plan the subqueries of a statement that has these aliases."""
        outer = self.outer_aliases
        self.outer_aliases = outer.union(aliases)
        yield
        self.outer_aliases = outer
