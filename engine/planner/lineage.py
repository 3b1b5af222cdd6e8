"""Where a value comes from, and what the items there hold.

Items have no schema, so the types of an attribute, and whether it exists at all, are learnt by
tracing it to its tables and looking at their items.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from partiql.engine.executor.operators import VALUE, Context
from partiql.engine.executor.scan import Leaf, Scan
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions.aggregates import AGGREGATES
from partiql.engine.expressions.bound import Column, NotNull, Outer, SetCall, Unqualified
from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.expressions.operators import TYPE_NAMES
from partiql.engine.expressions.paths import step_into
from partiql.engine.planner import logical
from partiql.engine.planner.scope import Environment
from partiql.engine.values.model import KEY_TYPES, Item, Value, members_of, type_of
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Step

SAMPLE = 1000
"""If a statement read fewer of a table's items, this many are looked at before a slip is told."""
GLANCE = 100
"""This many items nearly always settle a doubt."""
_MOST_NAMES = 10_000

Steps = tuple[Step | None, ...]
"""A path in an item. None stands for each member of a list."""


class Origin(NamedTuple):
    """A path in the items of a table or file."""

    source: int
    steps: Steps


class Lineage:
    """Follows a bound expression, through subqueries and lists, to the items that it comes from."""

    def __init__(self, environment: Environment, leaves: Mapping[int, Leaf]) -> None:
        self._environment = environment
        self._leaves = leaves
        self._known: dict[tuple[logical.Query, Steps], frozenset[Origin] | None] = {}

    def origins(self, expr: Expr, steps: Steps = ()) -> frozenset[Origin] | None:
        """None if its value is computed, or comes from something that is not read."""
        match expr:
            case Column(number, own):
                return self._in_source(self._environment.sources[number], own + steps)
            case Unqualified(candidates):
                return _union(self.origins(candidate, steps) for candidate in candidates)
            case NotNull(operand):
                return self.origins(operand, steps)
            case Outer(slot=slot) if slot in self._environment.outer_values:
                return self.origins(self._environment.outer_values[slot], steps)
            case SetCall("min" | "max", (operand,)):
                return self.origins(operand, steps)
            case Subquery("scalar", (name,)):
                return self.in_query(expr.plan, (name, *steps))
            case nodes.ListExpr(members) if steps[:1] == (None,) and members:
                return _union(self.origins(member, steps[1:]) for member in members)
            case nodes.MapExpr(_, members) if steps and (names := expr.plain_names):
                if steps[0] in names:
                    return self.origins(members[names.index(str(steps[0]))], steps[1:])
                return None if steps[0] is None else frozenset()
        names_a_member = any(isinstance(step, str) for step in steps)
        leads_nowhere = isinstance(expr, nodes.Missing) or (names_a_member and _has_no_map(expr))
        return frozenset() if leads_nowhere else None

    def _in_source(self, source: logical.Source, steps: Steps) -> frozenset[Origin] | None:
        if not steps:
            return None
        match source:
            case logical.QuerySource(query=query):
                return self.in_query(query, steps)
            case logical.ValueSource(value=value, form="Let" | "Unnest" as form) if (
                steps[0] == VALUE
            ):
                return self.origins(value, (None,) * (form == "Unnest") + steps[1:])
            case logical.Grouping():
                return self.origins(_grouped(source, steps[0]), steps[1:])
        return frozenset([Origin(source.number, steps)]) if source.number in self._leaves else None

    def in_query(self, query: logical.Query, steps: Steps) -> frozenset[Origin] | None:
        if (query, steps) not in self._known:
            self._known[query, steps] = self._search(query, steps)
        return self._known[query, steps]

    def _search(self, query: logical.Query, steps: Steps) -> frozenset[Origin] | None:
        match query:
            case logical.Common(query=inner):
                return self.in_query(inner, steps)
            case logical.Combined(operands=operands):
                return _union(self.in_query(operand, steps) for operand in operands)
            case logical.Block(outputs=outputs):
                for output in outputs:
                    if output.name == steps[0] and not output.spreads:
                        return self.origins(output.expr, steps[1:])
                    if output.spreads and str(steps[0]).partition(".")[0] == output.name:
                        return None  # a name that the star may make up
                stars = (o for o in outputs if o.spreads and steps[0] not in o.excluded)
                return _union(self.origins(output.expr, steps) for output in stars)
        return None

    def result_tag(self, expr: Expr) -> str | None:
        """The type of a computed value, if it is known before the statement runs."""
        match defining(expr, self._environment):
            case Column(_, ()):
                return "M"
            case nodes.Call(name):
                return FUNCTIONS[name].result
            case SetCall(name):
                return AGGREGATES[name].result if name in AGGREGATES else None
            case nodes.Arithmetic("*" | "/" | "%"):
                return "N"
            case nodes.Cast(_, name):
                tag = TYPE_NAMES[nodes.base_type(name)]
                return {"INT": "N", "DATE": "S", "TIMESTAMP": "S"}.get(tag, tag)
        return None


def _has_no_map(expr: Expr) -> bool:
    """Whether its value is sure to be a scalar, or a list of scalars."""
    match expr:
        case nodes.Call(name):
            return FUNCTIONS[name].lists_scalars or FUNCTIONS[name].result in KEY_TYPES
        case nodes.Constant(value):
            return type_of(value) in KEY_TYPES
        case nodes.Arithmetic("||", left, right):  # It also joins two lists, which may hold maps.
            return _has_no_map(left) and _has_no_map(right)
    return isinstance(expr, nodes.Literal | nodes.Arithmetic)


