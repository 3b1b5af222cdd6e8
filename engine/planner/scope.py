"""Scopes: which source, and which path in it, a name stands for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from partiql.engine.errors import ValidationException, refuse
from partiql.engine.executor.operators import Extend, Operator, Project, operators_in
from partiql.engine.executor.run import Run
from partiql.engine.executor.scan import Guard, SourceRead
from partiql.engine.executor.sources import Source, TableSource
from partiql.engine.executor.stars import Output, row_map
from partiql.engine.expressions.bound import (
    Aside,
    Column,
    Decode,
    Field,
    Outer,
    Unqualified,
    column,
    computed,
)
from partiql.engine.expressions.compiler import ambiguous
from partiql.engine.statement_cache import Template
from partiql.grammar import nodes
from partiql.grammar import statements as ast
from partiql.grammar.nodes import Expr, Path, Span, Step, walk
from partiql.grammar.printer import to_sql

WIDENS, STORES = "widens", "stores"


class Effect(NamedTuple):
    """What it would mean for a write if something went wrong at one place in it.

    A sign is 1 if the write could then only take fewer items, -1 if only more, and else 0.
    """

    rows: int = 1
    """The sign of losing a row here, as an unknown condition does."""
    falsehood: int = 1
    """The sign of a test here turning from true to false. It changes under each NOT."""
    risk: str | None = None
    """For a value that turns out absent: WIDENS or STORES, or None if that is harmless."""

    def of_rows(self, sign: int) -> Effect:
        return Effect(sign, sign, self.risk)

    def of_operand(self, sign: int) -> Effect:
        """For the operand of a test, which its absence decides in the direction of this sign."""
        return Effect(0, 0, None if sign == 1 else self.risk or WIDENS)


class Binding:
    """What all parts of one statement share while it is bound and optimized."""

    def __init__(self, run: Run, template: Template, is_strict: bool, is_write: bool) -> None:
        self.run = run
        """The first run. It gives the tables and their profiles, and no plan may keep it."""
        self.template = template
        self.is_strict = is_strict
        """Whether names are read as DynamoDB reads them, where a table's name qualifies nothing."""
        self.is_write = is_write
        self.slot_count = template.parameter_count + len(template.literals)
        self.subplans: dict[int, Operator] = {}
        self.tables: list[TableSource] = []
        self.profiled: dict[Source, frozenset[str]] = {}
        """For each source whose profile settled a bare name, the names that were asked about."""
        self.sizes: dict[Source, int] = {}
        """How many items the order of the joins took each source to have."""
        self.refusals: dict[int, str] = {}
        self.qualifier: Path | None = None
        """The first path that used a table's own name as its alias."""

    def new_slot(self, value: Expr) -> Outer:
        self.slot_count += 1
        return Outer(Aside(value), slot=self.slot_count - 1, span=value.span)

    def add_subplan(self, plan: Operator) -> int:
        self.subplans[number := len(self.subplans) + 1] = plan
        return number


def outer_values(plan: Operator) -> list[Outer]:
    """The slots that a plan reads, and that something outside it must set."""
    operators = list(operators_in(plan))
    own = {slot for operator in operators for slot in getattr(operator, "slots", ())}
    found = (node for operator in operators for node in walk(*operator.expressions()))
    return list({n.slot: n for n in found if isinstance(n, Outer) and n.slot not in own}.values())


class Extension:
    """Gives expressions fields of their own, in one operator above a plan."""

    def __init__(self, plan: Operator) -> None:
        self.plan = Extend(plan, [])

    def column(self, expr: Expr) -> Expr:
        """A whole item stays in its stored form, and is decoded only where it is looked into."""
        if isinstance(expr, Column | Decode):
            return expr
        return self.stored(expr)

    def stored(self, expr: Expr) -> Column:
        if isinstance(expr, Column):
            return expr
        if (known := self.find(expr)) is None:
            self.plan.added.append(known := computed(expr))
        return column(known, expr)

    def find(self, expr: Expr) -> Field | None:
        return next((f for f in self.plan.added if f.definitions[0] == expr), None)


class BoundQuery(Struct, eq=False):
    """A plan, and the select list that is still to be computed from its rows."""

    plan: Operator
    outputs: list[Output]
    is_value: bool = False
    """Whether its rows are bare values, as those of SELECT VALUE are."""
    star: Relation | None = None
    """The source of its one `*`, if a name that it does not list is simply that source's."""
    key: list[tuple[Field, str | None]] = []
    """The fields that tell its rows apart, each with its tag if that is known."""

    @property
    def names(self) -> list[str]:
        return [output.name for output in self.outputs if not output.spreads]

    @property
    def is_open(self) -> bool:
        """Whether a star lets the rows have more columns than `names`."""
        return any(output.spreads for output in self.outputs)

    def whole(self) -> Expr:
        """Each row as one value."""
        first, *others = self.outputs
        is_just_star = first.spreads and not (others or first.excluded or first.name)
        return first.expr if self.is_value or is_just_star else row_map(self.outputs)

    def projected(self) -> Project:
        """Its columns or, if the rows decide those, one map."""
        if self.is_open:
            return Project(self.plan, [self.whole()])
        titles = [None if o.is_generated or self.is_value else o.name for o in self.outputs]
        return Project(self.plan, [output.expr for output in self.outputs], titles)


