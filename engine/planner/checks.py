"""The warnings and refusals of a statement: what its binder noted, settled by what its run counted.

Items have no schema, so only they can tell a misspelt name from an optional attribute.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from partiql.engine.errors import refuse
from partiql.engine.executor.run import ROW_NUMBER, Run
from partiql.engine.executor.scan import Scan, SourceRead
from partiql.engine.executor.sources import Source, TableSource
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions.analysis import (
    constant,
    declared_type,
    is_written_value,
    may_be_time,
)
from partiql.engine.expressions.bound import Column, Decode, Field, Outer, Unqualified, fields_in
from partiql.engine.expressions.operators import members_of, subscript
from partiql.engine.planner.bind_expressions import UNCHANGED
from partiql.engine.planner.defaults import default_refusal, default_warnings
from partiql.engine.planner.scope import WIDENS
from partiql.engine.planner.uses import Comparison, NameUse, Uses, as_typed, is_quoted, string_hint
from partiql.engine.tables.backend import Stats
from partiql.engine.values.plain import MISSING, MissingType, load, noun
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, Path, Span, Step
from partiql.grammar.printer import to_sql
from partiql.grammar.syntax_errors import near_miss
from partiql.grammar.tokens import quote_name, quote_string

_PATH_IN_A_NAME = re.compile(r"([^.\[]+)([.\[].+)")
_DECLARED = {"text": str, "number": int, "int": int, "boolean": bool, "binary": bytes}
_KEY_KINDS = {"S": str, "N": int, "B": bytes}
_NO_TYPE = {noun(MissingType), noun(type(None))}
_WORTH_A_SAMPLE = object()

ALWAYS, ANY_WRITE, IF_IT_WRITES = 3, 2, 1
"""When a doubt refuses its statement."""


class Doubt(NamedTuple):
    message: str
    span: Span
    refuses: int = 0


class Checks:
    def __init__(self, uses: Uses, statement: Node) -> None:
        self.uses = uses
        self._statement = statement
        traced = ((use, _attributes(use.bound)) for use in uses.names)
        self._names = [
            (use, fields)
            for use, fields in traced
            if isinstance(use.bound, nodes.Missing)
            or (fields and not any(f.key_type for f in fields))
        ]
        self.may_refuse_read = bool(self._names or uses.subjects)

    @cached_property
    def _comparisons(self) -> list[Comparison]:
        return [
            c for c in self.uses.comparisons if not (may_be_time(c.left) or may_be_time(c.right))
        ]

    @cached_property
    def may_refuse_write(self) -> bool:
        return bool(self.may_refuse_read or self.uses.comparisons or self.uses.targets)

    def doubted_fields(self, run: Run) -> set[Field]:
        """Those whose types could still change a verdict."""
        fields = {f for _, own in self._names if not _is_met(own, run) for f in own}
        for comparison in self._comparisons:
            one, two = self._kinds(comparison, run, False)
            if not one & two:
                fields.update(
                    *(_attributes(_source_of(e)) for e in (comparison.left, comparison.right))
                )
        if written := self.uses.written:
            fields.update(f for f in written.watched if not _is_met([f], run))
        return fields

    def read_refusal(self, run: Run) -> Doubt | None:
        doubts = (*self._quoted_names(run), *self._unmet_names(run, False, True))
        return next((doubt for doubt in doubts if doubt.refuses == ALWAYS), None)

    def write_refusal(
        self, run: Run, count: int, is_accepted: Callable[[], bool]
    ) -> Exception | None:
        """For a write of `count` items. What DynamoDB would run alike is refused for no slip."""

        def objection() -> Doubt | None:
            doubts = sorted(self.doubts(run, may_refuse=True), key=lambda doubt: -doubt.refuses)
            least = IF_IT_WRITES if count else ANY_WRITE
            return next((doubt for doubt in doubts if doubt.refuses >= least), None)

        if objection() and not is_accepted():
            run.derived[_WORTH_A_SAMPLE] = True
            if stop := objection():
                return refuse(UNCHANGED + stop.message, stop.span)
        return default_refusal(run, self.uses, self._statement, count)

    def warnings(self, run: Run, is_write: bool) -> list[str]:
        found = self.doubts(run)
        doubts, told = [doubt.message for doubt in found], {id(doubt.span) for doubt in found}
        counted = (
            own for own in run.findings.slips.values() if id(own.first.node.span) not in told
        )
        slips = [own.message(run) for own in counted]
        return list(dict.fromkeys([*doubts, *slips, *(() if is_write else default_warnings(run))]))

    def doubts(self, run: Run, may_refuse: bool = False) -> list[Doubt]:
        return [
            *self._quoted_names(run),
            *self._hidden_attributes(run),
            *self._unmet_names(run, True, may_refuse),
            *self._disagreements(run),
            *self._misnamed_targets(run),
        ]

    # Names

    def _unmet_names(self, run: Run, guesses: bool, may_refuse: bool) -> Iterator[Doubt]:
        """With `guesses`, it takes the time to look for a name that is spelt nearly alike.

        A sample is enough for a warning. Before a refusal, it looks through the whole source.
        """
        told: set[object] = set()
        for use, fields in self._names:
            if fields and (_is_met(fields, run) or not any(_was_read(f, run) for f in fields)):
                continue
            samples = [(field.path or (), _sample(field, run)) for field in fields]
            if any(_at(item, path) is not MISSING for path, items in samples for item in items):
                continue
            is_expected = any(
                u.expects_absence and (own or u.path) == (fields or use.path)
                for u, own in self._names
            )
            is_set = any(
                f.read is self.uses.written and f.path == t.parts
                for f in fields
                for t in self.uses.targets
            )
            places = sorted({field.read.source.name for field in fields if field.read})
            origin = f" from {' or '.join(places)}" if places else ""
            lead = f"No item read{origin} has {as_typed(use.path)}."
            lead = lead if fields else f"There is no column {as_typed(use.path)}."
            neighbours = _neighbours(use, samples)
            other = _bound_otherwise(use, neighbours, run)
            is_widening = bool(use.risk) and guesses and not (is_set or is_expected)
            if may_refuse and (other or is_widening) and any(_any_has(f, run) for f in fields):
                continue
            if other and not (is_set and is_expected):
                yield Doubt(f"{lead} {other}", use.path.span, ALWAYS)
            elif not is_expected and ((place := tuple(fields) or use.path) not in told or use.risk):
                told.add(place)
                hints = list(_name_hints(use.path, neighbours)) if guesses else []
                if is_widening and may_refuse and use.risk == WIDENS and fields and not hints:
                    hints = ["If you mean it, test it with IS MISSING."]
                yield Doubt(" ".join([lead, *hints]), use.path.span, bool(use.risk) and not is_set)

    def _hidden_attributes(self, run: Run) -> Iterator[Doubt]:
        """PartiQL takes a name for a source before an attribute, and SQL the other way round."""
        for path, read in self.uses.whole_items:
            if any(path.name in item for item in _profiled(read.source, run)):
                name = to_sql(path)
                message = (
                    f"{name} is a source's whole item. For its attribute, write {name}.{name}."
                )
                yield Doubt(message, path.span)

    def _misnamed_targets(self, run: Run) -> Iterator[Doubt]:
        """An UPDATE may add any attribute, but one that is like another was not meant to be new."""
        uses = self.uses
        for path, verb in uses.targets.items() if uses.written else ():
            assert uses.written
            field = uses.written.field((path.name,))
            if _is_met([field], run) or field not in run.findings.types:
                continue
            # After the write, a sample would show what the statement itself has added.
            items = (
                run.findings.glimpses[field]() if run.stats.items_written else _sample(field, run)
            )
            known: set[str] = set().union(*items)
            if path.name in known:
                continue
            if alike := _in_other_case(path.name, known):
                # A statement that has both spellings, as one that renames does, means them.
                spelt = {
                    p
                    for own in (*uses.targets, *(u.path for u in uses.names))
                    for p in own.parts[:2]
                }
                is_meant = any(
                    u.expects_absence and u.path.parts[-1] == path.name for u in uses.names
                )
                if not (alike in spelt or is_meant):
                    typed, meant = as_typed(path), to_sql(Path(alike, path.steps))
                    advice = f" To add it anyway, use the condition {typed} IS MISSING." * (
                        verb != "REMOVE"
                    )
                    yield Doubt(
                        f"No item read has {typed}. Did you mean {meant}?{advice}",
                        path.span,
                        ALWAYS,
                    )
            elif (found := _PATH_IN_A_NAME.fullmatch(path.name)) and (
                "[" in path.name or found[1] in known
            ):
                yield Doubt(_one_name_hint(found), path.span)

    def _quoted_names(self, run: Run) -> Iterator[Doubt]:
        for name, subject, chooses_rows in self.uses.subjects:
            if (text := _written_text(subject, run)) is not None:
                message = (
                    f"{name} tests the string {quote_string(text[:60])}, and not an attribute. "
                    f"As a name, write {quote_name(text[:60])}."
                )
                yield Doubt(message, subject.span, ALWAYS if chooses_rows else ANY_WRITE)
        for test, left, right, _, is_listed in self.uses.comparisons:
            listed = right.members if isinstance(right, nodes.ListExpr) and is_listed else [right]
            is_test = isinstance(test, nodes.Compare | nodes.In | nodes.Between | nodes.Same)
            if is_test and all(_written_text(expr, run) is not None for expr in (left, *listed)):
                message = (
                    f"{to_sql(test, run)[:100]} compares two strings, so it is the same for "
                    "every item. A name takes double quotes, or none."
                )
                yield Doubt(message, test.span, ANY_WRITE)

    # Types

    def _kinds(self, comparison: Comparison, run: Run, samples: bool) -> tuple[set[str], set[str]]:
        left = _kinds(comparison.left, False, run, samples)
        return left, _kinds(comparison.right, comparison.with_members, run, samples)

    def _disagreements(self, run: Run) -> Iterator[Doubt]:
        for comparison in self._comparisons:
            if set.intersection(*self._kinds(comparison, run, False)):
                continue
            one, two = self._kinds(comparison, run, True)
            if one and two and not one & two:
                yield _disagreement(comparison, one, two, run)


def _attributes(expr: Expr) -> list[Field]:
    """The fields that a name was bound to, if they are read from items."""
    fields = fields_in(expr) if isinstance(expr, Column | Unqualified) else []
    return fields if all(field.path for field in fields) else []


def _is_met(fields: list[Field], run: Run) -> bool:
    types = run.findings.types
    return any(kind is not MissingType for field in fields for kind in types.get(field, ()))


def _was_read(field: Field, run: Run) -> bool:
    """A source that takes filters may have read many items, and sent none of them. The key of an
    index is known without a look at those."""
    source = field.read and field.read.source
    if field in run.findings.types or not isinstance(source, TableSource):
        return field in run.findings.types
    is_key = any(field.path == (name,) for i in source.table.all_indexes for name in i.key_names)
    return run.backend_of(source.database).takes_filters and run.stats.items_read > 1 and not is_key


def _profiled(source: Source, run: Run) -> list[Any]:
    """A statement about one remote item is not worth a scan, unless it would be refused."""
    is_worth_it = run.stats.items_read > 1 or _WORTH_A_SAMPLE in run.derived
    return source.profile(run).items if source.samples_freely(run) or is_worth_it else []


def _sample(field: Field, run: Run) -> list[Any]:
    """Some of the items that a field was read from, and some from all over their source."""
    glimpse = run.findings.glimpses.get(field)
    source = field.read and field.read.source
    others = source.profile(run).plain if source and _profiled(source, run) else []
    return [*(glimpse() if glimpse else ()), *others]


def _any_has(field: Field, run: Run) -> bool:
    """Whether any item of a field's source has it. A remote table is only sampled."""
    if not field.read:
        return False
    source, path = field.read.source, field.path or ()
    if not source.samples_freely(run):
        return any(_at(item, path) is not MISSING for item in source.profile(run).plain)
    read, aside = SourceRead(source, None), run.quietly()
    aside.stats = Stats()
    scan = Scan(read, output=[read.field(path)], index=source.own_index)
    return any(value is not MISSING for batch in scan.rows(aside) for (value,) in batch)


