"""The one evaluator: turns an expression and its arguments into a function of an item.

Logic has two values. An operand that leads nowhere is None, and so is the result of an operator
on the wrong types.
"""

import operator
from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.functions import FUNCTIONS, PREDICATES
from partiql.engine.expressions.operators import TYPE_NAMES, bounded, calculate, cast, like
from partiql.engine.expressions.paths import Getter, compile_path, step_into
from partiql.engine.values.model import FALSE, NULL, TRUE, Args, Item, Value, members_of, type_of
from partiql.engine.values.order import comparable, identity
from partiql.engine.values.plain import set_of
from partiql.engine.values.validation import make_set
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr

Test = Callable[[Item], bool]

MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_CONTAINERS = (nodes.MapExpr, nodes.ListExpr, nodes.BagExpr)
_FEW_TERMS = 8
_ZERO = {"N": "0"}


def constant(expr: Expr, args: Args) -> Value | None:
    """The value of a literal or parameter; None for any other expression."""
    # `isinstance` is slow to say no of a Struct, and an INSERT asks for each of its values.
    if type(expr) is nodes.Parameter or type(expr) is nodes.Literal:
        return args[expr.slot]
    if type(expr) is nodes.Constant:
        return expr.value
    if not isinstance(expr, _CONTAINERS):
        return None
    members = [constant(m, args) if slot is None else args[slot] for m, slot in expr.slotted]
    if not all(members):
        return None
    if type(expr) is nodes.MapExpr:
        names = expr.plain_names
        return None if names is None else {"M": dict(zip(names, members))}  # noqa: B905
    return {"L": members} if type(expr) is nodes.ListExpr else _make_bag(members)


def is_predicate(expr: Expr) -> bool:
    return expr.name in PREDICATES if isinstance(expr, nodes.Call) else type(expr) in _TESTS


def compile_condition(expr: Expr, args: Args) -> Test:
    if is_predicate(expr):
        return _TESTS[type(expr)](expr, args)
    get = compile_value(expr, args)
    return lambda item: get(item) == TRUE


def compile_value(expr: Expr, args: Args) -> Getter:
    if isinstance(expr, nodes.Path):
        return compile_path(expr)
    if (value := constant(expr, args)) is not None:
        return lambda item: value
    if is_predicate(expr):
        test = _TESTS[type(expr)](expr, args)
        return lambda item: TRUE if test(item) else FALSE
    return _VALUES[type(expr)](expr, args)


def compile_column(expr: Expr, args: Args) -> Callable[[list[Item]], list[Value | None]]:
    """`compile_value` for a batch of items, which spares a plain attribute a call for each."""
    if isinstance(expr, nodes.Path) and not expr.steps:
        name = expr.name
        return lambda items: [item.get(name) for item in items]
    get = compile_value(expr, args)
    return lambda items: list(map(get, items))


def _compare(expr: nodes.Compare, args: Args) -> Test:
    symbol, left, right = expr.operator, expr.left, expr.right
    if isinstance(right, nodes.Path) and not isinstance(left, nodes.Path):
        symbol, left, right = MIRRORED[symbol], right, left
    get = compile_value(left, args)
    if (value := constant(right, args)) is not None:
        return _against(get, symbol, value)
    other = compile_value(right, args)
    return lambda item: _holds(get(item), symbol, other(item))


def _holds(left: Value | None, symbol: str, right: Value | None) -> bool:
    if right is None:
        return symbol == "<>"
    return _against(lambda item: left, symbol, right)({})


def _against(get: Getter, symbol: str, value: Value) -> Test:
    if symbol == "=":
        return lambda item: get(item) == value
    if symbol == "<>":
        return lambda item: get(item) != value
    tag, ordered = type_of(value), _ORDERINGS[symbol]
    if (bound := comparable(value, tag)) is None:
        return lambda item: False
    return lambda item: (own := comparable(get(item), tag)) is not None and ordered(own, bound)


