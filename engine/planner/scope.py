"""Scopes: which source, and which path in it, a name stands for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from partiql.engine.errors import ValidationException, refuse
from partiql.engine.executor.operators import Extend, Operator, Project, operators_in
from partiql.engine.executor.run import Run
from partiql.engine.executor.scan import ProfileGuard, SourceRead
from partiql.engine.executor.sources import Source, TableSource
from partiql.engine.executor.stars import SelectItem, row_map
from partiql.engine.expressions.bound import (
    ColumnRef,
    Decode,
    Field,
    Opaque,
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

UNCHANGED = "Nothing was changed. "
"""The first words of the refusal of a write."""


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
        """The bare names that were looked up in each source's profile, to find their owner."""
        self.sizes: dict[Source, int] = {}
        """How many items each source was taken to have when the joins were ordered."""
        self.refusals: dict[int, str] = {}
        """The expressions, by the `id` of their span, at which an operand of the wrong type ends
        the run and does not just give a warning. Each has the first words of its error."""
        self.qualifier: Path | None = None
        """The first path that starts with a table's own name, as `orders.total` does."""

    def new_slot(self, value: Expr) -> Outer:
        self.slot_count += 1
        return Outer(Opaque(value), slot=self.slot_count - 1, span=value.span)

    def add_subplan(self, plan: Operator) -> int:
        self.subplans[number := len(self.subplans) + 1] = plan
        return number


def outer_values(plan: Operator) -> list[Outer]:
    """The slots that a plan reads, and that an enclosing query must fill."""
    operators = list(operators_in(plan))
    own = {slot for operator in operators for slot in getattr(operator, "slots", ())}
    found = (node for operator in operators for node in walk(*operator.expressions()))
    return list({n.slot: n for n in found if isinstance(n, Outer) and n.slot not in own}.values())


def find_field(fields: list[Field], expr: Expr) -> Field | None:
    return next((field for field in fields if field.definitions[0] == expr), None)


def add_column(fields: list[Field], expr: Expr, new: Callable[[Expr], Field]) -> ColumnRef:
    """The column for an expression. It gets a `new` field unless an equal expression has one."""
    if (field := find_field(fields, expr)) is None:
        fields.append(field := new(expr))
    return column(field, expr)


class Extension:
    """Builds an Extend operator above a plan, with one field for each distinct expression."""

    def __init__(self, plan: Operator) -> None:
        self.plan = Extend(plan, [])

    def column(self, expr: Expr) -> ColumnRef:
        return expr if type(expr) is ColumnRef else add_column(self.plan.added, expr, computed)

    def column_or_item(self, expr: Expr) -> Expr:
        """Like `column`, but a whole item stays in its stored form until it is needed."""
        return expr if isinstance(expr, Decode) else self.column(expr)


class BoundQuery(Struct, eq=False):
    """A plan, and the select list that is still to be computed from its rows."""

    plan: Operator
    outputs: list[SelectItem]
    is_value: bool = False
    """Whether its rows are bare values, as those of SELECT VALUE are."""
    star: Relation | None = None
    """The source of its only `*`. An enclosing query finds the unlisted names in that source."""
    key: list[Field] = []
    """The fields that tell its rows apart: its table's key, or the keys of its groups."""

    @property
    def names(self) -> list[str]:
        return [output.name for output in self.outputs if not output.is_star]

    @property
    def is_open(self) -> bool:
        """Whether a star lets the rows have more columns than `names`."""
        return any(output.is_star for output in self.outputs)

    def whole(self) -> Expr:
        """Each row as one value."""
        first, *others = self.outputs
        is_just_star = first.is_star and not (others or first.excluded or first.name)
        return first.expr if self.is_value or is_just_star else row_map(self.outputs)

    def projected(self) -> Project:
        """The plan with its columns computed. With a star, each row is one map."""
        if self.is_open:
            return Project(self.plan, [self.whole()])
        titles = [None if o.is_generated or self.is_value else o.name for o in self.outputs]
        return Project(self.plan, [output.expr for output in self.outputs], titles)


