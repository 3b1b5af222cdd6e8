"""Scopes: which source, and which path in it, a name stands for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field

from msgspec.structs import replace

from partiql.engine.errors import refuse
from partiql.engine.executor.operators import FileReader
from partiql.engine.expressions.bound import Column, Outer, Unqualified, Written
from partiql.engine.planner.logical import Query, Source, TableSource
from partiql.engine.statement_cache import Template
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.schema import Table
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Expr, Path, Span, Step


class Environment:
    """What all parts of one statement's plan share."""

    def __init__(
        self, backend: Backend, template: Template, files: FileReader | None, is_strict: bool
    ) -> None:
        self.backend = backend
        self.template = template
        self.files = files
        self.is_strict = is_strict
        """Whether names are read as DynamoDB reads them, where a table's name qualifies nothing."""
        self.slot_count = template.parameter_count + len(template.literals)
        self.subquery_count = 0
        self.tables: list[Table] = []
        self.sources: list[Source] = []
        self.outer_values: dict[int, Expr] = {}
        """By slot, what an enclosing query puts there."""
        self.is_reusable = True
        """False if the plan rests on the items, and not only on the schema."""

    def new_slot(self, written: Expr) -> Outer:
        self.slot_count += 1
        return Outer(Written(written), slot=self.slot_count - 1, span=written.span)

    def finish(self) -> None:
        """A plan outlives the snapshot that it was made on, and must not keep that open."""
        del self.backend

    def register(self, source: Source) -> None:
        source.number = len(self.sources)
        self.sources.append(source)


@dataclass
class Correlation:
    """The way from a subquery to the scope around it, and the values that have come that way."""

    scope: Scope
    depth: int
    """How many queries enclose the subquery."""
    bindings: list[Expr] = field(default_factory=list)
    slots: list[Outer] = field(default_factory=list)


class Scope:
    """The names of one query."""

    def __init__(self, correlation: Correlation | None) -> None:
        self.correlation = correlation
        self.sources: list[Source] = []
        self.variables: dict[str, Expr] = {}
        """What AT, LET and GROUP BY have named."""
        self.merged: dict[str, Expr] = {}
        """The columns of USING, which both sides of a join share."""
        self.qualified_only: set[str] = set()
        """The aliases whose attributes no bare name stands for."""
        self.owners: dict[str, set[int]] = {}
        """For a bare name, the tables that were found not to have it."""
        self.is_single = False
        """Whether the query has one source, so that a table's bare name is an attribute."""

    def add(self, source: Source) -> None:
        self._check_new(source.alias, source.span)
        self.sources.append(source)

    def define(self, name: str, value: Expr, span: Span) -> None:
        self._check_new(name, span)
        self.variables[name] = value

    def _check_new(self, name: str, span: Span) -> None:
        if name in self.variables or self.source(name):
            raise refuse(f"Two sources are called {name}", span, "Give one an alias with AS.")

    def so_far(self) -> Scope:
        """What a subquery in FROM sees: neither itself, nor the sources that follow."""
        earlier = copy(self)
        earlier.sources = list(self.sources)
        return earlier

    def source(self, alias: str) -> Source | None:
        return next((source for source in self.sources if source.alias == alias), None)

    def outwards(self) -> Iterator[tuple[Scope, Correlation | None]]:
        """This scope and those around it, each with the correlation that leads into it."""
        scope, way = self, None
        while True:
            yield scope, way
            if (way := scope.correlation) is None:
                return
            scope = way.scope

    def qualified(self, path: Path, environment: Environment, is_own: bool) -> Expr | None:
        """What a path means if it starts with an alias or a variable of this scope."""
        if path.name in self.variables:
            return extended(self.variables[path.name], path.steps, path)
        if (source := self.source(path.name)) is None:
            return None
        has_member = bool(path.steps) and isinstance(path.steps[0], str)
        if not has_member and path.name in source.columns:
            return None  # as in `WITH n(n) AS (...) SELECT n FROM n`
        if source.may_hide_attribute:
            if environment.is_strict or not (has_member or (is_own and not self.is_single)):
                return None
            if has_member and isinstance(source, TableSource):
                source.qualifier = source.qualifier or path
        return member_of(source, path.steps, path)

    def unqualified(self, path: Path) -> Expr | None:
        """What a path means if it starts with an attribute; None if no source could have that."""
        name = path.name
        if name in self.merged:
            return extended(self.merged[name], path.steps, path)
        sources = [source for source in self.sources if source.alias not in self.qualified_only]
        sure = [source for source in sources if name in source.columns]
        keyed: list[Source] = [source for source in sure if isinstance(source, TableSource)]
        if len(keyed or sure) > 1:
            one, two = (source.alias for source in (keyed or sure)[:2])
            message = f"{name} is ambiguous: put its table's alias before it"
            raise refuse(message, path.span, f"Both {one} and {two} have it.")
        lacking = self.owners.get(name, ())
        possible = keyed or [
            s for s in sources if s in sure or (s.is_open and s.number not in lacking)
        ]
        candidates = [member_of(source, path.parts, path) for source in possible]
        if len(candidates) > 1:
            return Unqualified(tuple(candidates), Written(path), span=path.span)
        return candidates[0] if candidates else None


@dataclass(frozen=True)
class Clause:
    """Where an expression stands, and so what it may hold."""

    name: str
    scope: Scope
    takes_aggregates: bool = False
    windows: Mapping[str, ast.Window] | None = None
    """The named windows; None if no window function may stand here."""
    aliases: Mapping[str, tuple[Expr, Expr]] = field(default_factory=dict)
    """The select list's columns that it may name, each as typed and as bound."""
    hidden_aliases: frozenset[str] = frozenset()
    """Those that it may not name."""
    expects_absence: bool = False


def member_of(source: Source, steps: tuple[Step, ...], written: Expr) -> Expr:
    """A path into a source. It is MISSING if the source cannot have it."""
    if not steps:
        place = source.root
    elif steps[0] in source.columns:
        place = source.columns[str(steps[0])] + steps[1:]
    elif source.is_open and (source.root or isinstance(steps[0], str)):
        place = source.root + steps
    else:
        return nodes.Missing(span=written.span)
    return Column(source.number, place, Written(written), span=written.span)


def extended(value: Expr, steps: tuple[Step, ...], written: Expr) -> Expr:
    """A bound expression followed by more steps."""
    if isinstance(value, Column):
        return replace(
            value, steps=value.steps + steps, written=Written(written), span=written.span
        )
    for step in steps:
        index = {"S": step} if isinstance(step, str) else {"N": str(step)}
        value = nodes.Subscript(value, nodes.Constant(index), span=written.span)
    return value


def import_value(
    value: Expr, written: Expr, way: Correlation, enclosing: list[Query], environment: Environment
) -> Outer:
    """The slot in which a subquery finds a value of the query around it."""
    if value not in way.bindings:
        way.bindings.append(value)
        way.slots.append(slot := environment.new_slot(written))
        environment.outer_values[slot.slot] = value
    slot = way.slots[way.bindings.index(value)]
    for query in enclosing[way.depth :]:
        query.outer[slot.slot] = slot
    return slot
