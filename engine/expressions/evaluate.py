"""The one evaluator: turns an expression into a function of a row and the run's arguments.

A `Path` reads a row that is an item, and a `Column` one that is a tuple of items. Logic has two
values. An operand that leads nowhere is None, and so is the result of an operator on the wrong
types. User text never becomes Python source.
"""

import operator
import time
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeVar

from partiql.engine.errors import ValidationException
from partiql.engine.expressions import bound
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.expressions.operators import TYPE_NAMES, bounded, calculate, cast, like
from partiql.engine.expressions.paths import follow, step_into
from partiql.engine.values.model import FALSE, NULL, TRUE, Args, Item, Value, members_of, type_of
from partiql.engine.values.order import comparable, identity
from partiql.engine.values.plain import set_of
from partiql.engine.values.validation import make_set
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, walk

T = TypeVar("T")
Getter = Callable[[Any, Args], Value | None]
Test = Callable[[Any, Args], bool]
ColumnGetter = Callable[[Sequence[Any], Args], list[Value | None]]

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


class Predicate:
    """A condition on items, compiled on first use. Without a condition, every item passes."""

    def __init__(self, condition: Expr | None) -> None:
        self.condition = condition

    @cached_property
    def test(self) -> Test:
        return compile_condition(self.condition or nodes.Constant(TRUE))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(nodes.attribute_names(self.condition))

    def flags(self, items: Sequence[Item], args: Args) -> list[bool]:
        """Whether each item passes."""
        test, run = self.test, args if isinstance(args, bound.Arguments) else bound.Arguments(args)
        return [test(item, run) for item in items]

    def passing(self, items: list[Item], args: Args) -> list[Item]:
        if self.condition is None:
            return items
        test, run = self.test, args if isinstance(args, bound.Arguments) else bound.Arguments(args)
        return [item for item in items if test(item, run)]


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
    if isinstance(expr, nodes.Call):
        return expr.name in FUNCTIONS and FUNCTIONS[expr.name].is_predicate
    return type(expr) in _TESTS


def is_fixed(expr: Expr) -> bool:
    """Whether its value is the same for every row, so that the arguments alone decide it."""
    return not any(
        isinstance(n, nodes.Path | bound.Column | bound.SetCall) or is_volatile(n)
        for n in walk(expr)
    )


def is_volatile(node: Node) -> bool:
    """Whether it is a call that gives another value each time, such as `uuid()`."""
    return (
        isinstance(node, nodes.Call) and node.name in FUNCTIONS and FUNCTIONS[node.name].is_volatile
    )


def value_of(expr: Expr, args: Args) -> Value | None:
    """The value of a fixed expression that is needed only once."""
    if type(expr) is bound.Outer:
        return args[expr.slot]
    return constant(expr, args) or compile_value(expr)({}, args)


def compile_condition(expr: Expr) -> Test:
    if is_predicate(expr):
        return _TESTS[type(expr)](expr)
    get = compile_value(expr)
    return lambda row, args: get(row, args) == TRUE


def compile_value(expr: Expr) -> Getter:
    if is_predicate(expr):
        test = _TESTS[type(expr)](expr)
        return lambda row, args: TRUE if test(row, args) else FALSE
    return expr.compile() if isinstance(expr, bound.Deferred) else _VALUES[type(expr)](expr)


def compile_column(expr: Expr) -> ColumnGetter:
    """`compile_value` for a batch of rows, which spares a plain attribute a call for each."""
    if isinstance(expr, bound.Column) and len(expr.steps) == 1:
        position, name = expr.position, expr.steps[0]
        return lambda rows, args: [row[position].get(name) for row in rows]
    get = compile_value(expr)
    return lambda rows, args: [get(row, args) for row in rows]