class Relation:
    """One source of a FROM clause, as names see it."""

    def __init__(self, alias: str, span: Span, whole: Expr | SourceRead) -> None:
        self.alias = alias
        self.span = span
        self.has_alias = True
        """False if `alias` is just the name of its table, file or common table."""
        self._whole = whole
        self.read = whole if isinstance(whole, SourceRead) else None
        self.source = self.read.source if self.read else None
        """Where a sample of its items can be had."""
        self.columns: dict[str, Expr] = {}
        """The names that it is sure to have."""
        self.generated: set[str] = set()
        """Those of them that we made up, such as `_2`."""
        self.is_open = True
        """Whether it may have other names too, which only the data can tell."""
        self.is_value = False
        self.plan: Operator | None = None
        """What gives its own rows, unless those depend on the sources before it."""
        self.position: str | None = None
        self.inner: Relation | None = None
        """For a subquery with one star, the source of that star."""
        self.excluded: frozenset[str] = frozenset()
        self.paths: Extension | None = None
        """Where the paths into its computed values are read."""

    @property
    def may_hide_attribute(self) -> bool:
        """Whether its items might have an attribute with its name, which nobody chose as one."""
        return not self.has_alias and self.is_open and not self.is_value

    def whole(self, written: Expr) -> Expr:
        if isinstance(self._whole, SourceRead):
            return Decode(column(self._whole.field(()), written), span=written.span)
        return rewritten(self._whole, written)

    def member(self, steps: tuple[Step, ...], written: Expr) -> Expr:
        """A path into it. That is MISSING if it cannot have the path."""
        if not steps:
            return self.whole(written)
        if steps[0] in self.columns:
            return self._into(self.columns[str(steps[0])], steps[1:], written)
        can_have = self.is_open and (self.is_value or isinstance(steps[0], str))
        if not can_have or steps[0] in self.excluded:
            return nodes.Missing(span=written.span)
        if self.read:
            return column(self.read.field(steps), written)
        if self.inner:
            return self.inner.member(steps, written)
        return self._into(self.whole(written), steps, written)

    def _into(self, value: Expr, steps: tuple[Step, ...], written: Expr) -> Expr:
        found = extended(value, steps, written)
        if isinstance(found, nodes.Subscript) and self.paths:
            found = rewritten(self.paths.stored(found), written)
            found.field.path = steps  # type: ignore[attr-defined]
        return found

    def innermost_read(self, name: str) -> SourceRead | None:
        """The table or file that would give it an attribute of this name."""
        if name in self.excluded or name in self.columns:
            return None
        return self.inner.innermost_read(name) if self.inner else self.read


def rewritten(value: Expr, written: Expr) -> Expr:
    """The same value under another spelling."""
    if isinstance(value, Decode):
        return Decode(rewritten(value.stored, written), span=written.span)
    return column(value.field, written) if isinstance(value, Column) else value


def extended(value: Expr, steps: tuple[Step, ...], written: Expr) -> Expr:
    """A bound expression followed by more steps."""
    base = value.stored if isinstance(value, Decode) else value
    if steps and isinstance(base, Column) and (read := base.field.read):
        path = (*(base.field.path or ()), *steps)
        if isinstance(path[0], str):
            return column(read.field(path), written)
    for step in steps:
        index = {"S": step} if isinstance(step, str) else {"N": str(step)}
        value = nodes.Subscript(value, nodes.Constant(index), span=written.span)
    return rewritten(value, written)


@dataclass
class Correlation:
    """The way from a subquery to the scope around it, and the values that have come that way."""

    scope: Scope
    bindings: list[Expr] = field(default_factory=list)
    slots: list[Outer] = field(default_factory=list)

    def imported(self, value: Expr, binding: Binding) -> Outer:
        """The slot in which the subquery finds a value of the query around it."""
        if value not in self.bindings:
            self.bindings.append(value)
            self.slots.append(binding.new_slot(value))
        return replace(self.slots[self.bindings.index(value)], span=value.span)


