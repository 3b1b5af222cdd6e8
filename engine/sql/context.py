"""What planning one statement collects: the tables that it relies on, and its extra slots."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from partiql.engine.dynamodb.partiql.dialect import table_and_index
from partiql.engine.dynamodb.partiql.prepare import find_index, find_table
from partiql.engine.sql.access import Access
from partiql.engine.sql.choose import Need, choose_access, plain_scan
from partiql.engine.sql.guard import Guard
from partiql.engine.sql.operators import Run, Step
from partiql.engine.sql.result import NO_ROWS, RowShape
from partiql.engine.statement_cache import Template
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.schema import Table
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


class Reading(NamedTuple):
    need: Need
    guard: Guard
    depth: int


class Context:
    def __init__(self, source: Backend, template: Template, for_write: bool, choose: bool) -> None:
        self._source = source
        self._text = template.text
        self._first_extra = template.parameter_count + len(template.literals)
        self._for_write = for_write
        self._choose = choose
        self.tables: list[Table] = []
        self.reads: list[Reading] = []
        self.depth = 0
        """How many statements enclose the one being planned."""
        self.extras: list[Extra] = []
        self.outer_aliases: frozenset[str] = frozenset()

    def need(self, written: Expr) -> Need:
        """The table, and perhaps the index, that a name stands for."""
        name, index = table_and_index(written, self._text)
        table = find_table(self._source, name, written.span)
        self.tables.append(table)
        return Need(table, find_index(table, index, written.span) if index else None)

    def access(self, need: Need) -> Access:
        """How to read a table. It is noted in `reads`, but for a join's trial of its keys."""
        may_choose = partial(self._source.may_choose, for_write=self._for_write)
        is_local = self._source.is_local
        access = choose_access(need, may_choose, is_local) if self._choose else plain_scan(need)
        if need.join_keys is None:
            self.reads.append(
                Reading(need, Guard(access, need.condition, need.selected), self.depth)
            )
        return access

    def slot(self, extra: Extra, written: Expr) -> Parameter:
        self.extras.append(extra)
        return Parameter(slot=self._first_extra + len(self.extras) - 1, span=written.span)

    @contextmanager
    def inside(self, aliases: list[str]) -> Iterator[None]:
        """Plan the subqueries of a statement that has these aliases."""
        outer = self.outer_aliases
        self.outer_aliases, self.depth = outer.union(aliases), self.depth + 1
        yield
        self.outer_aliases, self.depth = outer, self.depth - 1
