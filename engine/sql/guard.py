"""Catches a condition on an attribute that no item has, which is nearly always a slip.

`<>` and NOT match absent attributes, so `DELETE ... WHERE state <> "done"` would empty a table.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from partiql.engine.dynamodb.partiql.first_pass import refuse
from partiql.engine.expressions.evaluate import constant
from partiql.engine.expressions.paths import value_at
from partiql.engine.sql.access import Access
from partiql.engine.sql.forms import as_typed, is_quoted, string_hint
from partiql.engine.sql.operators import Run
from partiql.engine.sql.with_args import compile_condition
from partiql.engine.tables.backend import Stats
from partiql.engine.tables.schema import TYPE_WORDS
from partiql.engine.values.model import Args, Item, members_of, type_of
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, Path, walk
from partiql.grammar.printer import to_sql
from partiql.grammar.syntax_errors import near_miss

_EXPECTS_ABSENCE = ("attribute_exists", "attribute_not_exists", "coalesce", "if_not_exists")


class Guard(Struct):
    """One read of a statement, with what is asked of its items."""

    access: Access
    condition: Expr | None
    selected: Sequence[Expr] = ()

    def check_before_write(self, run: Run, matches: Sequence[Item] = ()) -> None:
        for path in self._relied_on():
            if not self._some_item(_exists(path), run, matches):
                hint = _absence_hint(path, self.access, self._sample(run)) or _quote_hint(path)
                name = as_typed(path)
                escape = f" To match items without it, write {name} IS MISSING."
                raise refuse(
                    f"Nothing was changed: the statement uses {name}, which no item read from "
                    f"{self.access.table.name} has. {hint}"
                    + escape
                    * (path.name != self.access.table.name),
                    path.span,
                )
        for path, tags in _negated_comparisons(self.condition, run.args, False):
            tests = [nodes.Call("attribute_type", (path, nodes.Constant({"S": t}))) for t in tags]
            has_value = nodes.And((_exists(path), nodes.Not(nodes.Is(path, "NULL"))))
            is_alike = self._some_item(nodes.Or(tuple(tests)), run, matches)
            if not is_alike and self._some_item(has_value, run, matches):
                raise refuse(
                    f"Nothing was changed: WHERE sets {as_typed(path)} against a value of type "
                    f"{' or '.join(tags)}, which it has in no item read, so every item differs. "
                    f"{_type_hint(tags)}",
                    path.span,
                )

    def check_uncorrelated(self, outer: Iterable[Guard], run: Run) -> None:
        """A bare name that is meant for the outer statement would be absent here, silently."""
        compared = (n for n in walk(self.condition) if isinstance(n, nodes.Compare))
        pairs = (n for n in compared if all(map(nodes.attribute_names, (n.left, n.right))))
        for path in (path for pair in pairs for path in _paths(pair)):
            if not self._some_item(_exists(path), run) and any(
                path.name in other.access.table.primary.key_names
                or any(path.name in item for item in other._table_sample(run))
                for other in outer
            ):
                hint = "Use a JOIN, or IN (SELECT ...)."
                raise refuse(f"A subquery cannot refer to the outer {path.name}", path.span, hint)

    def empty_hint(self, run: Run) -> str | None:
        """Why the read found nothing to show, judged by the first items that it was given."""
        types = {attribute.name: attribute.type for attribute in self.access.index.key}
        for found in (found for branch in self.access.branches for found in branch):
            operator, expr = found.tests[0]
            value, wanted = constant(expr, run.args), types[found.name]
            given = (members_of(value) or [] if operator == "in" else [value]) if value else []
            if operator in ("=", "in") and given and not any(wanted in one for one in given):
                tags = [type_of(one) for one in given]
                return f"{found.name} is a {TYPE_WORDS[wanted]}. {_type_hint(tags)}"
        paths = self._relied_on()
        sample = self._sample(run) if paths else []
        absent = (path for path in paths if sample and not any(value_at(i, path) for i in sample))
        return next(filter(None, (_absence_hint(p, self.access, sample) for p in absent)), None)

    def _relied_on(self) -> list[Path]:
        """The paths whose absence the statement does not provide for. A table's name, taken for
        an alias, is absent by mistake even there."""
        roots = [root for root in (self.condition, *self.selected) if root]
        expected = {to_sql(path) for root in roots for path in _expected_absent(root)}
        paths = {to_sql(path): path for root in roots for path in _paths(root)}
        return [
            path
            for text, path in paths.items()
            if text not in expected or (path.steps and path.name == self.access.table.name)
        ]

    def _some_item(self, test: Expr, run: Run, known: Sequence[Item] = ()) -> bool:
        """Whether some item read passes, or none is read at all."""
        if any(map(compile_condition(test, ()), known)):
            return True
        passing = replace(self.access, filter=test).rows(run, 1)
        return any(passing) or not (known or self._sample(run))

    def _sample(self, run: Run) -> list[Item]:
        return _first_items(replace(self.access, filter=None, attributes=None), run)

    def _table_sample(self, run: Run) -> list[Item]:
        return _first_items(Access(self.access.table, self.access.table.primary), run)


def _first_items(access: Access, run: Run) -> list[Item]:
    return next(filter(None, access.rows(replace(run, stats=Stats()), 100)), [])


def _exists(path: Path) -> Expr:
    return nodes.Not(nodes.Is(path, "MISSING"))


def _paths(root: Node) -> Iterator[Path]:
    return (node for node in walk(root) if isinstance(node, Path))


def _expected_absent(root: Node) -> Iterator[Path]:
    for node in walk(root):
        match node:
            case nodes.Is(Path() as path, "MISSING"):
                yield path
            case nodes.Call(name, (Path() as path, *_)) if name in _EXPECTS_ABSENCE:
                yield path


def _negated_comparisons(
    node: Expr | None, args: Args, negated: bool
) -> Iterator[tuple[Path, list[str]]]:
    """Each path that matches by differing from values, with the types of those."""
    values = []
    match node:
        case nodes.And(terms) | nodes.Or(terms):
            for term in terms:
                yield from _negated_comparisons(term, args, negated)
        case nodes.Not(operand, times):
            yield from _negated_comparisons(operand, args, negated != bool(times % 2))
        case nodes.Compare(symbol, Path() as path, other) if negated != (symbol == "<>"):
            values = [value] if (value := constant(other, args)) else []
        case nodes.In(Path() as path, choices) if negated:
            values = members_of(constant(choices, args)) or []
    # Leaving out NULL is a precaution, whether or not any item has it.
    if tags := sorted(set(map(type_of, values)) - {"NULL"}):
        yield path, tags


def _type_hint(tags: list[str]) -> str:
    if "L" in tags:
        return "For the members of a list parameter, write IN ? without parentheses."
    return "Strings take single quotes, and numbers none."


def _quote_hint(path: Path) -> str:
    return "Check its spelling." if path.steps else string_hint(path)


def _absence_hint(path: Path, access: Access, sample: list[Item]) -> str | None:
    names = {name for item in sample for name in item}
    if path.steps and path.name == access.table.name and path.name not in names:
        return f"As on DynamoDB, {path.name} here is an attribute. Drop it, or use an alias."
    if (found := re.fullmatch(r"([^.\[]+)([.\[].+)", path.name)) and found[1] in names:
        return f'"{path.name}" is one name. For a path, write "{found[1]}"{found[2]}.'
    close = None if path.name in names else near_miss(path.name, names)
    spelling = f"Did you mean {to_sql(Path(close, path.steps))}?" if close else ""
    if is_quoted(path) and not path.steps:
        return f"{as_typed(path)} names an attribute. {string_hint(path)} {spelling}".strip()
    return spelling or None
