"""Slips: a name that no item has, types that never agree, and a string typed for a name.

Items have no schema, so only they can tell a slip from an optional attribute. Nearly always the
first items that a statement reads settle every doubt. Only otherwise are items read again.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from partiql.engine.errors import AccessDeniedException, ValidationException, refuse
from partiql.engine.executor.operators import Context
from partiql.engine.executor.scan import Leaf, Scan
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions.bound import Outer
from partiql.engine.expressions.evaluate import choices_of, constant, is_fixed, value_of
from partiql.engine.expressions.key_predicates import key_condition
from partiql.engine.planner.lineage import GLANCE, Lineage, Origin, Survey, glance
from partiql.engine.planner.logical import TARGET
from partiql.engine.planner.scope import Environment, Scope
from partiql.engine.values.model import Item, type_of
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Path, Span, conjuncts, walk
from partiql.grammar.printer import TYPE_NOUNS, to_sql
from partiql.grammar.syntax_errors import near_miss
from partiql.grammar.tokens import quote_name, quote_string

_PATH_IN_A_NAME = re.compile(r"([^.\[]+)([.\[].+)")


class NameUse(NamedTuple):
    path: Path
    bound: Expr
    scope: Scope
    enclosing: list[Scope]
    """Where else SQL would look for it, if it is a bare name."""
    is_alias: bool = False
    """Whether the select list has this name, which SQL would let it mean."""
    expects_absence: bool = False
    meant: Path | None = None
    """It with an alias in place of its first name, if SQL would take that for the alias."""


class Uses:
    """What the binder has seen that might be a slip."""

    def __init__(self) -> None:
        self.names: list[NameUse] = []
        self.comparisons: list[tuple[Expr, Expr, Expr, bool]] = []
        self.subjects: list[tuple[str, Expr, bool]] = []
        """The name and subject of each test of fixed values, and whether it chooses rows."""
        self.targets: dict[Path, str] = {}
        """What an UPDATE assigns to or removes, with the action's verb."""
        self.whole_items: list[tuple[Path, Expr]] = []
        """Each alias that stands for a source's item, with the attribute that it would hide."""
        self.tests_null = False

    def compared(self, test: Expr, left: Expr, right: Expr, with_members: bool = False) -> None:
        self.comparisons.append((test, left, right, with_members))


class Slip(NamedTuple):
    message: str
    span: Span
    is_refused: bool = False
    """Whether even a read is refused for it."""
    is_never_written: bool = False
    """Whether a write is refused for it even if it would change nothing."""
    is_harmless: bool = False
    """Whether a write goes ahead in spite of it."""


class _Name(NamedTuple):
    use: NameUse
    origins: frozenset[Origin]
    outer: frozenset[Origin] | None
    """Where an enclosing query might have it; None if it surely does."""


class _Side(NamedTuple):
    """One side of a comparison. Its types are known beforehand, or else the items or a run tell."""

    expr: Expr
    tags: frozenset[str] = frozenset()
    origins: frozenset[Origin] = frozenset()
    is_listed: bool = False


def as_typed(path: Path) -> str:
    text = to_sql(path)
    return f'"{text}"' if _is_quoted(path) and text == path.name else text


def string_hint(path: Path) -> str:
    return f"Strings take single quotes: {quote_string(path.name)}."


def _is_quoted(path: Path) -> bool:
    return path.span.length >= len(path.name) + 2