def once_per_run(derive: Callable[[Args], T], *exprs: Expr) -> Callable[[Args], T]:
    """Remember what `derive` makes of fixed expressions, until one of their outer values changes.

    It is kept with the run's `Arguments`, so a plan holds nothing of any run. With a plain
    sequence of arguments, as for the one test of a write, nothing is remembered.
    """
    outer = sorted({node.slot for node in walk(*exprs) if isinstance(node, bound.Outer)})

    def remembered(args: Any) -> T:
        try:
            return args.derived[derive]  # type: ignore[no-any-return]
        except KeyError:
            pass
        except AttributeError:
            return derive(args)
        result = args.derived[derive] = derive(args)
        return result

    def remembered_for_outer(args: Any) -> T:
        current = [args[slot] for slot in outer]
        known: tuple[list[Value], T] | None = args.derived.get(derive)
        if known is None or known[0] != current:
            known = args.derived[derive] = current, derive(args)
        return known[1]

    return remembered_for_outer if outer else remembered


def holds(left: Value | None, symbol: str, right: Value | None) -> bool:
    if symbol in ("=", "<>"):
        return (left is not None and left == right) is (symbol == "=")
    tag, limit = _ordered(right)
    own = comparable(left, tag)
    return own is not None and _ORDERINGS[symbol](own, limit)


def listed_values(choices: Value, written: Expr) -> list[Value]:
    """The members of the value on the right of IN."""
    if (members := members_of(choices)) is None:
        raise ValidationException("IN needs a list or a set on its right").at(written.span)
    return members


def choices_of(expr: Expr) -> Callable[[Any, Args], Sequence[Value | None]]:
    """The values on the right of IN. A parameter that is no list or set is refused."""
    if isinstance(expr, nodes.ListExpr | nodes.BagExpr):
        getters = list(map(compile_value, expr.members))
        return lambda row, args: [get(row, args) for get in getters]
    get = compile_value(expr)
    if isinstance(expr, nodes.Parameter | nodes.Literal | nodes.Constant):
        return lambda row, args: listed_values(get(row, args) or NULL, expr)
    return lambda row, args: members_of(get(row, args)) or ()


def _path(path: nodes.Path) -> Getter:
    name, steps = path.name, path.steps
    if not steps:
        return lambda item, args: item.get(name)
    return lambda item, args: follow(item.get(name), steps)


def _column(column: bound.Column) -> Getter:
    position = column.position
    if not column.steps:
        return lambda row, args: None if type(i := row[position]) is bound.Unmatched else {"M": i}
    name, steps = column.steps[0], column.steps[1:]
    if not steps:
        return lambda row, args: row[position].get(name)
    return lambda row, args: follow(row[position].get(name), steps)


def _slot(expr: nodes.Slot) -> Getter:
    slot = expr.slot
    return lambda row, args: args[slot]


def _unqualified(expr: bound.Unqualified) -> Getter:
    getters = list(map(compile_value, expr.candidates))

    def only_one(row: Any, args: Args) -> Value | None:
        found = [value for get in getters if (value := get(row, args))]
        if len(found) > 1:
            name = nodes.attribute_names(expr.written.expr)[0]
            raise ValidationException(f"{name} is ambiguous: put its table's alias before it").at(
                expr.span
            )
        return found[0] if found else None

    return only_one


def _not_null(expr: bound.NotNull) -> Getter:
    get = compile_value(expr.operand)
    if expr.is_row:
        return lambda row, args: v if (v := get(row, args)) and NULL not in v["L"] else None
    return lambda row, args: v if (v := get(row, args)) and "NULL" not in v else None


def _ordered(value: Value | None) -> tuple[str, Any]:
    """The type and Python form of a value that has an order; else a type that nothing has."""
    tag = type_of(value) if value else ""
    limit = comparable(value, tag)
    return ("" if limit is None else tag), limit


def _compare(expr: nodes.Compare) -> Test:
    symbol, left, right = expr.operator, expr.left, expr.right
    if is_fixed(left) and not is_fixed(right):
        symbol, left, right = MIRRORED[symbol], right, left
    get, other = compile_value(left), compile_value(right)
    if not is_fixed(right):
        return lambda row, args: holds(get(row, args), symbol, other(row, args))
    if symbol in _ORDERINGS:
        return _in_order(
            get, _ORDERINGS[symbol], once_per_run(lambda a: _ordered(other({}, a)), right)
        )
    is_equal = symbol == "="
    if type(right) is nodes.Parameter or type(right) is nodes.Literal:
        slot = right.slot
        return lambda row, args: (get(row, args) == args[slot]) is is_equal
    # No value equals the empty dict, so it stands for an absent one.
    fixed = once_per_run(lambda args: other({}, args) or {}, right)
    return lambda row, args: (get(row, args) == fixed(args)) is is_equal


