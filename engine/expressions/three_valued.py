"""SQL's three-valued logic, by which a write's condition is checked. Unknown is None."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from partiql.engine.expressions.bound import Column, Deferred, NotNull, Outer
from partiql.engine.expressions.evaluate import (
    Getter,
    choices_of,
    compile_condition,
    compile_value,
    holds,
    is_fixed,
    is_predicate,
    once_per_run,
)
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.values.model import KEY_TYPES, NULL, Args, Value, type_of
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, walk

Truth = Callable[[Any, Args], bool | None]


class ThreeValued(Deferred, frozen=True):
    """A condition whose value is NULL where SQL would say unknown."""

    condition: Expr

    def shown(self) -> Expr:
        return self.condition

    def compile(self) -> Getter:
        truth = compile_truth(self.condition)
        return lambda row, args: NULL if (known := truth(row, args)) is None else {"BOOL": known}


def compile_truth(expr: Expr) -> Truth:
    """A test is unknown if it fails on an operand that is absent, NULL or of another type."""
    match expr:
        case nodes.Not(operand, times):
            inner = compile_truth(operand)
            if times % 2 == 0:
                return inner
            return lambda row, args: None if (known := inner(row, args)) is None else not known
        case nodes.And(terms) | nodes.Or(terms):
            return _connective(list(map(compile_truth, terms)), isinstance(expr, nodes.Or))
        case nodes.Between(operand, low, high):
            ends = nodes.Compare(">=", operand, low), nodes.Compare("<=", operand, high)
            return compile_truth(nodes.And(ends))
        case nodes.Compare("<>", left, right):
            return compile_truth(nodes.Not(nodes.Compare("=", left, right)))
        case nodes.Compare():
            return _comparison(expr)
        case nodes.In(NotNull(row, True), choices):
            return _row_in(expr, row, choices)
        case nodes.In():
            return _in(expr)
        case nodes.Like(operand, pattern):
            return _test(
                expr, (operand, pattern), lambda *texts: all(t and "S" in t for t in texts)
            )
        case nodes.Call(name, arguments) if is_predicate(expr):
            return _test(expr, arguments, FUNCTIONS[name].is_known)
    get = compile_value(expr)
    return lambda row, args: (get(row, args) or NULL).get("BOOL")


def equates_attributes(expr: Expr) -> bool:
    """Whether it is an equality without a written value. `x = NULL` asks for NULL; this cannot."""
    return (
        isinstance(expr, nodes.Compare)
        and expr.operator == "="
        and all(
            any(isinstance(n, Column | Outer) for n in walk(side))
            for side in (expr.left, expr.right)
        )
    )


def _connective(terms: list[Truth], decisive: bool) -> Truth:
    def truth(row: Any, args: Args) -> bool | None:
        result: bool | None = not decisive
        for term in terms:
            if (known := term(row, args)) is decisive:
                return decisive
            result = None if known is None else result
        return result

    return truth


def _comparison(expr: nodes.Compare) -> Truth:
    left, symbol, right = compile_value(expr.left), expr.operator, compile_value(expr.right)
    may_ask_for_null = not equates_attributes(expr)

    def truth(row: Any, args: Args) -> bool | None:
        one, two = left(row, args), right(row, args)
        if not (one and two) or (tag := type_of(one)) not in two:
            return None
        if tag == "NULL":
            return True if symbol == "=" and may_ask_for_null else None
        return holds(one, symbol, two) if symbol == "=" or tag in KEY_TYPES else None

    return truth


def _in(expr: nodes.In) -> Truth:
    """As an OR of equalities, it is false only if the operand has the type of every choice."""
    test, get, listed = (
        compile_condition(expr),
        compile_value(expr.operand),
        choices_of(expr.choices),
    )
    fixed = once_per_run(lambda args: _types(listed({}, args)), expr.choices)
    is_listed_once = is_fixed(expr.choices)

    def truth(row: Any, args: Args) -> bool | None:
        if test(row, args):
            return True
        types = fixed(args) if is_listed_once else _types(listed(row, args))
        own = _types([get(row, args)])
        return False if not types or (types == own and None not in own) else None

    return truth


def _row_in(expr: nodes.In, operand: Expr, choices: Expr) -> Truth:
    """It is false only if the row surely differs from every choice, in one member or another."""
    test, get, listed = compile_condition(expr), compile_value(operand), choices_of(choices)

    def by_types(row: Any, args: Args) -> dict[tuple[str | None, ...], list[list[Value]]]:
        groups = defaultdict(list)
        for members in (choice["L"] for choice in listed(row, args) if choice):
            groups[tuple(map(_type, members))].append(members)
        return groups

    fixed, is_listed_once = once_per_run(partial(by_types, {}), choices), is_fixed(choices)

    def truth(row: Any, args: Args) -> bool | None:
        if test(row, args):
            return True
        own = (get(row, args) or {})["L"]
        for types, rows in (fixed(args) if is_listed_once else by_types(row, args)).items():
            known = [n for n, tag in enumerate(types) if tag and tag == _type(own[n])]
            if len(known) < len(own) and any(all(r[n] == own[n] for n in known) for r in rows):
                return None
        return False

    return truth


def _type(value: Value | None) -> str | None:
    """None stands for NULL and for absent."""
    return None if not value or "NULL" in value else type_of(value)


def _types(values: Iterable[Value | None]) -> set[str | None]:
    return set(map(_type, values))


def _test(expr: Expr, operands: tuple[Expr, ...], is_known: Callable[..., bool]) -> Truth:
    test, getters = compile_condition(expr), list(map(compile_value, operands))

    def truth(row: Any, args: Args) -> bool | None:
        if test(row, args):
            return True
        return False if is_known(*[get(row, args) for get in getters]) else None

    return truth