class SlipCheck:
    """The doubts of one plan, and how a run settles them."""

    def __init__(self, uses: Uses, environment: Environment, leaves: Mapping[int, Leaf]) -> None:
        lineage = Lineage(environment, leaves)
        self._leaves = leaves
        self._subjects = uses.subjects
        self._key_types = {
            Origin(number, (attribute.name,)): attribute.type
            for number, leaf in leaves.items()
            if isinstance(leaf, Scan)
            for attribute in leaf.table.primary.key
        }
        self._demanded = {
            Origin(n, (name,)) for n, leaf in leaves.items() for name in _demanded(leaf)
        }
        traced = [(use, lineage.origins(use.bound)) for use in uses.names]
        expected = {origins or use.path for use, origins in traced if use.expects_absence}
        self._names = [
            _Name(use, origins, _outer_origins(use, lineage))
            for use, origins in traced
            if origins is not None and (origins or use.path) not in expected
            if self._key_types.keys().isdisjoint(origins)
        ]
        sides = (
            (test, _side(lineage, a), _side(lineage, b, listed))
            for test, a, b, listed in uses.comparisons
        )
        self._comparisons = [(test, one, two) for test, one, two in sides if one and two]
        self._hidden = {
            origin: path
            for path, hidden in uses.whole_items
            for origin in lineage.origins(hidden) or ()
        }
        self._targets = uses.targets
        paths = (*uses.targets, *(use.path for use in uses.names))
        self._spelt = {part for path in paths for part in path.parts[:2]}
        self._expected_absent = {use.path.parts[-1] for use in uses.names if use.expects_absence}
        self.may_refuse_read = bool(self._names or self._subjects)
        self.may_refuse_write = bool(
            self.may_refuse_read or self._comparisons or self._targets or self._hidden
        )

    def check_read(self, context: Context, is_complete: bool) -> bool:
        """Refuse a name that SQL would bind otherwise. True once no later item could show one."""
        names = self._unmet(context)
        if not (names or self._subjects):
            return True
        slips = [slip for slip in self._quoted_names(context) if slip.is_refused]
        if not (names or slips) or context.dynamodb_accepted():
            return True
        if not slips and (context.stats.items_read or not all(name.origins for name in names)):
            suspected = self._find(context, names, [], False, is_complete)
            if any(slip.is_refused for slip in suspected):
                slips = self._find(context, names, [], True, is_complete)
        for slip in slips:
            if slip.is_refused and not context.dynamodb_accepts():
                raise refuse(slip.message, slip.span)
        return False

    def slips(self, context: Context, is_complete: bool = True) -> list[Slip]:
        found = self._find(context, self._unmet(context), self._comparisons, True, is_complete)
        hidden, misnamed = self._hidden_attributes(context), self._misnamed_targets(context)
        return [*self._quoted_names(context), *hidden, *found, *misnamed]

    def _hidden_attributes(self, context: Context) -> Iterator[Slip]:
        """PartiQL takes a name for a source before an attribute, and SQL the other way round."""
        for origin, path in self._hidden.items():
            items = context.first_batches.get(origin.source)
            if items and origin.steps == path.parts and _any_has(items, path.name):
                name = to_sql(path)
                message = (
                    f"{name} is a source's whole item. For its attribute, write {name}.{name}."
                )
                yield Slip(message, path.span, is_harmless=True)

    def _misnamed_targets(self, context: Context) -> Iterator[Slip]:
        """An UPDATE may add any attribute, but one that is like another was not meant to be new."""
        known = _names_in(context.first_batches.get(TARGET, ()))
        new = [path for path in self._targets if path.name not in known]
        if new and known and isinstance(leaf := self._leaves.get(TARGET), Scan) and leaf.attributes:
            # The statement itself has read only the attributes that it uses.
            whole = replace(leaf, filter=None, attributes=None) if leaf.has_known_keys else None
            with suppress(AccessDeniedException):
                known |= _names_in(glance(whole or Scan(leaf.table, leaf.table.primary), context))
        for path in (path for path in new if path.name not in known):
            if alike := sorted(name for name in known if name.casefold() == path.name.casefold()):
                # A statement that has both spellings, as one that renames does, means them.
                is_meant = self._spelt.intersection(alike) or path.name in self._expected_absent
                if not (is_meant or self._any_item_has(path.name, context)):
                    typed, meant = as_typed(path), to_sql(Path(alike[0], path.steps))
                    advice = f" To add it anyway, use the condition {typed} IS MISSING."
                    advice *= self._targets[path] != "REMOVE"
                    message = f"No item read has {typed}. Did you mean {meant}?{advice}"
                    yield Slip(message, path.span, True)
            elif (found := _PATH_IN_A_NAME.fullmatch(path.name)) and (
                "[" in path.name or found[1] in known
            ):
                yield Slip(_one_name_hint(found), path.span, is_harmless=True)

    def _any_item_has(self, name: str, context: Context) -> bool:
        if context.stats.items_written:
            return False  # It would find what the statement itself has just written.
        survey, origin = Survey(self._leaves, context), Origin(TARGET, (name,))
        with suppress(AccessDeniedException):
            survey.settle(lambda: set() if survey.tags[origin] else {origin}, True, True)
        return bool(survey.tags[origin])

    def _unmet(self, context: Context) -> list[_Name]:
        """The names that the first items read do not show to exist."""
        unmet, first_batches = [], context.first_batches
        for name in self._names:
            for origin in name.origins:
                items = first_batches.get(origin.source)
                if items and (
                    (len(origin.steps) == 1 and _any_has(items, origin.steps[0]))
                    or origin in self._demanded
                ):
                    break
            else:
                unmet.append(name)
        return unmet

    def _find(
        self,
        context: Context,
        names: list[_Name],
        comparisons: list[tuple[Expr, _Side, _Side]],
        is_thorough: bool,
        is_complete: bool,
    ) -> list[Slip]:
        survey = Survey(self._leaves, context)
        for origin, tag in self._key_types.items():
            survey.tags[origin].add(tag)
        pairs = [
            (test, _valued(one, context), _valued(two, context)) for test, one, two in comparisons
        ]

        def types(side: _Side) -> set[str]:
            return (survey.types(side.origins) | side.tags) - {"NULL"}

        def in_doubt() -> set[Origin]:
            names[:] = [name for name in names if not survey.types(name.origins)]
            pairs[:] = [
                (test, one, two)
                for test, one, two in pairs
                if (one.origins or one.tags)
                and (two.origins or two.tags)
                and not types(one) & types(two)
            ]
            doubts = {origin for _, *sides in pairs for side in sides for origin in side.origins}
            for name in names:
                outer = name.outer or frozenset()
                doubts |= name.origins | (frozenset() if survey.types(outer) else outer)
            return doubts - self._key_types.keys()

        names = names.copy()
        if not (in_doubt() or names or pairs):
            return []
        for source, items in context.first_batches.items():
            survey.look(source, items[:GLANCE], in_doubt())
        try:
            survey.settle(in_doubt, is_thorough, is_complete)
        except AccessDeniedException:  # Without the right to scan, nothing can be told.
            return []
        in_doubt()

        told: dict[object, Slip] = {}
        for name in names:
            if not name.origins or any(o.source in survey.sources_seen for o in name.origins):
                slip = self._name_slip(name, survey, is_thorough)
                if slip.is_refused or (name.origins or name.use.path) not in told:
                    told[name.origins or name.use.path] = slip
        for test, one, two in pairs:
            if types(one) and types(two):
                slip = _type_slip(test, one, types(one), two, types(two), context)
                told[slip.message] = slip
        return list(told.values())

    def _name_slip(self, name: _Name, survey: Survey, guesses: bool) -> Slip:
        """With `guesses`, it takes the time to look for a name that is spelt nearly alike."""
        path, typed = name.use.path, as_typed(name.use.path)
        places = sorted({_place(self._leaves[origin.source]) for origin in name.origins})
        lead = (
            f"No item read from {' or '.join(places)} has {typed}."
            if places
            else f"There is no column {typed}."
        )
        columns = {column for source in name.use.scope.sources for column in source.columns}
        if name.use.is_alias and path.name not in columns:
            advice = (
                "Repeat its expression here, or put the query in a subquery and use it outside."
            )
            return Slip(
                f"{lead} {path.name} is an alias of the select list. {advice}", path.span, True
            )
        if name.use.meant:
            return Slip(f"{lead} Did you mean {to_sql(name.use.meant)}?", path.span, True)
        if name.outer is None or survey.types(name.outer):
            owners = (s for scope in name.use.enclosing for s in scope.sources)
            alias = next(
                (
                    s.alias
                    for s in owners
                    if path.name in s.columns
                    or any(o.source == s.number and survey.tags[o] for o in name.outer or ())
                ),
                "alias",
            )
            outer = to_sql(Path(alias, path.parts))
            return Slip(f"{lead} The enclosing query has it: write {outer}.", path.span, True)

        # The step that led nowhere, counted from the end, and the names that stood in its place.
        dead_ends = [
            (len(o.steps) - depth, found)
            for o in name.origins
            for depth, found in survey.neighbours[o].items()
        ]
        first = 1 if path.steps and name.use.scope.source(path.name) else 0
        dead_ends.append((len(path.parts) - first, columns))
        close = None
        for from_end, found in sorted(dead_ends, key=lambda end: end[0]):
            if from_end > len(path.parts) or not isinstance(step := path.parts[-from_end], str):
                continue
            alike = [
                other
                for other in sorted(found)
                if other != step and other.casefold() == step.casefold()
            ]
            if (
                meant := next(iter(alike), None)
                or (guesses and step not in found and near_miss(step, found))
                or None
            ):
                parts = [*path.parts]
                parts[-from_end] = meant
                question = f"Did you mean {to_sql(Path(str(parts[0]), tuple(parts[1:])))}?"
                if alike:
                    return Slip(f"{lead} {question}", path.span, True)
                close = close or question
        known = set().union(*(found for _, found in dead_ends))
        return Slip(" ".join(filter(None, (lead, _name_hint(path, known), close))), path.span)

    def _quoted_names(self, context: Context) -> Iterator[Slip]:
        for name, subject, chooses_rows in self._subjects:
            if (text := _written_text(subject, context)) is not None:
                yield Slip(
                    f"{name} tests the string {quote_string(text[:60])}, and not an attribute. "
                    f"As a name, write {quote_name(text[:60])}.",
                    subject.span,
                    chooses_rows,
                    True,
                )
        for test, one, two in self._comparisons:
            listed = (
                two.expr.members
                if isinstance(two.expr, nodes.ListExpr) and two.is_listed
                else [two.expr]
            )
            texts = [_written_text(expr, context) for expr in (one.expr, *listed)]
            if None not in texts and isinstance(
                test, nodes.Compare | nodes.In | nodes.Between | nodes.Same
            ):
                yield Slip(
                    f"{to_sql(test, context)[:100]} compares two strings, so it is the same for "
                    "every item. A name takes double quotes, or none.",
                    test.span,
                    is_never_written=True,
                )


