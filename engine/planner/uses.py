"""What the binder notes down of a statement, for the checks that only its run can settle."""

from __future__ import annotations

from typing import NamedTuple

from partiql.engine.executor.scan import SourceRead
from partiql.engine.planner.scope import Scope
from partiql.grammar.nodes import Expr, Path
from partiql.grammar.printer import to_sql
from partiql.grammar.tokens import quote_string


class NameUse(NamedTuple):
    path: Path
    bound: Expr
    scope: Scope
    enclosing: list[Scope]
    """Where else SQL would look for it, if it is a bare name."""
    risk: str | None
    """What its absence would do to a write, as in `Effect`."""
    is_alias: bool = False
    """Whether the select list has this name, which SQL would let it mean."""
    expects_absence: bool = False
    meant: Path | None = None
    """The path that the user probably meant, such as `o.total` where they typed `O.total`."""


class Comparison(NamedTuple):
    test: Expr
    left: Expr
    right: Expr
    risk: str | None
    with_members: bool = False
    """Whether `left` is compared with the members of `right`."""


class Uses:
    def __init__(self) -> None:
        self.names: list[NameUse] = []
        self.comparisons: list[Comparison] = []
        self.subjects: list[tuple[str, Expr, bool]] = []
        """The name and subject of each test of fixed values, and whether it chooses rows."""
        self.targets: dict[Path, str] = {}
        """What an UPDATE assigns to or removes, with the action's verb."""
        self.written: SourceRead | None = None
        """The table of those targets."""
        self.whole_items: list[tuple[Path, SourceRead]] = []
        """Each alias that stands for a source's item, and so would hide an attribute."""
        self.harmless_defaults: set[int] = set()
        """The audited conditions whose defaults only narrow a write, or that nothing negates."""
        self.widening_defaults: set[int] = set()
        """Those whose defaults can only make it take more. Any other may work either way."""
        self.lowered: dict[int, Expr] = {}
        """By the `id` of a comparison of rows, the single comparisons that it stands for."""
        self.differences: dict[str, None] = {}
        """Why DynamoDB might answer the same text otherwise."""


def as_typed(path: Path) -> str:
    text = to_sql(path)
    return f'"{text}"' if is_quoted(path) and text == path.name else text


def string_hint(path: Path) -> str:
    return f"Strings take single quotes: {quote_string(path.name)}."


def is_quoted(path: Path) -> bool:
    return path.span.length >= len(path.name) + 2
