"""Statement nodes. They keep what was typed; each dialect judges what it means."""

from __future__ import annotations

from partiql.grammar.nodes import Action, Expr, Node, Option, Path


class Column(Node, frozen=True):
    """An expression with its name. A star may have names to EXCLUDE and to REPLACE."""

    expr: Expr
    alias: str | None = None
    excluded: tuple[str, ...] = ()
    replaced: tuple[Column, ...] = ()


class From(Node, frozen=True):
    """One source of a SELECT. `join` says how it meets those before it: CROSS, INNER, LEFT, ..."""

    source: Expr
    alias: str | None = None
    position: str | None = None
    join: str = "CROSS"
    on: Expr | None = None
    using: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    """New names for its columns."""
    unpivot: bool = False
    after_comma: bool = False


class Ordering(Node, frozen=True):
    expr: Expr
    descending: bool = False
    nulls_first: bool | None = None


class FrameBound(Node, frozen=True):
    kind: str
    """CURRENT ROW, or PRECEDING or FOLLOWING, with an offset or with UNBOUNDED in front."""
    offset: Expr | None = None


class Frame(Node, frozen=True):
    unit: str
    start: FrameBound
    end: FrameBound


class Window(Node, frozen=True):
    """`base` is the window of the WINDOW clause that it builds on, and `name` its own there."""

    base: str | None = None
    partition: tuple[Expr, ...] = ()
    order_by: tuple[Ordering, ...] = ()
    frame: Frame | None = None
    name: str | None = None


class CallWithClauses(Expr, frozen=True):
    """The call of an aggregate or window function that has more than arguments."""

    call: Expr
    order_by: tuple[Ordering, ...] = ()
    within_group: bool = False
    ignore_nulls: bool = False
    filter: Expr | None = None
    over: Window | None = None


class Query(Expr, frozen=True):
    """Anything that gives rows. It is an expression too, as a subquery."""


class Select(Query, frozen=True):
    columns: tuple[Column, ...]
    sources: tuple[From, ...] = ()
    where: Expr | None = None
    group_by: tuple[Expr, ...] = ()
    having: Expr | None = None
    order_by: tuple[Ordering, ...] = ()
    limit: Expr | None = None
    offset: Expr | None = None
    distinct: bool = False
    value: bool = False
    distinct_on: tuple[Expr, ...] = ()
    lets: tuple[Column, ...] = ()
    group_names: tuple[str | None, ...] = ()
    """For each key of GROUP BY, the name after its AS."""
    group_by_all: bool = False
    group_as: str | None = None
    windows: tuple[Window, ...] = ()
    qualify: Expr | None = None
    sample: Expr | None = None
    sample_is_percent: bool = False


class Pivot(Query, frozen=True):
    """One map, from a query whose values are pairs of a name and a value."""

    pairs: Select


class Values(Query, frozen=True):
    rows: tuple[Expr, ...]


class SetOperation(Query, frozen=True):
    """UNION, INTERSECT or EXCEPT of two or more queries, from left to right."""

    operator: str
    keeps_duplicates: bool
    operands: tuple[Query, ...]
    order_by: tuple[Ordering, ...] = ()
    limit: Expr | None = None
    offset: Expr | None = None


class CommonTable(Node, frozen=True):
    name: str
    names: tuple[str, ...]
    query: Query


class With(Query, frozen=True):
    """Its body is a query or, for a whole statement, perhaps a write."""

    tables: tuple[CommonTable, ...]
    recursive: bool
    body: Node


class Summarize(Node, frozen=True):
    source: Expr
    where: Expr | None = None
    by: Expr | None = None
    limit: Expr | None = None


class Returning(Node, frozen=True):
    scope: str = "ALL"
    """ALL or MODIFIED."""
    age: str | None = None
    """OLD or NEW; None for the extension `RETURNING *`."""
    columns: tuple[Column, ...] = ()


class OnConflict(Node, frozen=True):
    """Without actions, it is DO NOTHING."""

    names: tuple[str, ...] = ()
    actions: tuple[Action, ...] = ()
    where: Expr | None = None


class Insert(Node, frozen=True):
    """`rows` follow VALUE or VALUES, whichever `keyword` is; without one, they are the source."""

    table: Path
    rows: tuple[Expr, ...]
    keyword: str | None = "VALUE"
    names: tuple[str, ...] = ()
    upsert: bool = False
    returning: Returning | None = None
    on_conflict: OnConflict | None = None
    alias: str | None = None


class Update(Node, frozen=True):
    table: Path
    alias: str | None = None
    actions: tuple[Action, ...] = ()
    where: Expr | None = None
    returning: Returning | None = None
    sources: tuple[From, ...] = ()
    limit: Expr | None = None


class Delete(Node, frozen=True):
    table: Path
    alias: str | None = None
    where: Expr | None = None
    returning: Returning | None = None
    sources: tuple[From, ...] = ()
    limit: Expr | None = None


class Truncate(Node, frozen=True):
    table: Path


class Copy(Node, frozen=True):
    source: Query | Path
    location: str
    options: tuple[Option, ...]


class Explain(Node, frozen=True):
    statement: Node
    analyze: bool = False
    start: int = 0
    """Where in the text its statement starts."""


class Control(Node, frozen=True):
    """BEGIN, COMMIT or ROLLBACK."""

    verb: str


class Attribute(Node, frozen=True):
    """An attribute in a table's definition, with its type where that is written."""

    name: str
    type: str | None = None


class KeyDefinition(Node, frozen=True):
    """A primary key or an index. `kind` is PRIMARY, LOCAL or GLOBAL."""

    kind: str
    name: str | None
    partition: tuple[Attribute, ...]
    sort: tuple[Attribute, ...] = ()
    projection: str = "ALL"
    included: tuple[str, ...] = ()

    @property
    def attributes(self) -> tuple[Attribute, ...]:
        """The attributes of the definition that need a type."""
        return self.partition + self.sort


class VectorDefinition(KeyDefinition, frozen=True, kw_only=True):
    """A vector index. Its `kind` is VECTOR, and it has no sort key."""

    attribute: str
    dimensions: int
    distance: str
    filters: tuple[Attribute, ...]

    @property
    def attributes(self) -> tuple[Attribute, ...]:
        return self.partition + self.filters


class Definition(Node, frozen=True):
    """A statement about tables themselves."""


class CreateTable(Definition, frozen=True):
    table: Path
    attributes: tuple[Attribute, ...]
    keys: tuple[KeyDefinition, ...]
    if_not_exists: bool = False
    is_temporary: bool = False
    like: Path | None = None


class CreateTableAs(Node, frozen=True):
    definition: CreateTable
    query: Query


class CreateIndex(Definition, frozen=True):
    table: Path
    index: KeyDefinition
    if_not_exists: bool = False


class DropTable(Definition, frozen=True):
    table: Path
    if_exists: bool = False


class DropIndex(Definition, frozen=True):
    table: Path
    name: str
    if_exists: bool = False


class ShowTables(Definition, frozen=True):
    pass


class ShowCreateTable(Definition, frozen=True):
    table: Path


class Describe(Definition, frozen=True):
    table: Path


class AlterTable(Definition, frozen=True):
    table: Path
    settings: tuple[Option, ...]


class CreateView(Definition, frozen=True):
    name: str
    names: tuple[str, ...]
    query: Query
    if_not_exists: bool
    replaces: bool


class DropView(Definition, frozen=True):
    name: str
    if_exists: bool


class Attach(Definition, frozen=True):
    location: str
    name: str
    read_only: bool


class Detach(Definition, frozen=True):
    name: str