def _at(value: Any, steps: tuple[Step, ...]) -> Any:
    for step in steps:
        value = subscript(value, step)
    return value


def _neighbours(
    use: NameUse, samples: list[tuple[tuple[Step, ...], list[Any]]]
) -> dict[int, set[str]]:
    """For each step of a name, counted from its end, the names that items have in its place."""
    parts = use.path.parts
    is_qualified = bool(use.path.steps and use.scope.relation(use.path.name))
    found = {len(parts) - is_qualified: {name for r in use.scope.relations for name in r.columns}}
    for path, items in samples:
        for depth in range(len(path)):
            maps = (value for item in items if type(value := _at(item, path[:depth])) is dict)
            found.setdefault(len(path) - depth, set()).update(*maps)
    return {
        n: names - {ROW_NUMBER}
        for n, names in sorted(found.items())
        if n <= len(parts) and isinstance(parts[-n], str)
    }


def _in_other_case(name: Any, known: set[str]) -> str | None:
    return min((n for n in known if n != name and n.casefold() == name.casefold()), default=None)


def _did_you_mean(path: Path, from_end: int, name: str) -> str:
    parts = [*path.parts]
    parts[-from_end] = name
    return f"Did you mean {to_sql(Path(str(parts[0]), tuple(parts[1:])))}?"


