"""Document paths: following them, projecting by them, and their overlaps."""

from collections.abc import Callable, Iterable
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.values.model import Item, Value
from partiql.grammar.nodes import Path, Step

Tree = dict[Step, Any]
"""Paths that share their beginnings: each step leads to a further Tree, or to a leaf."""


def step_into(value: Value | None, step: Step) -> Value | None:
    found: Value | None = None
    if value is None:
        pass
    elif isinstance(step, str):
        found = value["M"].get(step) if "M" in value else None
    elif "L" in value and 0 <= step < len(value["L"]):
        found = value["L"][step]
    return found


def follow(value: Value | None, steps: Iterable[Step]) -> Value | None:
    for step in steps:
        value = step_into(value, step)
    return value


def value_at(item: Item, path: Path) -> Value | None:
    return follow(item.get(path.name), path.steps)


def path_tree(leaves: Iterable[tuple[Path, object]]) -> Tree:
    """Arrange paths that do not overlap. A leaf may be anything but a dict."""
    tree: Tree = {}
    for path, leaf in leaves:
        *parents, last = path.parts
        branch = tree
        for step in parents:
            branch = branch.setdefault(step, {})
        branch[last] = leaf
    return tree


def compile_projection(paths: Iterable[Path]) -> Callable[[Item], Item]:
    """Keep only these paths, in their nesting, with list elements packed in index order."""
    tree = path_tree((path, None) for path in paths)
    return lambda item: (_project({"M": item}, tree) or {"M": {}})["M"]


def _project(value: Value | None, tree: Tree | None) -> Value | None:
    if value is None or tree is None:
        return value
    kept = {step: found for step in tree if (found := _project(step_into(value, step), tree[step]))}
    if not kept:
        return None
    return {"M": kept} if "M" in value else {"L": [kept[index] for index in sorted(kept)]}


def flat_name(path: Path) -> str:
    """The name of a path in PartiQL's flat results: its last member, then any indexes."""
    name = path.name
    for step in path.steps:
        name = step if isinstance(step, str) else f"{name}[{step}]"
    return name


def describe_path(path: Path) -> str:
    """A path as DynamoDB's messages print it: `[l, [0]]`."""
    return f"[{', '.join(p if isinstance(p, str) else f'[{p}]' for p in path.parts)}]"


def check_disjoint(paths: Iterable[Path], later_first: bool = False) -> None:
    """Refuse a path that holds another, or that takes for a list what another takes for a map."""
    ends: dict[tuple[Step, ...], Path] = {}
    passes: dict[tuple[Step, ...], Path] = {}
    for path in paths:
        parts = path.parts
        prefixes = [parts[:length] for length in range(1, len(parts))]
        fault = "overlap"
        other = passes.get(parts) or next((ends[p] for p in (*prefixes, parts) if p in ends), None)
        for prefix in prefixes if other is None else ():
            earlier = passes.setdefault(prefix, path)
            if type(earlier.parts[len(prefix)]) is not type(parts[len(prefix)]):
                fault, other = "conflict", earlier
                break
        if other is not None:
            one, two = (path, other) if later_first else (other, path)
            raise ValidationException(
                f"Two document paths {fault} with each other; must remove or rewrite one of these "
                f"paths; path one: {describe_path(one)}, path two: {describe_path(two)}"
            ).at(path.span)
        ends[parts] = path