def _between(expr: nodes.Between, args: Args) -> Test:
    low, high = constant(expr.low, args), constant(expr.high, args)
    get = compile_value(expr.operand, args)
    if low and high:
        above, below = _against(get, ">=", low), _against(get, "<=", high)
        return lambda item: above(item) and below(item)
    get_low, get_high = compile_value(expr.low, args), compile_value(expr.high, args)
    return lambda item: (
        _holds(value := get(item), ">=", get_low(item)) and _holds(value, "<=", get_high(item))
    )


def _in(expr: nodes.In, args: Args) -> Test:
    get = compile_value(expr.operand, args)
    varying: list[Getter] = []
    if isinstance(expr.choices, nodes.ListExpr | nodes.BagExpr):
        fixed = []
        for member in expr.choices.members:
            if (value := constant(member, args)) is None:
                varying.append(compile_value(member, args))
            else:
                fixed.append(value)
    elif (choices := constant(expr.choices, args)) is not None:
        fixed = listed_values(choices, expr.choices)
    elif not nodes.attribute_names(expr.choices):
        fixed = members_of(compile_value(expr.choices, args)({})) or []
    else:
        get_all = compile_value(expr.choices, args)
        return lambda item: get(item) in (members_of(get_all(item)) or ())
    known = set(map(identity, fixed))

    def test(item: Item) -> bool:
        if (value := get(item)) is None:
            return False
        return identity(value) in known or (
            bool(varying) and any(v(item) == value for v in varying)
        )

    return test


def listed_values(choices: Value, written: Expr) -> list[Value]:
    """The members of the value on the right of IN."""
    if (members := members_of(choices)) is None:
        raise ValidationException("IN needs a list or a set on its right").at(written.span)
    return members


def _is(expr: nodes.Is, args: Args) -> Test:
    get = compile_value(expr.operand, args)
    if expr.type == "MISSING":
        return lambda item: get(item) is None
    tag = TYPE_NAMES[expr.type]
    if tag == "INT":
        return lambda item: "." not in (get(item) or NULL).get("N", ".")
    return lambda item: tag in (get(item) or ())


def _like(expr: nodes.Like, args: Args) -> Test:
    get, pattern = compile_value(expr.operand, args), compile_value(expr.pattern, args)
    escape = compile_value(expr.escape or nodes.Missing(), args)
    return lambda item: like(get(item), pattern(item), escape(item))


def _not(expr: nodes.Not, args: Args) -> Test:
    test = compile_condition(expr.operand, args)
    return (lambda item: not test(item)) if expr.times % 2 else test


def _connective(expr: nodes.And | nodes.Or, args: Args) -> Test:
    tests = [compile_condition(term, args) for term in expr.terms]
    decisive = isinstance(expr, nodes.Or)
    if decisive and len(tests) > _FEW_TERMS:
        return _any_of_many(expr.terms, tests, args)

    def test(item: Item) -> bool:
        for term in tests:
            if term(item) is decisive:
                return decisive
        return not decisive

    return test


def _any_of_many(terms: tuple[Expr, ...], tests: list[Test], args: Args) -> Test:
    """A long OR, as of many keys. An item tries only the terms whose first equalities it meets."""
    by_paths: dict[tuple[nodes.Path, ...], dict[Hashable, list[Test]]] = {}
    for term, test in zip(terms, tests, strict=True):
        equal = dict(_leading_equalities(term, args))
        by_values = by_paths.setdefault(tuple(equal), {})
        by_values.setdefault(tuple(map(identity, equal.values())), []).append(test)
    groups = [(list(map(compile_path, paths)), found) for paths, found in by_paths.items()]

    def passes(item: Item) -> bool:
        for getters, by_values in groups:
            values = tuple([identity(get(item) or NULL) for get in getters])
            for test in by_values.get(values, ()):
                if test(item):
                    return True
        return False

    return passes


def _leading_equalities(term: Expr, args: Args) -> Iterator[tuple[nodes.Path, Value]]:
    for part in nodes.conjuncts(term):
        match part:
            case nodes.Compare("=", nodes.Path() as path, other) if value := constant(other, args):
                yield path, value
            case _:
                return