def _any_has(items: Sequence[Item], name: object) -> bool:
    return name in items[0] or any(name in item for item in items)


def _demanded(leaf: Leaf) -> set[str]:
    """The attributes that every item has which passes the leaf's key and filter."""
    found = (key_condition(term, is_fixed) for term in conjuncts(leaf.filter))
    names = {condition.name for condition in found if condition}
    return names.union(leaf.index.key_names) if isinstance(leaf, Scan) else names


def _outer_origins(use: NameUse, lineage: Lineage) -> frozenset[Origin] | None:
    path, found = Path(use.path.name), frozenset[Origin]()
    if any(path.name in source.columns for source in use.scope.sources):
        return found
    for scope in use.enclosing:
        if any(path.name in source.columns for source in scope.sources):
            return None
        if bound := scope.unqualified(path):
            found |= lineage.origins(bound) or frozenset()
    return found


def _side(lineage: Lineage, expr: Expr, is_listed: bool = False) -> _Side | None:
    """None if nothing can be said of its types."""
    if isinstance(expr, Subquery) and is_listed:
        names = expr.names or ()
        found = lineage.in_query(expr.plan, names) if len(names) == 1 else None
    else:
        found = lineage.origins(expr, (None,) * is_listed)
    if found:
        return _Side(expr, origins=found)
    if is_fixed(expr) and not any(isinstance(n, Outer | Subquery) for n in walk(expr)):
        return _Side(expr, is_listed=is_listed)
    tag = None if is_listed else lineage.result_tag(expr)
    return _Side(expr, frozenset([tag])) if tag else None


