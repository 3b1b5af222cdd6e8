"""Compiled expressions with the arguments of one run."""

from collections.abc import Callable

from partiql.engine.expressions import evaluate
from partiql.engine.expressions.bound import Arguments
from partiql.engine.values.model import Args, Item, Value
from partiql.grammar.nodes import Expr

Getter = Callable[[Item], Value | None]


def compile_condition(expr: Expr, args: Args) -> Callable[[Item], bool]:
    test, run = evaluate.compile_condition(expr), Arguments(args)
    return lambda item: test(item, run)


def compile_value(expr: Expr, args: Args) -> Getter:
    get, run = evaluate.compile_value(expr), Arguments(args)
    return lambda item: get(item, run)


def compile_column(expr: Expr, args: Args) -> Callable[[list[Item]], list[Value | None]]:
    get = compile_value(expr, args)
    return lambda items: list(map(get, items))
