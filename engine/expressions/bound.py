"""The fields of a row, and the expression nodes that the binder makes and no parser does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Expr, Node, Step, walk

VALUE = "_1"
"""The name of a column that holds a bare value, as that of SELECT VALUE does."""


class Field:
    """One place in the rows of a plan. A row is a tuple, with a value for each field in use."""

    def __init__(
        self,
        *definitions: Expr,
        path: tuple[Step, ...] | None = None,
        origin: Field | None = None,
    ) -> None:
        self.definitions = list(definitions)
        """The expressions that compute its values: one for each side of a UNION, and none
        in a scan."""
        self.path = path
        """For a field that is read from an item, the attribute's path. `()` is the whole item."""
        self.origin = origin
        """The field that tells which item a value came from, so that a message can name it."""
        self.read: Any = None
        """For a field of a table or a file, the `SourceRead` that it belongs to."""
        self.describe: Callable[[Any, Any], str] | None = None
        """For an origin: given the run and a value of it, words such as `id = 7`."""
        self.is_member = False
        """True for `t` in `FROM orders o, o.tags t`, whose values are members of its
        definition's."""
        self.key_type: str | None = None
        """For an attribute of a table's key, the tag that every item has there."""

    def __repr__(self) -> str:
        return f"<Field {self.path or ''} {id(self) % 9973}>"


class ItemRef(Struct):
    """Which item a value came from: a field that tells so, and its value in the row."""

    field: Field
    token: Any

    def describe(self, run: Any) -> str:
        assert self.field.describe
        return self.field.describe(run, self.token)


class Opaque:
    """Wraps a member of a node or an operator so that comparisons and tree walks skip it.

    So `o.total` and `total` are equal once bound, although each keeps how it was typed.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Opaque)

    def __hash__(self) -> int:
        return 0


class ColumnRef(Expr, frozen=True):
    """The value of a field in the row at hand. `written` is how it was typed."""

    field: Field
    written: Opaque

    def shown(self) -> Expr:
        return self.written.value  # type: ignore[no-any-return]


def column(field: Field, written: Expr | None = None) -> ColumnRef:
    written = written or nodes.Star()
    return ColumnRef(field, Opaque(written), span=written.span)


def computed(expr: Expr) -> Field:
    """A field for the values of an expression."""
    return Field(expr, origin=origin_of(expr))


def fields_in(*roots: Node | None) -> list[Field]:
    return list(dict.fromkeys(node.field for node in walk(*roots) if type(node) is ColumnRef))


def origin_of(expr: Expr) -> Field | None:
    return next((field.origin for field in fields_in(expr) if field.origin), None)


def ancestors(fields: Iterable[Field]) -> Iterator[Field]:
    """These fields and all that they are computed from, each once."""
    pending, seen = list(fields), set()
    while pending:
        if (field := pending.pop()) not in seen:
            seen.add(field)
            yield field
            pending += fields_in(*field.definitions)


class Outer(nodes.Slot, frozen=True):
    """In a subquery, a value of the enclosing query's current row, such as `o.id`.

    Its slot is set again for each such row. It holds a plain value, unlike the slot of a literal or
    a parameter, which holds a wire value.
    """

    written: Opaque
    """The enclosing query's expression."""

    def shown(self) -> Expr:
        return self.written.value  # type: ignore[no-any-return]


class Unqualified(Expr, frozen=True):
    """A bare name that several sources might have. It is an error if two of them do."""

    candidates: tuple[Expr, ...]
    written: Opaque

    def shown(self) -> Expr:
        return self.written.value  # type: ignore[no-any-return]


class Decode(Expr, frozen=True):
    """A whole item as a map. It stays in its stored form until a statement looks into it."""

    stored: Expr

    def shown(self) -> Expr:
        return self.stored


class Phrase(Expr, frozen=True):
    """Words for a message that has no expression to show, such as `ORDER BY total`."""

    text: str

    def shown(self) -> str:
        return self.text


class RowOf(Expr, frozen=True):
    """A tuple of values, as a row of VALUES is. Unlike a list, it can hold MISSING."""

    members: tuple[Expr, ...]


class Instant(Expr, frozen=True):
    """Its operand, with text read as a time, for a place where it stands beside times."""

    operand: Expr
    purpose: str = "key"
    """`key` for grouping and sorting. `join` also reads text such as `24 hours` as an interval, and
    refuses a number that can only be milliseconds.
    `written` is for a literal or a parameter, which may be spelt as `2026/3/1` too."""

    def shown(self) -> Expr:
        return self.operand


# The parser's tests have DynamoDB's two values. These have SQL's three.


class SqlCompare(nodes.Compare, frozen=True): ...


class SqlBetween(nodes.Between, frozen=True): ...


class SqlLike(nodes.Like, frozen=True): ...