def _valued(side: _Side, context: Context) -> _Side:
    """The side with the types that this run's arguments give it."""
    if side.origins or side.tags:
        return side
    with suppress(ValidationException):  # the statement reports that, if a row ever gets there
        values = (
            choices_of(side.expr)({}, context) if side.is_listed else [value_of(side.expr, context)]
        )
        return side._replace(tags=frozenset(map(type_of, filter(None, values))) - {"NULL"})
    return side


def _written_text(expr: Expr, context: Context) -> str | None:
    is_written = isinstance(expr, nodes.Literal | nodes.Constant) and expr.span.length
    return (constant(expr, context) or {}).get("S") if is_written else None


def _place(leaf: Leaf) -> str:
    return leaf.summary.removeprefix("file ") if not isinstance(leaf, Scan) else leaf.table.name


def _name_hint(path: Path, known: set[str]) -> str | None:
    if re.fullmatch(r"\$[0-9]+", path.name):
        return "A parameter is written ? or :name."
    if (found := _PATH_IN_A_NAME.fullmatch(path.name)) and found[1] in known:
        return _one_name_hint(found)
    return string_hint(path) if _is_quoted(path) and not path.steps and path.span.length else None


def _one_name_hint(found: re.Match[str]) -> str:
    return f'"{found[0]}" is one name. For a path, write {quote_name(found[1])}{found[2]}.'


def _names_in(items: Sequence[Item]) -> set[str]:
    return set().union(*items[:GLANCE])


def _noun(tag: str) -> str:
    return "a " * (tag != "B") + TYPE_NOUNS[tag]


def _type_slip(
    test: Expr, one: _Side, own: set[str], two: _Side, other: set[str], context: Context
) -> Slip:
    if two.origins and not one.origins:
        one, own, two, other = two, other, one, own
    first, second = (" or ".join(map(_noun, sorted(tags))) for tags in (own, other))
    where = " in every item read" * bool(one.origins)
    subject, typed = to_sql(one.expr, context)[:60], to_sql(test, context)[:100]
    message = f"{subject} is {first}{where}, but {typed} takes it for {second}."
    hint = ""
    if two.is_listed and other & {"L", "SS", "NS", "BS"}:
        hint = "For the members of a list, write IN ? without parentheses."
    elif own == {"BOOL"} and other == {"S"}:
        hint = "Write true or false without quotes."
    elif own == {"S"} and nodes.Call("now", ()) in walk(two.expr):
        hint = "now() is epoch seconds. For ISO 8601 text, use current_timestamp."
    elif own | other == {"S", "N"}:
        is_literal = (
            isinstance(two.expr, nodes.Literal | nodes.Constant | nodes.ListExpr)
            and two.expr.span.length
        )
        hint = (
            "Strings take single quotes, and numbers none."
            if is_literal
            else "Convert one side with CAST, or a time with epoch() or to_iso()."
        )
    return Slip(f"{message} {hint}".strip(), test.span)
