"""What a run has passed over: its slips, its defaults, and the types of the values that it read.

Warnings and refusals are worked out from these counts, by `planner/checks.py`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from partiql.engine.expressions.bound import Default, Field, Negation, Slip, fields_in
from partiql.engine.values.plain import noun, tag_of
from partiql.grammar.nodes import Call, attribute_names, walk
from partiql.grammar.printer import to_sql

Examples = Callable[[], Sequence[Any]]
"""Gives a few of the items or values that some fields were read from, as plain values."""

_SHOWN = 100
_EPOCH_HINT = " now() - 86400 is a number. To compare times, write now() - INTERVAL '1 day'."


class SlipCount(Struct):
    first: Slip
    item: str | None
    """The key of the item that the first was met in."""
    kinds: Counter[str] = Counter()

    def message(self, args: Any, is_complete: bool = True) -> str:
        """Unless the count is complete, it speaks only of the first item."""
        slip, count = self.first, self.kinds.total()
        operand, whole = (to_sql(expr, args)[:_SHOWN] for expr in (slip.operand, slip.node))
        if not (fields_in(slip.operand) or attribute_names(slip.operand)):
            where = ""
        elif not self.item:
            where = f" in {count:,} rows" if count > 1 else ""
        elif not is_complete:
            where = f" in the item with {self.item}"
        else:
            where = f" in {count:,} items, such as" if count > 1 else " in 1 item:"
            where += f" {self.item}"
        hint = _EPOCH_HINT * (type(slip.value) is str and Call("now", ()) in walk(slip.node))
        verb = "holds" if slip.operand is getattr(slip.node, "choices", None) else "is"
        kinds = " or ".join(self.kinds)
        return f"{operand} {verb} {kinds}{where}, but {whole} needs {slip.needed}.{hint}"


class DefaultCount(Struct):
    first: Default
    item: str | None
    count: int = 0
    met: dict[int, tuple[Negation, set[str]]] = {}
    """For each negation, by its `id`: the tags of the values for which it gave a default."""


class Findings:
    def __init__(self) -> None:
        self.slips: dict[tuple[int, type], SlipCount] = {}
        self.defaults: dict[int, DefaultCount] = {}
        self.types: dict[Field, set[type]] = {}
        """For each field that was read from items, the types that it had there."""
        self.examples: dict[Field, Examples] = {}

    def add(self, finding: Slip | Default, run: Any, count: int = 1) -> SlipCount | None:
        """An item is named now, since what tells it apart may not outlive the snapshot."""

        def item() -> str | None:
            return finding.item.describe(run) if finding.item else None

        if isinstance(finding, Slip):
            key = id(finding.node.span), type(finding.node)
            slips = self.slips.get(key) or self.slips.setdefault(
                key, SlipCount(finding, item(), Counter())
            )
            slips.kinds[noun(type(finding.value))] += count
            return slips
        known = self.defaults.get(place := id(finding.node.negations))
        defaults = known or self.defaults.setdefault(place, DefaultCount(finding, item()))
        defaults.count += count
        for negation, value in finding.causes:
            defaults.met.setdefault(id(negation), (negation, set()))[1].add(tag_of(value))
        return None

    def observe(self, field: Field, types: set[type], examples: Examples) -> None:
        """Hear of the types in a batch of a field's values, before any operator gets that batch."""
        if field in self.types:
            self.types[field] |= types
        else:
            self.types[field], self.examples[field] = set(types), examples