class Scope:
    """The names of one query."""

    def __init__(self, correlation: Correlation | None) -> None:
        self.correlation = correlation
        self.relations: list[Relation] = []
        self.variables: dict[str, Expr] = {}
        """What AT, LET and GROUP BY have named."""
        self.merged: dict[str, Expr] = {}
        """The columns of USING, which both sides of a join share."""
        self.excluded: Relation | None = None
        """In ON CONFLICT, the proposed item. Its name takes any case, and no bare name means it."""
        self.is_single = False
        """Whether the query has one source, so that a table's bare name is an attribute."""
        self.ties: list[set[Relation]] = []
        """For each condition, the sources that it names."""
        self._named: list[Relation] = []

    def add(self, relation: Relation) -> None:
        self._check_new(relation.alias, relation.span)
        self.relations.append(relation)

    def define(self, name: str, value: Expr, span: Span) -> None:
        self._check_new(name, span)
        self.variables[name] = value

    def _check_new(self, name: str, span: Span) -> None:
        if name in self.variables or self.relation(name):
            raise refuse(f"Two sources are called {name}", span, "Give one an alias with AS.")

    def so_far(self) -> Scope:
        """What a subquery in FROM sees: neither itself, nor the sources that follow."""
        earlier = copy(self)
        earlier.relations = list(self.relations)
        return earlier

    @contextmanager
    def tying(self) -> Iterator[set[Relation]]:
        start = len(self._named)
        self.ties.append(tie := set[Relation]())
        yield tie
        tie.update(self._named[start:])

    def relation(self, alias: str) -> Relation | None:
        if self.excluded and alias.lower() == "excluded":
            return self.excluded
        return next((relation for relation in self.relations if relation.alias == alias), None)

    def outwards(self) -> Iterator[tuple[Scope, Correlation | None]]:
        """This scope and those around it, each with the correlation that leads into it."""
        scope, way = self, None
        while True:
            yield scope, way
            if (way := scope.correlation) is None:
                return
            scope = way.scope

    def qualified(self, path: Path, binding: Binding, is_own: bool) -> Expr | None:
        """What a path means if it starts with an alias or a variable of this scope."""
        if path.name in self.variables:
            return extended(self.variables[path.name], path.steps, path)
        if (relation := self.relation(path.name)) is None:
            return None
        has_member = bool(path.steps) and isinstance(path.steps[0], str)
        if not has_member and path.name in relation.columns:
            return None  # as in `WITH n(n) AS (...) SELECT n FROM n`
        if relation.may_hide_attribute:
            if binding.is_strict or not (has_member or (is_own and not self.is_single)):
                return None
            if has_member and (read := relation.read) and read.source.table:
                binding.qualifier = binding.qualifier or path
                _guard(read, path.name, partial(_table_or_map, path), only_maps=True)
        self._named.append(relation)
        return relation.member(path.steps, path)

    def unqualified(self, path: Path, binding: Binding) -> Expr | None:
        """What a path means if it starts with an attribute; None if no source could have that."""
        name = path.name
        if name in self.merged:
            return extended(self.merged[name], path.steps, path)
        sure = [relation for relation in self.relations if name in relation.columns]
        keyed = [relation for relation in sure if relation.read]
        if len(keyed or sure) > 1:
            one, two = (relation.alias for relation in (keyed or sure)[:2])
            raise ambiguous(path, f"Both {one} and {two} have it.")
        possible = keyed or [r for r in self.relations if r in sure or r.is_open]
        if len(possible) > 1:
            possible = _owners(path, possible, binding)
        self._named += possible
        candidates = [relation.member(path.parts, path) for relation in possible]
        if len(candidates) > 1:
            return Unqualified(tuple(candidates), Aside(path), span=path.span)
        return candidates[0] if candidates else None


def _owners(path: Path, relations: list[Relation], binding: Binding) -> list[Relation]:
    """Those that may have a bare name, going by their profiles. The others' scans check that."""
    name, lacking = path.name, {}
    for relation in relations:
        if read := relation.innermost_read(name):
            binding.profiled[read.source] = binding.profiled.get(read.source, frozenset()) | {name}
            if name not in read.source.profile(binding.run).names:
                lacking[relation] = read
    owners = [relation for relation in relations if relation not in lacking]
    if not any(name in owner.columns or owner.innermost_read(name) for owner in owners):
        return relations  # Nobody is known to have it, so each row decides.
    for read in lacking.values():
        _guard(read, name, partial(ambiguous, path))
    return owners


def _guard(
    read: SourceRead, name: str, error: partial[ValidationException], only_maps: bool = False
) -> None:
    if not any(g.field.path == (name,) and g.only_maps == only_maps for g in read.guards):
        read.guards.append(Guard(Field(path=(name,)), error, only_maps))


def _table_or_map(path: Path) -> ValidationException:
    written = to_sql(path)
    return refuse(
        f"{written} is ambiguous: {path.name} is the table, and a map in one of its items",
        path.span,
        f"Give the table an alias. With AS t, write t.{written} for the map's member, or "
        f"{to_sql(Path('t', path.steps))} for the attribute.",
    )


@dataclass(frozen=True)
class Clause:
    """Where an expression stands, and so what it may hold."""

    name: str
    scope: Scope
    effect: Effect = Effect()  # noqa: RUF009  It is a tuple.
    takes_aggregates: bool = False
    windows: Mapping[str, ast.Window] | None = None
    """The named windows; None if no window function may stand here."""
    aliases: Mapping[str, tuple[Expr, Expr]] = field(default_factory=dict)
    """The select list's columns that it may name, each as typed and as bound."""
    hidden_aliases: frozenset[str] = frozenset()
    """Those that it may not name."""
    expects_absence: bool = False
    is_negated: bool | None = None
    """Inside a condition, whether an odd number of NOTs are around it. None outside of one."""
    is_summed: bool = False
    """Whether its value goes into a SUM or its like, which must pass over nothing."""
