"""What can be told of an expression without a row: its constant value, its volatility, its type."""

from collections.abc import Iterator

from partiql.engine.expressions import bound
from partiql.engine.expressions.aggregates import AGGREGATES
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.expressions.operators import TYPE_NAMES, make_set
from partiql.engine.expressions.windows import WINDOW_FUNCTIONS
from partiql.engine.values.model import Args, Value
from partiql.engine.values.plain import dump, load
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, children, walk
from partiql.grammar.statements import Ordering

TESTS = (
    *(nodes.Compare, nodes.Between, nodes.In, nodes.Is, nodes.Like, nodes.Matches, nodes.Same),
    *(nodes.Not, nodes.And, nodes.Or, bound.IsNull, bound.AnyOf, bound.Audited, bound.When),
)
_CONTAINERS = (nodes.MapExpr, nodes.ListExpr, nodes.BagExpr)
_WRITTEN = (nodes.Parameter, nodes.Literal, nodes.Constant, *_CONTAINERS)
_SAFE = (
    *(*_WRITTEN, nodes.Missing, bound.Outer, bound.ColumnRef, bound.Decode, bound.IsNull),
    *(nodes.Compare, nodes.In, nodes.Is, nodes.Not, nodes.And, nodes.Or, nodes.Subscript, Ordering),
)
_OF_A_ROW = (nodes.Path, bound.ColumnRef, bound.SetCall)
_TIME_TYPES = ("date", "timestamp", "timestamptz", "time", "interval")


def constant(expr: Expr, args: Args) -> Value | None:
    """The wire value of a literal or parameter; None for any other expression."""
    # `isinstance` is slow to say no of a Struct, and an INSERT asks for each of its values.
    if type(expr) is nodes.Parameter or type(expr) is nodes.Literal:
        return args[expr.slot]
    if type(expr) is nodes.Constant:
        return expr.value
    if not isinstance(expr, _CONTAINERS):
        return None
    members = [
        args[m.slot] if type(m) is nodes.Literal else constant(m, args) for m in expr.members
    ]
    if not all(members):
        return None
    if type(expr) is nodes.MapExpr:
        names = expr.plain_names
        return None if names is None else {"M": dict(zip(names, members))}  # noqa: B905
    return {"L": members} if type(expr) is nodes.ListExpr else dump(make_set(map(load, members)))


def is_written_value(expr: Expr) -> bool:
    """True for a literal, a parameter, or a list, map or set of those, such as `[1, ?]`."""
    return all(
        type(node) in _WRITTEN and (type(node) is not nodes.MapExpr or node.plain_names is not None)
        for node in walk(expr)
    )


def is_predicate(expr: Expr) -> bool:
    if isinstance(expr, nodes.Call):
        return expr.name in FUNCTIONS and FUNCTIONS[expr.name].is_predicate
    return isinstance(expr, TESTS)


def is_fixed(expr: Expr) -> bool:
    """Whether its value is the same for every row, so that the arguments alone decide it."""
    return not any(type(node) in _OF_A_ROW or _is_volatile(node) for node in walk(expr))


def is_volatile(*roots: Node | None) -> bool:
    """Whether an expression has a call that gives another value each time, such as `uuid()`."""
    return any(map(_is_volatile, walk(*roots)))


def _is_volatile(node: Node) -> bool:
    if type(node) is nodes.Call:
        return node.name in FUNCTIONS and FUNCTIONS[node.name].is_volatile
    return isinstance(node, bound.Applied) and node.is_volatile


def may_fail(*roots: Node | None) -> bool:
    """Whether an expression can slip or raise. Then rows must carry their item's key for
    the message."""
    return any(not isinstance(node, _SAFE) or _is_ordering(node) for node in walk(*roots))


def _is_ordering(node: Node) -> bool:
    """Beside a time, even an equality can meet text that it cannot read."""
    is_test = isinstance(node, nodes.Compare | nodes.In)
    is_equality = getattr(node, "operator", "=") in ("=", "<>")
    return is_test and (not is_equality or any(map(may_be_time, children(node))))  # type: ignore[arg-type]


def declared_type(expr: Expr) -> str | None:
    """The result in the signature of its outermost function, such as `text`, if it has one."""
    if is_predicate(expr):
        return "boolean"
    if isinstance(expr, nodes.Cast):
        tag = TYPE_NAMES[nodes.base_type(expr.type)]
        names = {"S": "text", "N": "number", "BOOL": "boolean", "B": "binary", "L": "list"}
        return names.get(tag, "map" if tag == "M" else tag.lower())
    if isinstance(expr, nodes.Call):
        return FUNCTIONS[expr.name].result_type or None
    if isinstance(expr, bound.SetCall):
        declared = AGGREGATES.get(expr.name) or WINDOW_FUNCTIONS.get(expr.name)
        return declared.result_type or None if declared else "int"
    return None


def has_one_type(expr: Expr) -> bool:
    """Whether the values surely have one type, as a key or a sum has. Sorting then needs no
    check."""
    while isinstance(expr, bound.ColumnRef) and len(expr.field.definitions) == 1:
        expr = expr.field.definitions[0]
    if isinstance(expr, bound.ColumnRef):
        return bool(expr.field.key_type)
    match expr:
        # An aggregate such as `sum` checks the type of its first argument.
        case bound.SetCall(arguments=(bound.Expect(), *_)) | nodes.Arithmetic() | nodes.Constant():
            return True
    return bool(declared_type(expr))


def may_be_time(expr: Expr) -> bool:
    """Whether its value can be, or can hold, a time or an interval. No stored value is one."""
    pending: list[Node] = [expr]
    seen: set[bound.Field] = set()
    while pending:
        node = pending.pop()
        declared = declared_type(node) if isinstance(node, Expr) else None
        if declared in _TIME_TYPES or _gives_times(node):
            return True
        if isinstance(node, bound.ColumnRef) and node.field not in seen:
            seen.add(node.field)
            pending += node.field.definitions
        elif declared in (None, "list", "map"):
            pending += _inputs(node)
    return False


def _gives_times(node: Node) -> bool:
    """`generate_series('2026-01-01', '2026-02-01', '1 day')` makes times out of text."""
    is_series = isinstance(node, nodes.Call) and node.name in ("range", "generate_series")
    return is_series and len(node.arguments) == 3  # type: ignore[attr-defined]


def _inputs(node: Node) -> Iterator[Node]:
    if isinstance(node, bound.Outer):
        yield node.written.value
    elif isinstance(node, bound.Applied):
        yield from node.results()
    else:
        yield from children(node)


def as_key(expr: Expr) -> Expr:
    """For grouping and sorting: among times, text counts as the time that it spells."""
    return bound.Instant(expr, span=expr.span) if may_be_time(expr) else expr
