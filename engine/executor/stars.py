"""A row as a map: how the columns and the stars of a select list make up its members."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.bound import Applied, Opaque
from partiql.engine.expressions.operators import bounded
from partiql.engine.values.order import hash_key
from partiql.engine.values.plain import MISSING
from partiql.grammar.nodes import Expr
from partiql.grammar.printer import to_sql
from partiql.grammar.tokens import quote_name


class SelectItem(Struct):
    """One entry of a select list: a column or a star."""

    name: str
    """A column's name. For a star, the prefix of a member whose name is taken, as in `o.id`."""
    expr: Expr
    written: Expr
    is_generated: bool = False
    """Whether we made the name up, as with `_2`."""
    is_star: bool = False
    excluded: frozenset[str] = frozenset()
    """The members that a star leaves out."""
    source: Any = None
    """The binder's `Relation` whose members a star gives, if it has one."""
    is_replaced: bool = False
    """True for the `a` that the star gives in `SELECT s.*, 1 AS a`. It is never stored."""


class RowLayout(Struct):
    outputs: Sequence[SelectItem]
    is_stored: bool = False
    """Whether the map will be written to a table, so that no name may be made up."""


class RowMap(Applied, frozen=True):
    """A whole row as one map. The operands are the values of the select items in `layout`."""

    layout: Opaque

    def shown(self) -> str:
        texts = []
        for output, operand in zip(self.layout.value.outputs, self.operands, strict=True):
            text = to_sql(operand)
            if output.is_star:
                text = f"{output.name}.*" if output.name else "*"
            elif not (output.is_generated or text.endswith(quote_name(output.name))):
                text += f" AS {quote_name(output.name)}"
            texts.append(text)
        return ", ".join(texts)

    def function(self) -> Callable[..., Any]:
        layout: RowLayout = self.layout.value
        named = {output.name for output in layout.outputs if not output.is_star}
        return partial(_row_map, layout, named)


def row_map(outputs: Sequence[SelectItem]) -> RowMap:
    operands = tuple(output.expr for output in outputs)
    return RowMap(operands, Opaque(RowLayout(outputs)), span=outputs[0].written.span)


def _row_map(layout: RowLayout, named: set[str], run: Any, *values: Any) -> dict[str, Any]:
    row: dict[str, Any] = {}
    is_nested = False
    for output, value in zip(layout.outputs, values, strict=True):
        if value is MISSING or (output.is_replaced and layout.is_stored):
            continue
        if not output.is_star:
            row[output.name] = value
            is_nested |= type(value) is dict
        elif type(value) is not dict:
            if layout.is_stored:
                message = f"{output.name} is no map, so * has no names to store"
                raise ValidationException(message).at(output.expr.span, "Name it with AS.")
            if output.name not in named:
                row[output.name] = value
        elif not output.excluded and named.isdisjoint(value) and row.keys().isdisjoint(value):
            row |= value
        else:
            _spread(row, value, output, named, layout.is_stored)
    return bounded(row) if is_nested else row


def _spread(
    row: dict[str, Any], members: dict[str, Any], star: SelectItem, named: set[str], is_stored: bool
) -> None:
    """Adds a star's members to the row. If another star has given the same name, a result shows
    both values, and a write is refused unless they are equal."""
    for name, member in members.items():
        if name in star.excluded:
            continue
        if name not in row and name not in named:
            row[name] = member
        elif not is_stored:
            if star.name:
                row[f"{star.name}.{name}"] = member
        elif name not in named and hash_key(row[name]) != hash_key(member):
            hint = f"Leave one out with {star.name}.* EXCLUDE ({quote_name(name)})."
            raise ValidationException(
                f"Nothing was changed: two sources give different values for {name}"
            ).at(star.expr.span, hint)