def _bound_otherwise(use: NameUse, neighbours: dict[int, set[str]], run: Run) -> str | None:
    """What SQL would take an absent name for, if anything."""
    path = use.path
    if not any(path.name in relation.columns for relation in use.scope.relations):
        if use.is_alias:
            return (
                f"{path.name} is an alias of the select list. Repeat its expression here, or put "
                "the query in a subquery and use it outside."
            )
        for relation in (r for scope in use.enclosing for r in scope.relations):
            read = relation.innermost_read(path.name)
            if path.name in relation.columns or (
                read and path.name in read.source.profile(run).names
            ):
                return (
                    f"The enclosing query has it: write {to_sql(Path(relation.alias, path.parts))}."
                )
    if use.meant:
        return f"Did you mean {to_sql(use.meant)}?"
    for from_end, names in neighbours.items():
        step = path.parts[-from_end]
        if step not in names and (alike := _in_other_case(step, names)):
            return _did_you_mean(path, from_end, alike)
    return None


def _name_hints(path: Path, neighbours: dict[int, set[str]]) -> Iterator[str]:
    found = _PATH_IN_A_NAME.fullmatch(path.name)
    if re.fullmatch(r"\$[0-9]+", path.name):
        yield "A parameter is written ? or :name."
    elif found and any(found[1] in names for names in neighbours.values()):
        yield _one_name_hint(found)
    elif is_quoted(path) and not path.steps:
        yield string_hint(path)
    for from_end, names in neighbours.items():
        step = str(path.parts[-from_end])
        if step not in names and (close := near_miss(step, names)):
            yield _did_you_mean(path, from_end, close)
            return