def _applied(function: Callable[..., Any], operands: tuple[Expr, ...], args: Args) -> Any:
    getters = [compile_value(operand, args) for operand in operands]
    if len(getters) == 2:
        first, second = getters
        return lambda item: function(first(item), second(item))
    return lambda item: function(*[get(item) for get in getters])


def _call(expr: nodes.Call, args: Args) -> Any:
    if expr.name != "coalesce":
        return _applied(FUNCTIONS[expr.name].apply, expr.arguments, args)
    getters = [compile_value(argument, args) for argument in expr.arguments]

    def first_known(item: Item) -> Value:
        known = (value for get in getters if (value := get(item)) not in (None, NULL))
        return next(known, None) or NULL

    return first_known


def _arithmetic(expr: nodes.Arithmetic, args: Args) -> Getter:
    left, right = compile_value(expr.left, args), compile_value(expr.right, args)
    return lambda item: calculate(left(item), expr.operator, right(item))


def _sign(expr: nodes.Sign, args: Args) -> Getter:
    get = compile_value(expr.operand, args)
    return lambda item: calculate(_ZERO, expr.operator, get(item))


def _case(expr: nodes.Case, args: Args) -> Getter:
    subject = compile_value(expr.subject or nodes.Constant(TRUE), args)
    branches = [
        (compile_value(test, args), compile_value(result, args))
        for test, result in zip(expr.tests, expr.results, strict=True)
    ]
    otherwise = compile_value(expr.otherwise or nodes.Constant(NULL), args)

    def choose(item: Item) -> Value | None:
        if value := subject(item):
            for test, result in branches:
                if test(item) == value:
                    return result(item)
        return otherwise(item)

    return choose


def _map(expr: nodes.MapExpr, args: Args) -> Getter:
    names = [compile_value(name, args) for name in expr.names]
    members = [compile_value(member, args) for member in expr.members]
    return lambda item: _make_map([n(item) for n in names], [m(item) for m in members])


def _make_map(names: list[Value | None], members: list[Value | None]) -> Value:
    texts = [name.get("S") if name else None for name in names]
    if None in texts:
        raise ValidationException("The names in a map must be strings")
    if len(set(texts)) < len(texts):
        raise ValidationException("A map names one attribute twice")
    return bounded(
        {"M": {text: member for text, member in zip(texts, members, strict=True) if member}}
    )


def _make_list(members: Any) -> Value:
    return bounded({"L": [member or NULL for member in members]})


def _make_bag(members: Any) -> Value:
    ((tag, content),) = set_of([member for member in members if member]).items()
    return make_set(tag, set(content))


def _subscript(base: Value | None, index: Value | None) -> Value | None:
    if index and "N" in index and "." not in index["N"]:
        return step_into(base, int(Decimal(index["N"])))
    return step_into(base, index["S"]) if index and "S" in index else None


_TESTS: dict[type[Expr], Callable[[Any, Args], Test]] = {
    nodes.Compare: _compare,
    nodes.Between: _between,
    nodes.In: _in,
    nodes.Is: _is,
    nodes.Like: _like,
    nodes.Not: _not,
    nodes.And: _connective,
    nodes.Or: _connective,
    nodes.Call: _call,
}
_VALUES: dict[type[Expr], Callable[[Any, Args], Getter]] = {
    nodes.Call: _call,
    nodes.Arithmetic: _arithmetic,
    nodes.Sign: _sign,
    nodes.Case: _case,
    nodes.MapExpr: _map,
    nodes.Missing: lambda e, args: lambda item: None,
    nodes.Cast: lambda e, args: _applied(lambda value: cast(value, e.type), (e.operand,), args),
    nodes.ListExpr: lambda e, args: _applied(lambda *values: _make_list(values), e.members, args),
    nodes.BagExpr: lambda e, args: _applied(lambda *values: _make_bag(values), e.members, args),
    nodes.Subscript: lambda e, args: _applied(_subscript, (e.base, e.index), args),
}
