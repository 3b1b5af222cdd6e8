"""What a request's expressions, or its legacy parameters, ask for."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from partiql.engine.dynamodb.path_rules import check_no_path_into_keys
from partiql.engine.dynamodb.responses import wants_old_on_failure
from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.expressions.paths import compile_projection
from partiql.engine.expressions.updates import Update, target_of
from partiql.engine.limits import MAX_ITEM_BYTES
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Write, WriteKind, key_write, put_write
from partiql.engine.values.model import Args, Item, Json
from partiql.engine.values.validation import UPDATE_TOO_LARGE, text_size
from partiql.grammar.nodes import Action, Arithmetic, Call, Expr, Node, Path, Slot, walk


class Projection:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.names = list(dict.fromkeys(path.name for path in paths))
        self.apply: Callable[[Item], Item] = compile_projection(paths)


class UpdateClause(Update):
    """An update, with what UpdateItem needs to size it and to return its targets."""

    def __init__(self, actions: tuple[Action, ...]) -> None:
        super().__init__(actions)
        self.targets = Projection([target_of(action) for action in actions])
        stored = [action for action in actions if action.verb in ("SET", "ADD")]
        self._slots = [node.slot for node in walk(*stored) if isinstance(node, Slot)]
        self._overhead = 3 + sum(map(_weight, walk(*actions)))

    def check_size(self, sizes: Sequence[int]) -> None:
        """AWS holds the expression with its values to the size limit, as well as the result."""
        if self._overhead + sum(map(sizes.__getitem__, self._slots)) > MAX_ITEM_BYTES:
            raise ValidationException(UPDATE_TOO_LARGE)


def _weight(node: Node) -> int:
    """The bytes that a part of an update expression counts for, inferred from AWS-checked tests."""
    match node:
        case Action(verb):
            return 19 if verb in ("SET", "ADD") else 1
        case Path(_, steps):
            return 4 * len(steps) + sum(text_size(p) for p in node.parts if isinstance(p, str))
        case Arithmetic():
            return 49
        case Call():
            return 54
    return 0


class Clauses(Struct, frozen=True):
    """The trees may be shared between requests; `args` and their `sizes` belong to one."""

    update: UpdateClause | None = None
    condition: Predicate | None = None
    """The condition of a write, or the filter of a read."""
    key_condition: Expr | None = None
    projection: Projection | None = None
    args: Args = ()
    sizes: Sequence[int] = ()
    legacy: bool = False
    containers: frozenset[str] = frozenset()
    """The attributes that a path steps into, as `a.b` and `a[0]` do into `a`."""

    def check_paths(self, table: Table) -> None:
        if self.containers:
            check_no_path_into_keys(table, self.containers)

    def project(self, item: Item) -> Item:
        return self.projection.apply(item) if self.projection else item


NO_CLAUSES = Clauses()


def make_write(
    kind: WriteKind, item: Item, size: int, clauses: Clauses, request: Json, table: Table
) -> Write:
    """`item` is the whole item of a put, and otherwise a key."""
    if kind == "put":
        write = put_write(table, item, size)
        write.predicate, write.args = clauses.condition, clauses.args
    else:
        update = clauses.update
        write = key_write(kind, table, item, "any", clauses.condition, clauses.args, update)
        if update and not clauses.legacy:
            update.check_size(clauses.sizes)
    clauses.check_paths(table)
    write.return_old_on_failure = wants_old_on_failure(request)
    return write
