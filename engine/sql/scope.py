"""Name resolution: what each path means, given the sources of a statement."""

from __future__ import annotations

from partiql.engine.dynamodb.partiql.first_pass import refuse
from partiql.grammar import nodes
from partiql.grammar.nodes import NULL_OR_UNMATCHED, UNQUALIFIED, Expr, Node, Path, rewrite, walk


class Scope:
    """The aliases of a statement with several sources. Its rows map them to their values."""

    def __init__(self) -> None:
        self.aliases: list[str] = []
        self.optional: set[str] = set()
        """The aliases that a LEFT JOIN may leave unbound."""
        self._key_owners: dict[str, list[str]] = {}

    def add(self, alias: str, node: Node, key_names: tuple[str, ...] = ()) -> None:
        if alias in self.aliases:
            raise refuse(f"Two sources are called {alias}", node.span, "Give one an alias with AS.")
        self.aliases.append(alias)
        for name in key_names:
            self._key_owners.setdefault(name, []).append(alias)

    def resolve(self, expr: Expr) -> Expr:
        """The same expression, with every path starting at an alias."""
        resolved: Expr = rewrite(expr, self._substitute)
        return resolved

    def _substitute(self, node: Node) -> Node | None:
        if isinstance(node, Path) and node.name not in self.aliases:
            owners = self._key_owners.get(node.name, self.aliases)
            paths = [Path(alias, node.parts, span=node.span) for alias in owners]
            if len(paths) == 1:
                return paths[0]
            return nodes.Call(
                UNQUALIFIED, (nodes.Constant({"S": node.name}), *paths), span=node.span
            )
        if isinstance(node, nodes.Is) and node.type == "NULL" and isinstance(node.operand, Path):
            value = self.resolve(node.operand)
            unmatched = [
                nodes.Is(Path(a), "MISSING") for a in sorted(aliases_in(value) & self.optional)
            ]
            if unmatched:
                return nodes.Call(NULL_OR_UNMATCHED, (value, *unmatched), span=node.span)
        return None


def aliases_in(expr: Expr) -> set[str]:
    return {node.name for node in walk(expr) if isinstance(node, Path)}


def needs_binding(alias: str, *roots: Node | None) -> bool:
    """Whether a path uses an item as a whole, rather than one of its attributes."""
    starred = {id(node.base) for node in walk(*roots) if isinstance(node, nodes.Star)}
    return any(
        isinstance(node, Path)
        and node.name == alias
        and not (node.steps and isinstance(node.steps[0], str))
        and not (id(node) in starred and not node.steps)
        for node in walk(*roots)
    )


def unqualify(expr: Expr, alias: str | None) -> Expr:
    """An expression over the item itself: `o.total` becomes `total`."""

    def substitute(node: Node) -> Node | None:
        match node:
            case nodes.Star(Path(name, ())) if name == alias:
                return nodes.Star(span=node.span)
            case Path(name, (str() as first, *rest)) if name == alias:
                return Path(first, tuple(rest), span=node.span)
        return None

    unqualified: Expr = expr if alias is None else rewrite(expr, substitute)
    return unqualified


def attributes_of(alias: str, exprs: list[Expr]) -> frozenset[str] | None:
    """The attributes of one source that resolved expressions use; None for the whole item."""
    tested = {id(node.operand) for node in walk(*exprs) if isinstance(node, nodes.Is)}
    paths = [node for node in walk(*exprs) if isinstance(node, Path) and node.name == alias]
    if any(not path.steps and id(path) not in tested for path in paths):
        return None
    return frozenset(str(path.steps[0]) for path in paths if path.steps)


def qualified_paths(alias: str, exprs: list[Expr]) -> list[Expr]:
    """The expressions that are plainly one attribute of one source."""
    return [
        e for e in exprs if isinstance(e, Path) and e.name == alias and not needs_binding(alias, e)
    ]
