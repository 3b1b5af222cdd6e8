"""The expression nodes that the binder makes, and that no parser does."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Any

from partiql.engine.values.model import Item, Value
from partiql.engine.values.order import identity
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Expr, Step


class Arguments(list[Any]):
    """The slots of one run of a plan, and what has been worked out from them in that run."""

    __slots__ = ("derived",)

    def __init__(
        self,
        slots: Iterable[Value | None] = (),
        derived: dict[object, Any] | None = None,
    ) -> None:
        super().__init__(slots)
        self.derived = {} if derived is None else derived


class Choices(Sequence[Value]):
    """The distinct values on the right of `IN (SELECT ...)`. They need not fit in memory."""

    identities: Container[Hashable]

    def __contains__(self, value: Any) -> bool:
        return identity(value) in self.identities


class Unmatched(dict[str, Value]):
    """Stands in a row for the side of an outer join that has no match."""


UNMATCHED: Item = Unmatched()


class Column(Expr, frozen=True):
    """A path into one source of a query. With no steps, it is that source's whole item.

    A row is a tuple with an item for each source. The planner sets `position` once it has
    chosen the order of the joins.
    """

    source: int
    steps: tuple[Step, ...]
    written: Written
    position: int = -1

    def shown(self) -> Expr:
        return self.written.expr


class Written:
    """How something was typed, for plans and messages. It never tells two nodes apart."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Written)

    def __hash__(self) -> int:
        return 0


class Outer(nodes.Slot, frozen=True):
    """A value of an enclosing query's current row, or of a join's. Its slot changes in a run."""

    written: Written

    def shown(self) -> Expr:
        return self.written.expr


class Unqualified(Expr, frozen=True):
    """A bare name that several sources might have. It is an error if two of them do."""

    candidates: tuple[Expr, ...]
    written: Written

    def shown(self) -> Expr:
        return self.written.expr


class IsNull(Expr, frozen=True):
    """The extended dialect's IS NULL, which is true of an absent value too."""

    operand: Expr

    def shown(self) -> Expr:
        return nodes.Is(self.operand, "NULL")


class NotNull(Expr, frozen=True):
    """Its operand, or nothing in place of NULL, so that an equality with it is false for NULL."""

    operand: Expr
    is_row: bool = False
    """Whether the operand is a row of values, of which none may be NULL."""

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


class Deferred(Expr, frozen=True):
    """A node whose meaning is given by a later layer, such as a subquery."""

    def compile(self) -> Callable[[Any, Any], Value | None]:
        raise NotImplementedError