def _in_order(
    get: Getter, ordered: Callable[[Any, Any], bool], limit_of: Callable[[Args], tuple[str, Any]]
) -> Test:
    def test(row: Any, args: Args) -> bool:
        tag, limit = limit_of(args)
        own = comparable(get(row, args), tag)
        return own is not None and ordered(own, limit)

    return test


def _between(expr: nodes.Between) -> Test:
    get, low, high = map(compile_value, (expr.operand, expr.low, expr.high))
    if not (is_fixed(expr.low) and is_fixed(expr.high)):
        return lambda row, args: (
            holds(value := get(row, args), ">=", low(row, args))
            and holds(value, "<=", high(row, args))
        )
    limits = once_per_run(
        lambda args: (*_ordered(low({}, args)), *_ordered(high({}, args))), expr.low, expr.high
    )

    def test(row: Any, args: Args) -> bool:
        tag, least, other_tag, most = limits(args)
        own = comparable(get(row, args), tag)
        return own is not None and tag == other_tag and bool(least <= own <= most)

    return test


def _in(expr: nodes.In) -> Test:
    get = compile_value(expr.operand)
    fixed: Expr = expr.choices
    varying: Expr | None = None
    if isinstance(fixed, nodes.ListExpr | nodes.BagExpr):
        others = tuple(member for member in fixed.members if not is_fixed(member))
        if others:
            fixed, varying = (
                nodes.ListExpr(tuple(filter(is_fixed, fixed.members))),
                nodes.ListExpr(others),
            )
    elif not is_fixed(fixed):
        fixed, varying = nodes.ListExpr(()), fixed
    listed, rest = choices_of(fixed), choices_of(varying) if varying else None
    known = once_per_run(lambda args: _identities(listed({}, args)), fixed)

    def test(row: Any, args: Args) -> bool:
        members = known(args)
        if (value := get(row, args)) is None:
            return False
        return identity(value) in members or (rest is not None and value in rest(row, args))

    return test


def _identities(values: Sequence[Value | None]) -> Container[Hashable]:
    if isinstance(values, bound.Choices):
        return values.identities
    return set(map(identity, filter(None, values)))


def _is(expr: nodes.Is) -> Test:
    get = compile_value(expr.operand)
    if expr.type == "MISSING":
        return lambda row, args: get(row, args) is None
    tag = TYPE_NAMES[expr.type]
    if tag == "INT":
        return lambda row, args: "." not in (get(row, args) or NULL).get("N", ".")
    return lambda row, args: tag in (get(row, args) or ())


def _is_null(expr: bound.IsNull) -> Test:
    get = compile_value(expr.operand)
    return lambda row, args: "NULL" in (get(row, args) or NULL)


def _like(expr: nodes.Like) -> Test:
    get, pattern = compile_value(expr.operand), compile_value(expr.pattern)
    escape = compile_value(expr.escape or nodes.Missing())
    fold = expr.ignores_case
    return lambda row, args: like(get(row, args), pattern(row, args), escape(row, args), fold)


def _same(expr: nodes.Same) -> Test:
    left, right = compile_value(expr.left), compile_value(expr.right)
    return lambda row, args: (left(row, args) or NULL) == (right(row, args) or NULL)


def _not(expr: nodes.Not) -> Test:
    test = compile_condition(expr.operand)
    return (lambda row, args: not test(row, args)) if expr.times % 2 else test


def _connective(expr: nodes.And | nodes.Or) -> Test:
    tests = list(map(compile_condition, expr.terms))
    decisive = isinstance(expr, nodes.Or)
    if decisive and len(tests) > _FEW_TERMS:
        return _any_of_many(expr.terms, tests)

    def test(row: Any, args: Args) -> bool:
        for term in tests:
            if term(row, args) is decisive:
                return decisive
        return not decisive

    return test