def defining(expr: Expr, environment: Environment) -> Expr:
    """The expression that computes a column of a subquery or of the groups; else `expr` itself."""
    match expr:
        case NotNull(operand) | SetCall("min" | "max", (operand,)):
            return defining(operand, environment)
        case Outer(slot=slot) if slot in environment.outer_values:
            return defining(environment.outer_values[slot], environment)
        case Subquery("scalar", (name,)):
            return _output(expr.plan, name, environment) or expr
        case Column(number, (str() as name,)):
            source = environment.sources[number]
            if isinstance(source, logical.Grouping):
                return defining(_grouped(source, name), environment)
            if isinstance(source, logical.QuerySource):
                return _output(source.query, name, environment) or expr
    return expr


def _output(query: logical.Query, name: str, environment: Environment) -> Expr | None:
    query = query.query if isinstance(query, logical.Common) else query
    outputs = query.outputs if isinstance(query, logical.Block) else []
    found = (o.expr for o in outputs if o.name == name and not o.spreads)
    return next((defining(expr, environment) for expr in found), None)


def _grouped(grouping: logical.Grouping, name: Step | None) -> Expr:
    kind, number = str(name).split()
    return grouping.keys[int(number)] if kind == "key" else grouping.calls[int(number)]


def _union(found: Iterable[frozenset[Origin] | None]) -> frozenset[Origin] | None:
    whole: frozenset[Origin] = frozenset()
    for origins in found:
        if origins is None:
            return None
        whole |= origins
    return whole


class Survey:
    """What the items say of some paths: the types that they have, or the names in their place."""

    def __init__(self, leaves: Mapping[int, Leaf], context: Context) -> None:
        self._leaves = leaves
        self._context = context
        self.tags: dict[Origin, set[str]] = defaultdict(set)
        self.neighbours: dict[Origin, dict[int, set[str]]] = defaultdict(dict)
        """For each depth at which a path led nowhere, the names that were there."""
        self.sources_seen: set[int] = set()

    def look(self, source: int, items: Iterable[Item], wanted: Iterable[Origin]) -> None:
        self.sources_seen.add(source)
        for origin in (origin for origin in wanted if origin.source == source):
            for item in items:
                self._follow(origin, {"M": item}, 0)

    def _follow(self, origin: Origin, value: Value, depth: int) -> None:
        if depth == len(origin.steps):
            self.tags[origin].add(type_of(value))
        elif (step := origin.steps[depth]) is None:
            members = members_of(value)
            for member in [value] if members is None else members:
                self._follow(origin, member, depth + 1)
        elif found := step_into(value, step):
            self._follow(origin, found, depth + 1)
        elif len(names := self.neighbours[origin].setdefault(depth, set())) < _MOST_NAMES:
            names.update(value.get("M", ()))

    def types(self, origins: Iterable[Origin]) -> set[str]:
        return set().union(*(self.tags[origin] for origin in origins))

    def settle(
        self, in_doubt: Callable[[], set[Origin]], is_thorough: bool, is_complete: bool
    ) -> None:
        """Read on, a batch from each source in turn, until no doubt or no item is left."""
        readers: dict[int, Iterator[list[Item]]] = {}
        ended: set[int] = set()
        while wanted := {origin for origin in in_doubt() if origin.source not in ended}:
            for source in {origin.source for origin in wanted}:
                if source not in readers:
                    readers[source] = self._items(self._leaves[source], is_thorough, is_complete)
                if (items := next(readers[source], None)) is None:
                    ended.add(source)
                elif items:
                    self.look(source, items, wanted)

    def _items(self, leaf: Leaf, is_thorough: bool, is_complete: bool) -> Iterator[list[Item]]:
        """The items that the statement read, without its filter; if those are few, a sample too."""
        context, read = self._context, self._context.stats.items_read
        is_local = context.backend.is_local
        most: int | None = read if is_local or is_thorough else min(read, GLANCE)
        if is_thorough and not is_complete:
            most = None
        unfiltered = replace(leaf, filter=None, attributes=None)
        if not isinstance(unfiltered, Scan):
            yield from _first(unfiltered, context, max(most, SAMPLE) if most else most)
            return
        table, index = unfiltered.table, unfiltered.index
        whole = Scan(table, table.primary)
        if not unfiltered.has_known_keys:  # which items a join looked up is not kept
            most = GLANCE if not is_thorough else None if is_local else max(read, SAMPLE)
            yield from _first(whole, context, most)
            return
        count = 0
        for items in _first(replace(unfiltered, fetch=index.projection != "ALL"), context, most):
            count += len(items)
            yield items
        was_whole = type(leaf) is Scan and index is table.primary and (most is None or count < most)
        if is_thorough and count < SAMPLE and not was_whole:
            yield from _first(whole, context, SAMPLE)


def glance(leaf: Leaf, context: Context) -> list[Item]:
    """The first few items of a leaf, in a read that is not the statement's."""
    return next(filter(None, _first(leaf, context, 1)), [])


def _first(leaf: Leaf, context: Context, most: int | None) -> Iterator[list[Item]]:
    count = 0
    for items in leaf.items(context.aside(), 8) if most != 0 else ():
        yield items
        if most is not None and (count := count + len(items)) >= most:
            return