class SqlIn(nodes.In, frozen=True):
    is_row: bool = False
    """Whether the operand is a row such as `(a, b)`, which any NULL in it makes unknown."""


class SqlMatches(nodes.Matches, frozen=True): ...


class AnyOf(Expr, frozen=True):
    """`operand > ANY (choices)` and its like."""

    operator: str
    operand: Expr
    choices: Expr

    def shown(self) -> Expr:
        return nodes.Compare(self.operator, self.operand, nodes.Call("any", (self.choices,)))


class When(Expr, frozen=True):
    """A test of `CASE subject WHEN value`.

    The subject is left out, since a copy in each test would multiply the size of nested cases.
    """

    value: Expr
    is_sql: bool

    def shown(self) -> Expr:
        return self.value

    def test(self, subject: Expr) -> Expr:
        return (SqlCompare if self.is_sql else nodes.Compare)(
            "=", subject, self.value, span=self.span
        )


SQL_TESTS = (SqlCompare, SqlBetween, SqlLike, SqlMatches, SqlIn, AnyOf)


class IsNull(Expr, frozen=True):
    """The extended dialect's IS NULL, which is true of an absent value too."""

    operand: Expr

    def shown(self) -> Expr:
        return nodes.Is(self.operand, "NULL")


class Negation(Struct):
    """A test such as `state <> 'done'`, as typed, by which an item without `state` can match."""

    written: Expr
    path: Expr
    is_inverted: bool
    """True for the `a = 1` in `NOT (a = 1 OR b = 2)`. False for `a <> 1`, which negates itself."""


class Audited(Expr, frozen=True):
    """A condition that counts each row for which it is true only by default.

    Each of `tests` has its attribute in `subjects` and its `Negation` in `negations`.
    """

    condition: Expr
    tests: tuple[Expr, ...]
    subjects: tuple[Expr, ...]
    negations: Opaque
    has_passed: bool = False
    """Whether a filter has already found the condition true."""
    outcome: bool = True
    """False to count the rows for which it is false by default, since it may be negated later."""

    def shown(self) -> Expr:
        return self.condition


class Expect(Expr, frozen=True):
    """An aggregate's argument, which must have a type of its signature, such as `number`."""

    operand: Expr
    kind: str
    function: str

    def shown(self) -> Expr:
        return self.operand


class SetCall(Expr, frozen=True):
    """A call of an aggregate or, with `over`, a window function. `COUNT(*)` has no argument."""

    name: str
    arguments: tuple[Expr, ...]
    distinct: bool = False
    filter: Expr | None = None
    order_by: tuple[ast.Ordering, ...] = ()
    over: ast.Window | None = None
    ignore_nulls: bool = False

    def shown(self) -> Expr:
        arguments = self.arguments or (nodes.Star(),) * (self.name == "count")
        call = nodes.Call(self.name, arguments, self.distinct)
        return ast.CallWithClauses(
            call, self.order_by, False, self.ignore_nulls, self.filter, self.over
        )


class Each(Expr, frozen=True):
    """A path with `[*]` or `.*` among its steps. Its value is the list of all that it leads to."""

    base: Expr
    steps: tuple[Expr, ...]
    """Each is an index, or else a `Star` without a base."""

    def shown(self) -> Expr:
        path = self.base
        for step in self.steps:
            is_star = isinstance(step, nodes.Star)
            path = nodes.Star(path, step.in_brackets) if is_star else nodes.Subscript(path, step)  # type: ignore[attr-defined]
        return path


class Applied(Expr, frozen=True):
    """A node that the executor defines and the compiler only calls, such as a subquery."""

    operands: tuple[Expr, ...]

    def function(self) -> Callable[..., Any]:
        """A function of the run and of the operands' values."""
        raise NotImplementedError

    def results(self) -> Sequence[Expr]:
        """The expressions whose values become this node's value, such as a subquery's columns."""
        return self.operands

    @property
    def is_volatile(self) -> bool:
        return False


class Slip(Struct):
    """An operator or function has met an operand of a type that it cannot take."""

    node: Expr
    operand: Expr
    value: Any
    needed: str
    item: ItemRef | None
    row: Any = None


class Default(Struct):
    """A condition was true only by default. `causes` has each negation with the value it met."""

    node: Audited
    causes: list[tuple[Negation, Any]]
    item: ItemRef | None
    row: Any = None


class SlotValues(list[Any]):
    """The values that compiled code reads by number: parameters, literals and outer values.

    `derived` holds what is worked out only once in a run, such as the set for `x IN ?`.
    """

    __slots__ = ("derived",)

    def __init__(self, slots: Iterable[Any] = (), derived: dict[object, Any] | None = None) -> None:
        super().__init__(slots)
        self.derived = {} if derived is None else derived

    def report(self, finding: Slip | Default) -> None:
        """Hear of a slip or a default. DynamoDB's dialect passes over them."""
