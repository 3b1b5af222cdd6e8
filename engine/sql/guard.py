"""Catches a condition on an attribute that no item has, which is nearly always a slip.

`<>` and NOT match absent attributes, so `DELETE ... WHERE state <> "done"` would empty a table.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec.structs import replace

from partiql.engine.expressions.evaluate import constant
from partiql.engine.expressions.paths import compile_path
from partiql.engine.sql.access import Access
from partiql.engine.sql.forms import as_typed, is_quoted, string_hint
from partiql.engine.sql.operators import Run
from partiql.engine.statements.first_pass import refuse
from partiql.engine.tables.schema import TYPE_WORDS
from partiql.engine.tables.source import Stats
from partiql.engine.values.model import Item
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, Path
from partiql.grammar.printer import to_sql
from partiql.grammar.syntax_errors import near_miss

_PRESENCE_TESTS = ("attribute_exists", "attribute_not_exists")


def check_compared_attributes(where: Expr, matches: list[Item], access: Access, run: Run) -> None:
    for path in _compared_paths(where):
        if any(map(compile_path(path), matches)):
            continue
        having = replace(access, filter=nodes.Not(nodes.Is(path, "MISSING")))
        if not any(having.rows(run)):
            sample = next(filter(None, _sample(access, run)), [])
            hint = _absent_attribute_hint(path, sample, always=True)
            raise refuse(
                f"Nothing was changed: WHERE compares {as_typed(path)}, which no item read has. "
                f"{hint} To match items without it, write {as_typed(path)} IS MISSING.",
                path.span,
            )


def empty_result_hint(access: Access, selected: list[Expr], run: Run) -> str | None:
    """Why a read found nothing to show, judged by the first items that it was given."""
    types = {attribute.name: attribute.type for attribute in access.index.key}
    for found in (found for branch in access.branches for found in branch if found.is_equality):
        if (value := constant(found.tests[0][1], run.args)) and types[found.name] not in value:
            return f"{found.name} is a {TYPE_WORDS[types[found.name]]}, so no item has that key."
    paths = [path for expr in (access.filter, *selected) if expr for path in _compared_paths(expr)]
    sample = next(_sample(access, run), []) if paths else []
    for path in paths if sample else ():
        if not any(map(compile_path(path), sample)) and (
            hint := _absent_attribute_hint(path, sample)
        ):
            return hint
    return None


def _absent_attribute_hint(path: Path, sample: list[Item], always: bool = False) -> str | None:
    names = {name for item in sample for name in item}
    if (found := re.fullmatch(r"([^.\[]+)([.\[].+)", path.name)) and found[1] in names:
        return f'"{path.name}" is one name. For a path, write "{found[1]}"{found[2]}.'
    close = None if path.name in names else near_miss(path.name, names)
    spelling = f"Did you mean {to_sql(Path(close, path.steps))}?" if close else ""
    if not path.steps and (is_quoted(path) or (always and not close)):
        return f"{as_typed(path)} names an attribute. {string_hint(path)} {spelling}".strip()
    return spelling or ("Check its spelling." if always else None)


def _sample(access: Access, run: Run) -> Iterator[list[Item]]:
    everything = replace(access, filter=None, attributes=None)
    return everything.rows(replace(run, stats=Stats()), 100)


def _compared_paths(node: Node) -> Iterator[Path]:
    """The paths whose value a condition uses, as against those that it asks to be there or not."""
    if isinstance(node, Path):
        yield node
    elif isinstance(node, nodes.Is) and node.type == "MISSING":
        pass
    elif not (isinstance(node, nodes.Call) and node.name in _PRESENCE_TESTS):
        for child in nodes.children(node):
            yield from _compared_paths(child)
