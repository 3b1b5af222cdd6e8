"""Subqueries, and `now()`: each is worked out once, before the statement reads, into a slot."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from partiql.engine.dynamodb.partiql.first_pass import refuse
from partiql.engine.errors import ValidationException
from partiql.engine.sql.context import Context, Extra, Selection
from partiql.engine.sql.operators import Run, Step
from partiql.engine.sql.with_args import compile_value
from partiql.engine.values.model import NULL, Value
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, rewrite
from partiql.grammar.statements import From, Select

Tree = TypeVar("Tree", bound=Node)


def without_subqueries(
    context: Context, tree: Tree, aliases: list[str], plan: Callable[[Context, Select], Selection]
) -> Tree:
    """The tree with slots in their place. One in FROM that gives rows stays, to be streamed."""

    def slot(select: Select, take: Callable[[Step, Run], Value]) -> Expr:
        step, shape = plan(context, select)
        if take is not _any_row and not shape.bare_values and len(shape.columns) != 1:
            raise refuse("This subquery must select one column", select.span)
        label = f"(subquery {sum(extra.plan is not None for extra in context.extras) + 1})"
        return context.slot(Extra(label, partial(take, step), step), select)

    def substitute(node: Node) -> Node | None:
        match node:
            case From(Select() as inner, on=on):
                source = slot(inner, _all_values) if inner.value else inner
                return replace(node, source=source, on=on and rewrite(on, substitute))
            case nodes.In(operand, Select() as inner):
                choices = slot(inner, _all_values)
                return nodes.In(rewrite(operand, substitute), choices, span=node.span)
            case nodes.Call("exists", (Select() as inner,)):
                return slot(inner, _any_row)
            case nodes.Call("now"):
                now = compile_value(node, ())
                return context.slot(Extra("now()", lambda run: now({}) or NULL), node)
            case Select() if node is not tree:
                return slot(node, _one_value)
        return None

    with context.inside(aliases):
        rewritten: Tree = rewrite(tree, substitute)
    return rewritten


def _all_values(step: Step, run: Run) -> Value:
    return {"L": [value for batch in step.rows(run) for row in batch for value in row.values()]}


def _any_row(step: Step, run: Run) -> Value:
    return {"BOOL": any(step.rows(run))}


def _one_value(step: Step, run: Run) -> Value:
    first, *others = _all_values(step, run)["L"] or [NULL]
    if others:
        raise ValidationException("A subquery that stands for one value gave several rows")
    value: Value = first
    return value