def _one_name_hint(found: re.Match[str]) -> str:
    return f'"{found[0]}" is one name. For a path, write {quote_name(found[1])}{found[2]}.'


def _written_text(expr: Expr, run: Run) -> str | None:
    is_written = type(expr) in (nodes.Literal, nodes.Constant) and expr.span.length
    return (constant(expr, run) or {}).get("S") if is_written else None


def _source_of(expr: Expr) -> Expr:
    """The expression whose values this one merely hands on."""
    while True:
        if isinstance(expr, Outer):
            expr = expr.written.value
        elif isinstance(expr, Subquery) and expr.use != "list" and len(expr.results()) == 1:
            expr = expr.results()[0]
        elif (
            isinstance(expr, Column)
            and not expr.field.path
            and len(expr.field.definitions) == 1
            and not expr.field.is_member
        ):
            expr = expr.field.definitions[0]
        else:
            return expr


def _kinds(expr: Expr, is_listed: bool, run: Run, samples: bool) -> set[str]:
    """Nouns for the types of its values, or of their members. Empty if they are unknown."""
    expr, kinds = _source_of(expr), set()
    if is_written_value(expr):
        value = load(constant(expr, run))
        kinds = set(map(type, (members_of(value) or ()) if is_listed else [value]))
    elif is_listed:
        pass
    elif isinstance(expr, Decode):  # a whole item
        kinds = {dict}
    elif fields := _attributes(expr):
        for field in fields:
            kinds |= (
                {_KEY_KINDS[field.key_type]}
                if field.key_type
                else run.findings.types.get(field, set())
            )
            if samples and not field.key_type and _was_read(field, run):
                kinds |= {type(_at(item, field.path or ())) for item in _sample(field, run)}
    elif kind := _DECLARED.get(declared_type(expr) or ""):
        kinds = {kind}
    return set(map(noun, kinds)) - _NO_TYPE


def _disagreement(comparison: Comparison, own: set[str], other: set[str], run: Run) -> Doubt:
    test, one, two, risk, is_listed = comparison
    if _attributes(_source_of(two)) and not _attributes(_source_of(one)):
        one, own, two, other = two, other, one, own
    first, second = (" or ".join(sorted(kinds)) for kinds in (own, other))
    where = " in every item read" * bool(_attributes(_source_of(one)))
    subject, typed = to_sql(one, run)[:60], to_sql(test, run)[:100]
    message = f"{subject} is {first}{where}, but {typed} takes it for {second}."
    if is_listed and other & {noun(list), noun(frozenset)}:
        message += " For the members of a list, write IN ? without parentheses."
    elif own == {noun(bool)} and other == {noun(str)}:
        message += " Write true or false without quotes."
    elif own | other == {noun(str), noun(int)}:
        is_literal = (
            isinstance(two, nodes.Literal | nodes.Constant | nodes.ListExpr) and two.span.length
        )
        message += (
            " Strings take single quotes, and numbers none."
            if is_literal
            else " Convert one side with CAST."
        )
    return Doubt(message, test.span, bool(risk))