def _any_of_many(terms: tuple[Expr, ...], tests: list[Test]) -> Test:
    """A long OR, as of many keys. A row tries only the terms whose first equalities it meets."""
    by_paths: dict[tuple[Expr, ...], list[tuple[list[Getter], Test]]] = {}
    for term, test in zip(terms, tests, strict=True):
        equal = dict(_leading_equalities(term))
        values = list(map(compile_value, equal.values()))
        by_paths.setdefault(tuple(equal), []).append((values, test))
    groups = [(list(map(compile_value, paths)), own) for paths, own in by_paths.items()]

    def key(getters: list[Getter], row: Any, args: Args) -> Hashable:
        return tuple([identity(get(row, args) or NULL) for get in getters])

    def arrange(args: Args) -> list[tuple[list[Getter], dict[Hashable, list[Test]]]]:
        arranged = []
        for getters, own in groups:
            by_values: dict[Hashable, list[Test]] = {}
            for values, test in own:
                by_values.setdefault(key(values, {}, args), []).append(test)
            arranged.append((getters, by_values))
        return arranged

    arranged = once_per_run(arrange)

    def passes(row: Any, args: Args) -> bool:
        for getters, by_values in arranged(args):
            for test in by_values.get(key(getters, row, args), ()):
                if test(row, args):
                    return True
        return False

    return passes


def _leading_equalities(term: Expr) -> Iterator[tuple[Expr, Expr]]:
    for part in nodes.conjuncts(term):
        match part:
            case nodes.Compare(
                "=",
                (nodes.Path() | bound.Column()) as path,
                (nodes.Parameter() | nodes.Literal() | nodes.Constant()) as value,
            ):
                yield path, value
            case _:
                return


def _applied(function: Callable[..., Any], operands: Sequence[Expr]) -> Any:
    getters = list(map(compile_value, operands))
    if len(getters) == 1:
        (only,) = getters
        return lambda row, args: function(only(row, args))
    if len(getters) == 2:
        first, second = getters
        return lambda row, args: function(first(row, args), second(row, args))
    return lambda row, args: function(*[get(row, args) for get in getters])


def _call(expr: nodes.Call) -> Any:
    function = FUNCTIONS[expr.name]
    if function.names[0] in ("coalesce", "ifnull"):
        return _coalesce(list(map(compile_value, expr.arguments)))
    if not function.reads_clock:
        return _applied(function.apply, expr.arguments)
    getters = list(map(compile_value, expr.arguments))
    return lambda row, args: function.apply(_clock(args), *[get(row, args) for get in getters])


def _time_now(args: Args) -> Value:
    return {"N": f"{time.time():.6f}".rstrip("0").rstrip(".")}


_clock = once_per_run(_time_now)


def _coalesce(getters: list[Getter]) -> Getter:
    def first_known(row: Any, args: Args) -> Value:
        for get in getters:
            if (value := get(row, args)) and "NULL" not in value:
                return value
        return NULL

    return first_known


def _arithmetic(expr: nodes.Arithmetic) -> Getter:
    left, symbol, right = compile_value(expr.left), expr.operator, compile_value(expr.right)
    return lambda row, args: calculate(left(row, args), symbol, right(row, args))


def _sign(expr: nodes.Sign) -> Getter:
    get = compile_value(expr.operand)
    return lambda row, args: calculate(_ZERO, expr.operator, get(row, args))


def _case(expr: nodes.Case) -> Getter:
    subject = compile_value(expr.subject or nodes.Constant(TRUE))
    branches = list(
        zip(map(compile_value, expr.tests), map(compile_value, expr.results), strict=True)
    )
    otherwise = compile_value(expr.otherwise or nodes.Constant(NULL))

    def choose(row: Any, args: Args) -> Value | None:
        if value := subject(row, args):
            for test, result in branches:
                if test(row, args) == value:
                    return result(row, args)
        return otherwise(row, args)

    return choose


