"""Restates the expressions above an aggregation in terms of its groups."""

from __future__ import annotations

from partiql.engine.dynamodb.partiql.first_pass import refuse
from partiql.engine.sql.forms import is_aggregate
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, Path, rewrite
from partiql.grammar.printer import to_sql


class Grouping:
    def __init__(self, keys: list[Expr]) -> None:
        self.keys = {_label(key): key for key in keys}
        self.calls: dict[str, nodes.Call] = {}

    def restate(self, expr: Expr) -> Expr:
        restated: Expr = rewrite(expr, self._substitute)
        return restated

    def _substitute(self, node: Node) -> Node | None:
        assert isinstance(node, Expr)
        label = _label(node)
        if isinstance(node, nodes.Call) and is_aggregate(node):
            self.calls[label] = node
        if label in self.keys or label in self.calls:
            return Path(label, span=node.span)
        if isinstance(node, nodes.Call) and node.name == nodes.NULL_OR_UNMATCHED:
            return nodes.Is(self.restate(node.arguments[0]), "NULL")  # an absent key is NULL now
        if isinstance(node, Path | nodes.Star):
            raise refuse(
                f"{to_sql(node)} has no single value in a group",
                node.span,
                "Add it to GROUP BY, or put it in an aggregate such as MIN.",
            )
        return None


def _label(expr: Expr) -> str:
    """Text that is the same for two expressions only if their values always are."""

    def numbered(node: Node) -> Node | None:
        return nodes.IonLiteral(str(node.slot)) if isinstance(node, nodes.Parameter) else None

    return to_sql(rewrite(expr, numbered))
