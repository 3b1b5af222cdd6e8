"""Statement nodes. They keep what was typed; each dialect judges what it means."""

from partiql.grammar.nodes import Action, Expr, Node, Path


class Column(Node, frozen=True):
    expr: Expr
    alias: str | None = None


class From(Node, frozen=True):
    """One source of a SELECT. `join` says how it meets those before it: CROSS, INNER, LEFT, ..."""

    source: Expr
    alias: str | None = None
    position: str | None = None
    join: str = "CROSS"
    on: Expr | None = None


class Ordering(Node, frozen=True):
    expr: Expr
    descending: bool = False
    nulls_first: bool | None = None


class Select(Expr, frozen=True):
    """A query. It is an expression too, as a subquery."""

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


class Returning(Node, frozen=True):
    scope: str
    """ALL or MODIFIED."""
    age: str | None
    """OLD or NEW; None for the extension `RETURNING *`."""


class Insert(Node, frozen=True):
    """`rows` follow VALUE or VALUES, whichever `keyword` is; without one, they are the source."""

    table: Path
    rows: tuple[Expr, ...]
    keyword: str | None = "VALUE"
    names: tuple[str, ...] = ()
    upsert: bool = False
    returning: Returning | None = None


class Update(Node, frozen=True):
    table: Path
    alias: str | None
    actions: tuple[Action, ...]
    where: Expr | None = None
    returning: Returning | None = None


class Delete(Node, frozen=True):
    table: Path
    alias: str | None
    where: Expr | None = None
    returning: Returning | None = None


class Explain(Node, frozen=True):
    statement: Select | Insert | Update | Delete
    analyze: bool = False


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


class Definition(Node, frozen=True):
    """A statement about tables themselves."""


class CreateTable(Definition, frozen=True):
    table: Path
    attributes: tuple[Attribute, ...]
    keys: tuple[KeyDefinition, ...]
    if_not_exists: bool = False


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
