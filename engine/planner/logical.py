"""The logical plan: what a query means once every name is bound, but not yet how it is read."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from partiql.engine.executor.operators import VALUE, Output
from partiql.engine.expressions.bound import Column, Outer, SetCall
from partiql.engine.tables.schema import Index, Table, VectorIndex
from partiql.grammar.nodes import NOWHERE, Expr, Node, Path, Span, Step, walk
from partiql.grammar.statements import Ordering

TARGET = 0
"""The number of the table that an UPDATE or DELETE writes: it is bound first."""


class Source(Struct, eq=False, kw_only=True):
    """Something that gives each row one of its items. A `Column` refers to it by `number`."""

    number: int = -1
    alias: str = ""
    has_alias: bool = True
    """False if `alias` is just the name of its table, file or common table."""
    span: Span = NOWHERE
    join: str = "INNER"
    on: list[Expr] = []
    columns: dict[str, tuple[Step, ...]] = {}
    """The names that it is sure to have, with their places in its item."""
    is_open: bool = True
    """Whether it may have other names too, which only the data can tell."""
    root: tuple[Step, ...] = ()
    """The place in its item of what its alias stands for."""
    is_optional: bool = False
    """Whether an outer join may leave it unmatched."""

    @property
    def may_hide_attribute(self) -> bool:
        """Whether its items might have an attribute with its name, which nobody chose as one."""
        return not self.has_alias and self.is_open and not self.root


class TableSource(Source):
    table: Table
    index: Index | None
    qualifier: Path | None = None
    """The first path that used the table's own name as its alias."""
    vector_index: VectorIndex | None = None
    """One that FROM names. The items still come from the table, so `index` is then None."""


class FileSource(Source):
    location: str


class QuerySource(Source):
    """A subquery. If it refers to the sources before it, those values are its `bindings`."""

    query: Query
    bindings: list[Expr] = []
    slots: list[int] = []


class ValueSource(Source):
    """The members of a value. `form` is as for the Unnest operator."""

    value: Expr
    form: str
    position: str | None = None


class Grouping(Source):
    """The groups, which take the place of all other sources."""

    keys: list[Expr]
    calls: list[SetCall] = []


class Windowing(Source):
    """The results of window functions that share a PARTITION BY and an ORDER BY."""

    partition: tuple[Expr, ...]
    order_by: tuple[Ordering, ...]
    calls: list[SetCall] = []


class Query(Struct, eq=False, kw_only=True):
    names: list[str] = []
    is_open: bool = False
    """Whether a star lets the rows have more columns than `names`."""
    is_value: bool = False
    """Whether its rows are bare values, as those of SELECT VALUE are."""
    outer: dict[int, Outer] = {}
    """By slot, the values from outside that it reads."""


class Block(Query):
    """One SELECT, with its clauses in the order in which they apply."""

    sources: list[Source] = []
    where: list[Expr] = []
    grouping: Grouping | None = None
    having: Expr | None = None
    windows: list[Windowing] = []
    qualify: Expr | None = None
    order_by: list[Ordering] = []
    distinct_on: list[Expr] = []
    outputs: list[Output] = []
    distinct: bool = False
    limit: Expr | None = None
    offset: Expr | None = None
    is_stored: bool = False
    is_plain: bool = False
    """Whether it has only clauses that DynamoDB runs, and so must read an index as that does."""

    @property
    def is_top(self) -> bool:
        """Whether a LIMIT takes the sorted rows one for one. SELECT VALUE drops an absent value."""
        if not self.limit or self.distinct or self.distinct_on:
            return False
        value, keyed = self.outputs[0].expr, self.sources[0] if len(self.sources) == 1 else None
        return not self.is_value or (
            isinstance(keyed, TableSource)
            and isinstance(value, Column)
            and value.source == keyed.number
            and value.steps in keyed.columns.values()
        )

    def expressions(self) -> list[Any]:
        """All but the conditions that choose its sources' rows."""
        found: list[Any] = [self.having, self.qualify, *self.order_by, *self.distinct_on]
        found += [output.expr for output in self.outputs]
        found += [*self.grouping.keys, *self.grouping.calls] if self.grouping else []
        found += [call for window in self.windows for call in window.calls]
        for source in self.sources:
            found += [source.value] if isinstance(source, ValueSource) else []
            found += source.bindings if isinstance(source, QuerySource) else []
        return found


class Listed(Query):
    """VALUES: a map for each row."""

    rows: list[Expr]
    has_own_names: bool = False


class Combined(Query):
    """UNION, INTERSECT or EXCEPT."""

    operator: str
    keeps_duplicates: bool
    operands: list[Query]


class Common(Query):
    """A table of a WITH clause."""

    name: str
    query: Query
    uses: int = 0


class LastRound(Query):
    """The rows that a recursion found last."""

    name: str
    slot: int


class Recursive(Query):
    start: Query
    step: Query
    last_round: LastRound
    keeps_duplicates: bool
    span: Span


def shape_of(query: Query) -> dict[str, Any]:
    """For making a query whose rows look like this one's."""
    return {"names": list(query.names), "is_open": query.is_open, "is_value": query.is_value}


def query_source(query: Query, **fields: Any) -> QuerySource:
    if query.is_value:
        return QuerySource(query, root=(VALUE,), **fields)
    columns: dict[str, tuple[Step, ...]] = {name: (name,) for name in query.names}
    return QuerySource(query, columns=columns, is_open=query.is_open, **fields)


def sources_in(*roots: Node | None) -> frozenset[int]:
    return frozenset(node.source for node in walk(*roots) if isinstance(node, Column))


def attributes_in(source: Source, *roots: Node | None) -> frozenset[str] | None:
    """The attributes of a source that the expressions use; None for its whole item."""
    own = [n.steps for n in walk(*roots) if isinstance(n, Column) and n.source == source.number]
    return frozenset(str(steps[0]) for steps in own) if all(own) else None
