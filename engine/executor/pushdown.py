"""The part of a filter that a remote source can apply, so that it sends fewer items.

The scan still applies the whole filter. So this part may let too much through, and it does so on
purpose: for `total > 5`, an item whose `total` is text must arrive, or no warning could count it.
"""

from collections.abc import Sequence

from partiql.engine.errors import ValidationException
from partiql.engine.expressions import bound
from partiql.engine.expressions.analysis import is_fixed, may_be_time
from partiql.engine.expressions.compiler import members_in
from partiql.engine.expressions.evaluate import compile_fixed
from partiql.engine.limits import MAX_IN_OPERANDS
from partiql.engine.values.model import Args, Item, type_of
from partiql.engine.values.plain import MISSING, dump
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Path, all_of


class _NotPushable(Exception):
    pass


def pushable_part(terms: Sequence[Expr], args: Args) -> Expr | None:
    """A condition that DynamoDB can test, and that is true of every item that passes `terms`."""
    parts = []
    for term in terms:
        try:
            parts.append(_implied(term, args, True))
        except (_NotPushable, ValidationException):  # The scan raises it, if a row gets that far.
            continue
    return all_of(parts)


def example_match(condition: Expr | None) -> Item | None:
    """An item that can stand for every match: `{'kind': 'a'}` for `kind IN ('a', 'b')`.

    There is one only for `=` and IN, whose matches cannot give rise to a warning.
    """
    item: Item = {}
    for term in nodes.conjuncts(condition):
        match term:
            case nodes.Compare("=", Path(name, ()), nodes.Constant(value)) | nodes.In(
                Path(name, ()), nodes.ListExpr((nodes.Constant(value), *_))
            ) if name not in item:
                item[name] = value
            case _:
                return None
    return item


def _implied(test: Expr, args: Args, is_positive: bool) -> Expr:
    """`is_positive` is false under a NOT. A test of SQL's cannot be pushed there: if it is unknown
    the item is left out, where DynamoDB would take it for false and keep the item."""
    match test:
        case nodes.And(terms) | nodes.Or(terms):
            return type(test)(tuple([_implied(term, args, is_positive) for term in terms]))
        case nodes.Not(operand, times):
            return nodes.Not(_implied(operand, args, is_positive and not times % 2), times)
        case nodes.Is(Path()) | bound.IsNull(Path()):
            return test
        case bound.AnyOf() | bound.SqlCompare("<>"):
            raise _NotPushable
    if isinstance(test, bound.SQL_TESTS) and not is_positive:
        raise _NotPushable
    match test:
        case nodes.In(Path() as path, choices) if _is_known(choices):
            values = members_in(choices, compile_fixed(choices)(args)).values
            if len(values) > MAX_IN_OPERANDS:
                raise _NotPushable
            return nodes.In(path, nodes.ListExpr(tuple(nodes.Constant(dump(v)) for v in values)))
        case nodes.Compare(symbol, left, right) if Path in (type(left), type(right)):
            plain: Expr = nodes.Compare(symbol, _operand(left, args), _operand(right, args))
            if symbol in ("=", "<>"):
                return plain
        case nodes.Between(Path() as path, low, high):
            plain = nodes.Between(path, _operand(low, args), _operand(high, args))
        case nodes.Like(Path() as path, pattern, None, False):
            plain = nodes.Like(path, _operand(pattern, args))
        case nodes.Call(name, (Path() as path, *others)):
            plain = nodes.Call(name, (path, *(_operand(other, args) for other in others)))
            if name != "begins_with":
                return plain
        case _:
            raise _NotPushable
    return _or_mistyped(plain) if is_positive else plain


def _is_known(expr: Expr) -> bool:
    return is_fixed(expr) and not may_be_time(expr)


def _operand(expr: Expr, args: Args) -> Expr:
    if isinstance(expr, Path):
        return expr
    if not _is_known(expr) or (value := compile_fixed(expr)(args)) is MISSING:
        raise _NotPushable
    return nodes.Constant(dump(value))


def _or_mistyped(test: Expr) -> Expr:
    """Widens `total > 5` to also match an item whose `total` is there but is no number."""
    operands = sorted(nodes.children(test), key=lambda node: type(node) is not Path)
    path, value = operands[:2]
    if not (isinstance(path, Path) and isinstance(value, nodes.Constant)):
        raise _NotPushable
    has_type = nodes.Call("attribute_type", (path, nodes.Constant({"S": type_of(value.value)})))
    is_other = nodes.And((nodes.Call("attribute_exists", (path,)), nodes.Not(has_type)))
    return nodes.Or((test, is_other))
