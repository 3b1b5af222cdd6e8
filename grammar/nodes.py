"""Expression nodes, shared by PartiQL and the classic expression strings."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from partiql.grammar.tokens import unquote


class Span(Struct, frozen=True):
    """Where a token stands. Lines and columns count from 1, the offset from 0."""

    line: int
    column: int
    length: int
    offset: int

    def __str__(self) -> str:
        return f"{self.line}:{self.column}:{self.length}"

    def __eq__(self, other: object) -> bool:
        """Positions never tell two nodes apart."""
        return isinstance(other, Span)

    def __hash__(self) -> int:
        return 0


NOWHERE = Span(1, 1, 0, 0)


class Node(Struct, frozen=True, kw_only=True):
    """A part of a statement. `span` is the token that an error about it points at."""

    span: Span = NOWHERE


class Expr(Node, frozen=True):
    """Anything that has a value."""

    def shown(self) -> Expr | str:
        """What to print for it. A node that no parser makes gives the syntax that it stands for."""
        return self


class Slot(Expr, frozen=True, kw_only=True):
    """A value that changes between runs of one tree: it is `args[slot]`."""

    slot: int = -1


class Parameter(Slot, frozen=True):
    """A `?`, or a `:name`."""

    name: str | None = None


class Literal(Slot, frozen=True):
    """A string or number as typed, with any run of signs folded into one or none."""

    text: str
    sign: str = ""

    @property
    def string(self) -> str | None:
        """The content of a string, without its quotes. None for a number."""
        return unquote(self.text) if self.text[0] == "'" else None


class Constant(Expr, frozen=True):
    """A value that is part of the tree, in DynamoDB's JSON form."""

    value: dict[str, Any]


class Missing(Expr, frozen=True):
    """The keyword MISSING."""


class IonLiteral(Expr, frozen=True):
    text: str


Step = str | int


class Path(Expr, frozen=True):
    """An attribute name, then member names and list indexes."""

    name: str
    steps: tuple[Step, ...] = ()

    @property
    def parts(self) -> tuple[Step, ...]:
        return (self.name, *self.steps)


class Subscript(Expr, frozen=True):
    """A step that a plain path cannot hold, such as `l[?]`, `l[-1]` or `f(x).k`."""

    base: Expr
    index: Expr


class Star(Expr, frozen=True):
    """`*`, or with a base `a.*` and `a[*]`."""

    base: Expr | None = None
    in_brackets: bool = False


class ListExpr(Expr, frozen=True):
    members: tuple[Expr, ...]


class BagExpr(Expr, frozen=True):
    members: tuple[Expr, ...]


class MapExpr(Expr, frozen=True, dict=True):
    names: tuple[Expr, ...]
    members: tuple[Expr, ...]

    @cached_property
    def plain_names(self) -> list[str] | None:
        """The names, if they are distinct strings as written."""
        texts = [n.value["S"] for n in self.names if isinstance(n, Constant) and "S" in n.value]
        return texts if len(set(texts)) == len(self.names) else None


class Compare(Expr, frozen=True):
    """One of `=`, `<>`, `<`, `<=`, `>` and `>=`."""

    operator: str
    left: Expr
    right: Expr


class Between(Expr, frozen=True):
    """A range test that includes both ends."""

    operand: Expr
    low: Expr
    high: Expr


class In(Expr, frozen=True):
    operand: Expr
    choices: Expr


class Same(Expr, frozen=True):
    """IS NOT DISTINCT FROM. IS TRUE and IS FALSE are this too."""

    left: Expr
    right: Expr


def base_type(written: str) -> str:
    """A type's name without the sizes that it may end in, as VARCHAR(10) does."""
    return written.partition("(")[0]


class Is(Expr, frozen=True):
    """A type test. `type` is in upper case, and may be MISSING or NULL."""

    operand: Expr
    type: str


class Like(Expr, frozen=True):
    operand: Expr
    pattern: Expr
    escape: Expr | None = None
    ignores_case: bool = False


class Matches(Expr, frozen=True):
    """PostgreSQL's `~`: whether a regular expression matches anywhere in a text."""

    operand: Expr
    pattern: Expr
    ignores_case: bool


class Not(Expr, frozen=True):
    """A run of NOTs, counted so that hundreds of them do not nest."""

    operand: Expr
    times: int = 1


class And(Expr, frozen=True):
    terms: tuple[Expr, ...]


class Or(Expr, frozen=True):
    terms: tuple[Expr, ...]


class Arithmetic(Expr, frozen=True):
    """One of `+`, `-`, `*`, `/`, `%` and `||`."""

    operator: str
    left: Expr
    right: Expr


class Sign(Expr, frozen=True):
    operator: str
    operand: Expr


class Call(Expr, frozen=True):
    """A function or aggregate. `name` is in lower case."""

    name: str
    arguments: tuple[Expr, ...]
    distinct: bool = False


class Option(Expr, frozen=True):
    """`name => value` in a call, or `name = value` in a statement. `name` is in lower case."""

    name: str
    value: Expr


class Case(Expr, frozen=True):
    subject: Expr | None
    tests: tuple[Expr, ...]
    results: tuple[Expr, ...]
    otherwise: Expr | None


class Cast(Expr, frozen=True):
    operand: Expr
    type: str
    is_try: bool = False


class IntervalLiteral(Expr, frozen=True):
    """`unit` is empty if the amount is text that names its own, as in INTERVAL '2 days'."""

    amount: Expr
    unit: str


class Action(Node, frozen=True):
    """One change of an update: SET, REMOVE, or the classic ADD and DELETE."""

    verb: str
    target: Expr
    value: Expr | None = None


def children(node: Node) -> Iterator[Node]:
    for field in astuple(node):
        if isinstance(field, Node):
            yield field
        elif isinstance(field, tuple):
            yield from (member for member in field if isinstance(member, Node))


def walk(*roots: Node | None, skip: type[Node] | tuple[()] = ()) -> Iterator[Node]:
    """Every node, each before its children. Those of a `skip` node are left out."""
    pending = [root for root in reversed(roots) if root is not None]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, skip):
            pending += reversed(list(children(node)))


def map_children(node: Any, change: Callable[..., Any], *more: Any) -> Any:
    """A copy of a node, with `change(child, *more)` in place of each child."""
    changes: dict[str, Any] = {}
    for name, field in zip(node.__struct_fields__, astuple(node), strict=True):
        if isinstance(field, Node):
            changes[name] = change(field, *more)
        elif isinstance(field, tuple) and field and isinstance(field[0], Node):
            changes[name] = tuple([change(member, *more) for member in field])
    return replace(node, **changes) if changes else node


def rewrite(node: Any, substitute: Callable[[Node], Node | None]) -> Any:
    """Copy a tree, with each outermost node that `substitute` answers for replaced."""
    found = substitute(node)
    return map_children(node, rewrite, substitute) if found is None else found


def attribute_names(*roots: Node | None) -> list[str]:
    """The top-level attributes that the trees name, once each, as written."""
    return list(dict.fromkeys(node.name for node in walk(*roots) if isinstance(node, Path)))


def conjuncts(condition: Expr | None) -> tuple[Expr, ...]:
    if condition is None:
        return ()
    return condition.terms if isinstance(condition, And) else (condition,)


def all_of(terms: tuple[Expr, ...] | list[Expr]) -> Expr | None:
    flat = tuple(part for term in terms for part in conjuncts(term))
    return And(flat) if len(flat) > 1 else flat[0] if flat else None
