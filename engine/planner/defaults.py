"""What a user is told of items that match only by default, under a test such as `state <> 1`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from partiql.engine.errors import ValidationException, refuse
from partiql.engine.executor.findings import DefaultCount
from partiql.engine.executor.run import Run
from partiql.engine.expressions.bound import Negation
from partiql.engine.planner.bind_expressions import UNCHANGED
from partiql.engine.planner.uses import Uses
from partiql.engine.values.plain import MISSING, noun
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, map_children
from partiql.grammar.printer import statement_to_sql, to_sql

_TYPES = {"S": "STRING", "N": "NUMBER", "B": "BINARY", "BOOL": "BOOLEAN", "L": "LIST", "M": "MAP"}
_TYPES |= {"MISSING": "NULL", "NULL": "NULL"}

_Met = dict[int, tuple[Negation, set[str]]]


def default_warnings(run: Run) -> Iterator[str]:
    for found in run.findings.defaults.values():
        negation, tags = next(iter(found.met.values()))
        count = "1 item matches" if found.count == 1 else f"{found.count:,} items match"
        test = to_sql(_decided(negation, tags, takes=False), run)
        # A test that is used as a value may be negated later, so being false may take the item.
        aim = "leave such items out" if found.first.node.has_passed else "decide it for such items"
        yield (
            f"{count} only by default{_example(found)}. To {aim}, write "
            f"({test}) for {to_sql(negation.written, run)}."
        )


def _example(found: DefaultCount) -> str:
    negation, value = found.first.causes[0]
    name, item = to_sql(negation.path), found.item or "one"
    return f", such as {item}, " + (
        f"which has no {name}" if value is MISSING else f"whose {name} is {noun(type(value))}"
    )


def default_refusal(
    run: Run, uses: Uses, statement: Node, count: int
) -> ValidationException | None:
    """The refusal of a write of `count` items, if any of them match only by default."""
    harmful = [
        d for place, d in run.findings.defaults.items() if place not in uses.harmless_defaults
    ]
    if not (harmful and count):
        return None
    first = max(harmful, key=lambda found: found.count)
    share = f"{first.count:,} of {count:,}" if first.count <= count else f"{first.count:,}"
    message = f"{UNCHANGED}{share} items would match only by default{_example(first)}."
    met = {
        id(negation.written): (negation, tags) for d in harmful for negation, tags in d.met.values()
    }
    taking, leaving = (
        statement_to_sql(_settled(statement, met, uses, takes), run) for takes in (True, False)
    )
    hint = "The first of these statements takes such items, and the second leaves them:"
    if not all(id(found.first.node.negations) in uses.widening_defaults for found in harmful):
        # In `x <> 1 AS ok ... WHERE NOT ok`, it is a false test that takes the item.
        hint = "These decide the test for such items, each the other way. Preview one first:"
    hint += f"\n{taking};\n{leaving};"
    if taking == leaving:
        hint = "The test is in a view. There, say with IS NULL what becomes of such items."
    return refuse(message, first.first.causes[0][0].written.span, hint)


def _settled(node: Any, met: _Met, uses: Uses, takes: bool) -> Any:
    """The statement with each negation that gave a default decided in so many words."""
    if id(node) in met:
        return _decided(*met[id(node)], takes)
    if plain := uses.lowered.get(id(node)):
        settled = _settled(plain, met, uses, takes)
        return node if settled == plain else settled
    return map_children(node, _settled, met, uses, takes)


def _decided(negation: Negation, tags: set[str], takes: bool) -> Expr:
    tests = [_has_type(negation.path, name) for name in sorted({_TYPES.get(t, t) for t in tags})]
    if takes == negation.is_inverted:
        return nodes.And((negation.written, *map(nodes.Not, tests)))
    return nodes.Or((negation.written, *tests))


def _has_type(path: Expr, name: str) -> Expr:
    if name in _TYPES.values():
        return nodes.Is(path, name)
    return nodes.Same(nodes.Call("type_of", (path,)), nodes.Constant({"S": name}))
