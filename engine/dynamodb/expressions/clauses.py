"""What a request's expressions, or its legacy parameters, ask for."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from partiql.engine.expressions.paths import compile_projection
from partiql.engine.expressions.updates import target_of
from partiql.engine.values.model import Args, Item
from partiql.engine.values.validation import MAX_DEPTH, Rules, text_size
from partiql.grammar.nodes import Action, Expr, Path, Slot, walk

OPERAND_RULES = Rules(max_depth=MAX_DEPTH + 1)
"""A value that is just too deep to store may still be compared with."""


class Projection:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.names = list(dict.fromkeys(path.name for path in paths))
        self.apply: Callable[[Item], Item] = compile_projection(paths)


class Update:
    def __init__(self, actions: tuple[Action, ...]) -> None:
        self.actions = actions
        self.targets = Projection([target_of(action) for action in actions])
        assignments = [action for action in actions if action.verb == "SET"]
        names = [target_of(action).parts[-1] for action in assignments]
        self._names_size = sum(text_size(name) for name in names if isinstance(name, str))
        self._slots = [node.slot for node in walk(*assignments) if isinstance(node, Slot)]

    def assigned_size(self, sizes: Sequence[int]) -> int:
        """The bytes of the names that SET assigns to, and of the values given for them."""
        return self._names_size + sum([sizes[slot] for slot in self._slots])


class Clauses(Struct, frozen=True):
    """The trees may be shared between requests; `args` and their `sizes` belong to one."""

    update: Update | None = None
    condition: Expr | None = None
    """The condition of a write, or the filter of a read."""
    key_condition: Expr | None = None
    projection: Projection | None = None
    args: Args = ()
    sizes: Sequence[int] = ()
    legacy: bool = False

    def project(self, item: Item) -> Item:
        return self.projection.apply(item) if self.projection else item


NO_CLAUSES = Clauses()