def _container(expr: nodes.MapExpr | nodes.ListExpr | nodes.BagExpr) -> Getter:
    if isinstance(expr, nodes.MapExpr):
        count = len(expr.names)
        return _applied(lambda *v: make_map(v[:count], v[count:]), expr.names + expr.members)  # type: ignore[no-any-return]
    make = make_list if isinstance(expr, nodes.ListExpr) else _make_bag
    return _applied(lambda *values: make(values), expr.members)  # type: ignore[no-any-return]


def make_map(names: Sequence[Value | None], members: Sequence[Value | None]) -> Value:
    texts = [name.get("S") if name else None for name in names]
    if None in texts:
        raise ValidationException("The names in a map must be strings")
    if len(set(texts)) < len(texts):
        raise ValidationException("A map names one attribute twice")
    return bounded(
        {"M": {text: member for text, member in zip(texts, members, strict=True) if member}}
    )


def make_list(members: Sequence[Value | None]) -> Value:
    return bounded({"L": [member or NULL for member in members]})


def _make_bag(members: Sequence[Value | None]) -> Value:
    ((tag, content),) = set_of([member for member in members if member]).items()
    return make_set(tag, set(content))


def _subscript(base: Value | None, index: Value | None) -> Value | None:
    if index and "N" in index and "." not in index["N"]:
        return step_into(base, int(Decimal(index["N"])))
    return step_into(base, index["S"]) if index and "S" in index else None


def _cast(expr: nodes.Cast) -> Getter:
    name, _, written = expr.type.partition("(")
    sizes = [int(size) for size in written.rstrip(")").split(",") if size]
    get = compile_value(expr.operand)

    def convert(row: Any, args: Args) -> Value | None:
        value = get(row, args)
        try:
            return cast(value, name, sizes)
        except ValidationException:
            if expr.is_try:
                return NULL
            raise

    return convert


def _each(expr: bound.Each) -> Getter:
    """As in the PartiQL standard, a wildcard takes any other value for a collection of one."""
    get = compile_value(expr.base)
    steps = [step if isinstance(step, nodes.Star) else compile_value(step) for step in expr.steps]

    def members(value: Value, star: nodes.Star) -> Iterable[Value]:
        found = (
            members_of(value) if star.in_brackets else value["M"].values() if "M" in value else None
        )
        return [value] if found is None else found

    def matches(row: Any, args: Args) -> Value | None:
        if not (start := get(row, args)):
            return None
        values = [start]
        for step in steps:
            if isinstance(step, nodes.Star):
                values = [member for value in values for member in members(value, step)]
            else:
                index = step(row, args)
                values = [found for value in values if (found := _subscript(value, index))]
        return {"L": values}

    return matches


_TESTS: dict[type[Expr], Callable[[Any], Test]] = {
    nodes.Compare: _compare,
    nodes.Between: _between,
    nodes.In: _in,
    nodes.Is: _is,
    bound.IsNull: _is_null,
    nodes.Like: _like,
    nodes.Same: _same,
    nodes.Not: _not,
    nodes.And: _connective,
    nodes.Or: _connective,
    nodes.Call: _call,
}
_VALUES: dict[type[Expr], Callable[[Any], Getter]] = {
    nodes.Path: _path,
    bound.Column: _column,
    nodes.Parameter: _slot,
    nodes.Literal: _slot,
    bound.Outer: _slot,
    bound.Unqualified: _unqualified,
    bound.NotNull: _not_null,
    nodes.Constant: lambda e: lambda row, args: e.value,
    nodes.Missing: lambda e: lambda row, args: None,
    nodes.Call: _call,
    nodes.Arithmetic: _arithmetic,
    nodes.Sign: _sign,
    nodes.Case: _case,
    nodes.MapExpr: _container,
    nodes.ListExpr: _container,
    nodes.BagExpr: _container,
    nodes.Cast: _cast,
    bound.Each: _each,
    nodes.Subscript: lambda e: _applied(_subscript, (e.base, e.index)),
}