class Relation(Struct, eq=False):
    """One source of a FROM clause: its alias, and the names that can be found in it."""

    alias: str
    span: Span
    read: SourceRead | None = None
    """Set for a table or a file."""
    row: Expr | None = None
    """For any other source, each of its rows as one value."""
    paths: Extension | None = None
    """For any other source, the operator that follows paths into its rows, such as `line.sku`."""
    source: Source | None = None
    """The table or file that a sample of its items comes from."""
    has_alias: bool = True
    """False if `alias` is just the name of its table, file or common table."""
    columns: dict[str, Expr] = {}
    """The names that it is sure to have: a table's key, or a subquery's listed columns."""
    outputs: list[SelectItem] = []
    """For a subquery, its select list."""
    is_open: bool = True
    """Whether it may have more names than `columns`, which only the data can tell."""
    is_value: bool = False
    """Whether its rows are bare values, such as the members of a list."""
    plan: Operator | None = None
    """The plan of its own rows. None if those depend on the sources before it."""
    position: str | None = None
    """The name after AT."""
    inner: Relation | None = None
    """For a subquery with one star, the source of that star."""
    excluded: frozenset[str] = frozenset()
    """The names that EXCLUDE takes out of that star."""

    @property
    def may_hide_attribute(self) -> bool:
        """In `SELECT city FROM city`, the name may mean an attribute, as nobody chose the alias."""
        return not self.has_alias and self.is_open and not self.is_value

    @property
    def generated(self) -> set[str]:
        """The names of columns that we made up, such as `_2`."""
        return {output.name for output in self.outputs if output.is_generated}

    def whole(self, written: Expr) -> Expr:
        """Its whole item or row. Here and below, `written` is what messages will show for it."""
        if self.read:
            return Decode(column(self.read.field(()), written), span=written.span)
        assert self.row
        return _shown_as(self.row, written)

    def member(self, steps: tuple[Step, ...], written: Expr) -> Expr:
        """The value at a path in its rows; MISSING if they cannot have that path."""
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
        if not (isinstance(found, nodes.Subscript) and self.paths):
            return found
        field = self.paths.column(found).field
        # Reading the path as a field makes the run note its types, so that a misspelt step gives a
        # warning.
        field.path = steps
        return column(field, written)

    def has(self, name: str, binding: Binding, lacking: list[SourceRead]) -> bool | None:
        """Whether its rows have a name, going by the profiles of the sources under its stars. None
        if only the rows can tell. Each source whose profile lacks the name joins `lacking`."""
        if name in self.columns or not self.is_open:
            return name in self.columns
        if self.read:
            source = self.read.source
            binding.profiled[source] = binding.profiled.get(source, frozenset()) | {name}
            if not (is_sampled := name in source.profile(binding.run).names):
                lacking.append(self.read)
            return is_sampled
        answers = [
            item.source and item.source.has(name, binding, lacking)
            if item.is_star
            else item.name == name
            for item in self.outputs
            if name not in item.excluded
        ]
        return any(answers) or (None if None in answers or not self.outputs else False)

    def innermost_read(self, name: str) -> SourceRead | None:
        """The table or file that an attribute of this name would come from, through any stars."""
        if name in self.excluded or name in self.columns:
            return None
        return self.inner.innermost_read(name) if self.inner else self.read


def _shown_as(value: Expr, written: Expr) -> Expr:
    if isinstance(value, Decode):
        return Decode(_shown_as(value.stored, written), span=written.span)
    return column(value.field, written) if isinstance(value, ColumnRef) else value


def extended(value: Expr, steps: tuple[Step, ...], written: Expr) -> Expr:
    """A bound expression followed by more steps. A scan reads a path into its items directly."""
    base = value.stored if isinstance(value, Decode) else value
    if steps and isinstance(base, ColumnRef) and (read := base.field.read):
        path = (*(base.field.path or ()), *steps)
        if isinstance(path[0], str):
            return column(read.field(path), written)
    for step in steps:
        index = {"S": step} if isinstance(step, str) else {"N": str(step)}
        value = nodes.Subscript(value, nodes.Constant(index), span=written.span)
    return _shown_as(value, written)


class Correlation(Struct):
    """Links a subquery to the enclosing query's scope, and lists the values that it takes there."""

    scope: Scope
    bindings: list[Expr] = []
    slots: list[Outer] = []

    def imported(self, value: Expr, binding: Binding) -> Outer:
        """The slot in which the subquery finds a value of the enclosing query."""
        if value not in self.bindings:
            self.bindings.append(value)
            self.slots.append(binding.new_slot(value))
        return replace(self.slots[self.bindings.index(value)], span=value.span)


class Scope(Struct, eq=False):
    """The names of one query."""

    correlation: Correlation | None = None
    relations: list[Relation] = []
    is_single: bool = False
    """Whether the query has one source. Then a table's bare name is an attribute, not its item."""
    excluded: Relation | None = None
    """In ON CONFLICT, the proposed item. Its alias takes any case, and no bare name means it."""
    variables: dict[str, Expr] = {}
    """The names that AT, LET and GROUP BY define."""
    merged: dict[str, Expr] = {}
    """The columns of USING, which both sides of a join share."""
    ties: list[set[Relation]] = []
    """For each condition, the sources that it names. Every name is added to the last set."""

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
        """The scope that a subquery in FROM sees: without itself and the sources that follow."""
        earlier = copy(self)
        earlier.relations = list(self.relations)
        return earlier

    def relation(self, alias: str) -> Relation | None:
        if self.excluded and alias.lower() == "excluded":
            return self.excluded
        return next((relation for relation in self.relations if relation.alias == alias), None)

    def outwards(self) -> Iterator[Scope]:
        """This scope, and then those of the enclosing queries."""
        yield self
        if self.correlation:
            yield from self.correlation.scope.outwards()

    def resolve(self, path: Path, binding: Binding) -> tuple[Expr | None, Scope, bool]:
        """What a path means, the scope that has it, and whether it is bare: without an alias.

        An alias of any enclosing query comes before an attribute, but not before a listed column.
        """
        is_column = not path.steps and any(path.name in r.columns for r in self.relations)
        for scope in [self] if is_column else self.outwards():
            if found := scope.qualified(path, binding, is_own=scope is self):
                return found, scope, False
        has_passed_items = False
        for scope in self.outwards():
            if found := scope.unqualified(path, binding):
                if has_passed_items:
                    raise _outer_name_without_alias(path, scope)
                return found, scope, True
            has_passed_items |= any(not relation.is_value for relation in scope.relations)
        return None, self, True

    def imported(self, value: Expr, owner: Scope, binding: Binding) -> Expr:
        """A value of this scope or an enclosing one, as the expressions of this query read it."""
        for scope in () if isinstance(value, nodes.Missing) else self.outwards():
            if scope.correlation and scope.correlation.scope is owner:
                return scope.correlation.imported(value, binding)
        return value

    def qualified(self, path: Path, binding: Binding, is_own: bool) -> Expr | None:
        """What a path means if it starts with an alias or a variable of this scope.

        `is_own` is false if the path stands in a subquery.
        """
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
        self._tie(relation)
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
        self._tie(*possible)
        candidates = [relation.member(path.parts, path) for relation in possible]
        if len(candidates) > 1:
            return Unqualified(tuple(candidates), Opaque(path), span=path.span)
        return candidates[0] if candidates else None

    def _tie(self, *relations: Relation) -> None:
        if self.ties:
            self.ties[-1].update(relations)


def _owners(path: Path, relations: list[Relation], binding: Binding) -> list[Relation]:
    """The sources that may have a bare name, going by their profiles.

    A profile is only a sample, so the scan of each other source fails if it meets the name.
    """
    lacking: dict[Relation, list[SourceRead]] = {relation: [] for relation in relations}
    answers = {own: own.has(path.name, binding, reads) for own, reads in lacking.items()}
    if not any(answers.values()):
        return relations  # No source is known to have the name, so each row decides.
    for relation, answer in answers.items():
        for read in lacking[relation] if answer is False else ():
            _guard(read, path.name, partial(ambiguous, path))
    return [relation for relation, answer in answers.items() if answer is not False]


def _guard(
    read: SourceRead, name: str, error: Callable[[], ValidationException], only_maps: bool = False
) -> None:
    if not any(g.field.path == (name,) and g.only_maps == only_maps for g in read.guards):
        read.guards.append(ProfileGuard(Field(path=(name,)), error, only_maps))


def _table_or_map(path: Path) -> ValidationException:
    written = to_sql(path)
    return refuse(
        f"{written} is ambiguous: {path.name} is the table, and a map in one of its items",
        path.span,
        f"Give the table an alias. With AS t, write t.{written} for the map's member, or "
        f"{to_sql(Path('t', path.steps))} for the attribute.",
    )


def _outer_name_without_alias(path: Path, owner: Scope) -> ValidationException:
    """SQL allows this, and then `id IN (SELECT id FROM t)` always holds if `t` has no `id`."""
    likely = sorted(owner.relations, key=lambda r: (path.name not in r.columns, not r.is_open))
    outer = to_sql(Path(likely[0].alias if likely else "alias", path.parts))
    advice = f"For the enclosing query's, write {outer}."
    return refuse(f"There is no column {as_typed(path)}. {advice}", path.span)


def as_typed(path: Path) -> str:
    """The path for a message, in double quotes if the user typed those."""
    text = to_sql(path)
    return f'"{text}"' if is_quoted(path) and text == path.name else text


def is_quoted(path: Path) -> bool:
    return path.span.length >= len(path.name) + 2


class Clause(Struct, frozen=True):
    """Where an expression stands, such as WHERE, and so what it may hold."""

    name: str
    scope: Scope
    takes_aggregates: bool = False
    windows: Mapping[str, ast.Window] | None = None
    """The named windows; None if no window function may stand here."""
    aliases: Mapping[str, SelectItem] = {}
    """The select list's columns that it may name, as ORDER BY may."""
    hidden_aliases: frozenset[str] = frozenset()
    """The select list's aliases where they may not be named, as in WHERE."""
    expects_absence: bool = False
    """True under IS MISSING, `coalesce` and the like, where a name may be absent from all items."""
