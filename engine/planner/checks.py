"""Finds the likely mistakes in a statement, and makes warnings or a refusal of them.

Items have no schema, so only the items can tell a misspelt name from an optional attribute. The
binder therefore notes each name and comparison in `Checks`, and the run notes the types that each
attribute had. A `_Review` puts the two together once the items have been read.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from partiql.engine.errors import refuse
from partiql.engine.executor.run import Run
from partiql.engine.executor.scan import Scan, SourceRead
from partiql.engine.executor.sources import Source, TableSource
from partiql.engine.executor.subqueries import Subquery
from partiql.engine.expressions.analysis import (
    constant,
    declared_type,
    is_written_value,
    may_be_time,
)
from partiql.engine.expressions.bound import ColumnRef, Decode, Field, Outer, Unqualified, fields_in
from partiql.engine.expressions.operators import members_of, subscript
from partiql.engine.planner.defaults import Defaults, default_warnings
from partiql.engine.planner.effects import HARMLESS, WIDENS
from partiql.engine.planner.scope import UNCHANGED, Clause, Scope, as_typed, is_quoted
from partiql.engine.tables.backend import Stats
from partiql.engine.tables.schema import ROW_NUMBER
from partiql.engine.values.plain import MISSING, MissingType, load, noun
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, Path, Span, Step
from partiql.grammar.printer import to_sql
from partiql.grammar.syntax_errors import near_miss
from partiql.grammar.tokens import quote_name, quote_string

_PATH_IN_A_NAME = re.compile(r"([^.\[]+)([.\[].+)")
_DECLARED = {"text": str, "number": int, "int": int, "boolean": bool, "binary": bytes}
_KEY_TYPES = {"S": str, "N": int, "B": bytes}
_NO_TYPE = {noun(MissingType), noun(type(None))}

WARNS, STOPS_CHANGES, STOPS_WRITES, STOPS_ALL = range(4)
"""How grave a mistake is. It refuses nothing, a write that found items to change, any write, or
a read too."""


class Mistake(NamedTuple):
    message: str
    span: Span
    severity: int = WARNS


class NameUse(NamedTuple):
    """One place where the statement names an attribute, a column or a source."""

    path: Path
    bound: Expr
    clause: Clause
    owner: Scope
    """The scope that the name was found in."""
    is_bare: bool
    """False if the path starts with an alias, as `o.total` does."""


class Comparison(NamedTuple):
    """Two bound operands that should have one type, and the typed test that compares them."""

    test: Expr
    left: Expr
    right: Expr
    with_members: bool = False
    """Whether `left` is compared with the members of `right`, as in IN."""


class FixedTest(NamedTuple):
    """A test that no item can influence, such as `'phone' IS NULL`."""

    name: str
    subject: Expr
    chooses_rows: bool


class Checks:
    """What the binder notes of one statement. It is kept with the plan."""

    def __init__(self, statement: Node) -> None:
        self._statement = statement
        self.names: list[NameUse] = []
        self.comparisons: list[Comparison] = []
        self.fixed_tests: list[FixedTest] = []
        self.targets: dict[Path, tuple[str, SourceRead]] = {}
        """The paths that an UPDATE sets or removes, each with the action's verb and the table."""
        self.defaults = Defaults()
        self.risks: dict[object, int] = {}
        """For a write, what `effects.py` found, by field or by the `id` of a node's span."""
        self.differences: dict[str, None] = {}
        """The reasons why DynamoDB might answer the same text otherwise."""

    @cached_property
    def uncertain_names(self) -> list[tuple[NameUse, list[Field]]]:
        """The names that the items may turn out to lack, with the fields that they are read in."""
        uses = ((use, _attributes(use.bound)) for use in self.names)
        return [
            (use, fields)
            for use, fields in uses
            if isinstance(use.bound, nodes.Missing)
            or (fields and not any(field.key_type for field in fields))
        ]

    @cached_property
    def typed_comparisons(self) -> list[tuple[Comparison, str | None]]:
        """Each with the key's type, such as `S`, if it compares a key with a written value.

        A time may be compared with text or a number, so comparisons of times are left out.
        """
        timeless = (c for c in self.comparisons if not any(map(may_be_time, (c.left, c.right))))
        return [(comparison, _compared_key_type(comparison)) for comparison in timeless]

    @cached_property
    def may_refuse_read(self) -> bool:
        return bool(self.uncertain_names or self.fixed_tests)

    @cached_property
    def may_refuse_write(self) -> bool:
        return bool(self.may_refuse_read or self.comparisons or self.targets)

    def risk(self, node: Node, fields: Sequence[object] = ()) -> int:
        return max(self.risks.get(key, HARMLESS) for key in fields or [id(node.span)])

    def read_refusal(self, run: Run, is_excused: Callable[[], bool]) -> Exception | None:
        """The error for a read, going by the items so far. `is_excused` is asked only if there
        would be one, and says whether DynamoDB would run the statement."""
        if not any(_Review(self, run).read_errors()) or is_excused():
            return None
        errors = _Review(self, run, is_thorough=True).read_errors()
        return next((refuse(error.message, error.span) for error in errors), None)

    def read_warnings(self, run: Run) -> list[str]:
        return [*_warnings(_Review(self, run).mistakes(), run), *default_warnings(run)]

    def write_warnings(self, run: Run) -> list[str]:
        return _warnings(_Review(self, run).mistakes(), run)

    def check_write(self, run: Run, count: int, is_excused: Callable[[], bool]) -> list[str]:
        """Raises if a mistake forbids this write of `count` items, and else gives its warnings."""
        least = STOPS_CHANGES if count else STOPS_WRITES
        mistakes = _Review(self, run).mistakes()
        if any(mistake.severity >= least for mistake in mistakes) and not is_excused():
            mistakes = _Review(self, run, is_thorough=True).mistakes()
            if grave := [mistake for mistake in mistakes if mistake.severity >= least]:
                worst = max(grave, key=lambda mistake: mistake.severity)
                raise refuse(UNCHANGED + worst.message, worst.span)
        if refusal := self.defaults.refusal(run, self._statement, count):
            raise refusal
        return _warnings(mistakes, run)


def _warnings(mistakes: list[Mistake], run: Run) -> list[str]:
    """Also tells of the mistyped operands that the run counted, unless a mistake explains them."""
    explained = {id(mistake.span) for mistake in mistakes}
    slips = (s for s in run.findings.slips.values() if id(s.first.node.span) not in explained)
    return [*(mistake.message for mistake in mistakes), *(slip.message(run) for slip in slips)]


class _Review:
    """Compares a statement's `Checks` with what one run has read.

    A sample of the source is evidence enough for a warning. A review that `is_thorough` comes
    before a refusal: it searches all of a local source for a name, and pays for a remote sample.
    """

    def __init__(self, checks: Checks, run: Run, is_thorough: bool = False) -> None:
        self._checks, self._run, self._is_thorough = checks, run, is_thorough
        self._types = run.findings.types

    def mistakes(self) -> list[Mistake]:
        return [
            *self._quoted_names(),
            *self._hidden_attributes(),
            *self._absent_names(),
            *self._mismatched_types(),
            *self._misnamed_targets(),
        ]

    def read_errors(self) -> Iterator[Mistake]:
        mistakes = (*self._quoted_names(), *self._absent_names(only_errors=True))
        return (mistake for mistake in mistakes if mistake.severity == STOPS_ALL)

    # What the items have

    def _was_met(self, *fields: Field) -> bool:
        return any(kind is not MissingType for f in fields for kind in self._types.get(f, ()))

    def _was_read(self, field: Field) -> bool:
        """Whether the run has looked for the attribute in any item.

        A remote table applies filters itself, so it may have read many items and sent none. That
        proves nothing about the key of an index, which is known to be spelt right.
        """
        source = field.read and field.read.source
        if field in self._types or not isinstance(source, TableSource):
            return field in self._types
        keys = {(name,) for index in source.table.all_indexes for name in index.key_names}
        filters = self._run.backend_of(source.database).takes_filters
        return filters and self._run.stats.items_read > 1 and field.path not in keys

    def _may_sample(self, source: Source) -> bool:
        """A statement about one remote item is not worth a scan, unless it would be refused."""
        run = self._run
        return source.samples_freely(run) or run.stats.items_read > 1 or self._is_thorough

    def _sample(self, field: Field) -> list[Any]:
        """Some of the items that a field was read from, and some from all over their source."""
        examples, source = self._run.findings.examples.get(field), field.read and field.read.source
        others = source.profile(self._run).plain if source and self._may_sample(source) else []
        return [*(examples() if examples else ()), *others]

    def _any_item_has(self, field: Field) -> bool:
        """Scans a local source for the attribute. The scan is not counted as the statement's."""
        if not (field.read and (source := field.read.source).samples_freely(self._run)):
            return False
        read, run = SourceRead(source, None), self._run.quietly()
        run.stats = Stats()
        scan = Scan(read, output=[read.field(field.path or ())], index=source.own_index)
        return any(value is not MISSING for batch in scan.rows(run) for (value,) in batch)

    # Names

    def _absent_names(self, only_errors: bool = False) -> Iterator[Mistake]:
        """The names that no item has. `only_errors` saves the search for similar names."""
        checks, told = self._checks, set[object]()
        for use, fields in checks.uncertain_names:
            if fields and (self._was_met(*fields) or not any(map(self._was_read, fields))):
                continue
            samples = [(field.path or (), self._sample(field)) for field in fields]
            if any(_at(item, path) is not MISSING for path, items in samples for item in items):
                continue
            path, attribute, risk = use.path, fields or use.path, checks.risk(use.path, fields)
            is_optional = any(
                other.clause.expects_absence and (own or other.path) == attribute
                for other, own in checks.uncertain_names
            )
            is_set = any(
                (field.read, field.path) == (read, target.parts)
                for target, (_, read) in checks.targets.items()
                for field in fields
            )
            siblings = _sibling_names(use, samples)
            if not (is_set and is_optional) and (meaning := self._sql_meaning(use, siblings)):
                hints, severity = [meaning], STOPS_ALL
            elif is_optional or only_errors or tuple(fields) in told:
                continue
            else:
                told.add(tuple(fields) or None)
                hints = list(_spelling_hints(path, siblings))
                severity = STOPS_CHANGES if risk and not is_set else WARNS
            if severity and self._is_thorough:
                if any(map(self._any_item_has, fields)):
                    continue
                if risk == WIDENS and fields and not hints:
                    hints = ["If you mean it, test it with IS MISSING."]
            sources = " or ".join(sorted({f.read.source.name for f in fields if f.read}))
            lead = f"No item read{sources and ' from '}{sources} has"
            lead = lead if fields else "There is no column"
            yield Mistake(" ".join([f"{lead} {as_typed(path)}.", *hints]), path.span, severity)

    def _sql_meaning(self, use: NameUse, siblings: dict[int, set[str]]) -> str | None:
        """A hint at what SQL would take an absent name for: an alias of the select list, an
        attribute of an enclosing query, or a name in another letter case."""
        path, name = use.path, use.path.name
        if use.is_bare and not any(name in relation.columns for relation in use.owner.relations):
            if name in use.clause.hidden_aliases:
                return (
                    f"{name} is an alias of the select list. Repeat its expression here, or put "
                    "the query in a subquery and use it outside."
                )
            _, *enclosing = use.owner.outwards()
            for relation in (relation for scope in enclosing for relation in scope.relations):
                read = relation.innermost_read(name)
                sampled = read.source.profile(self._run).names if read else ()
                if name in relation.columns or name in sampled:
                    qualified = to_sql(Path(relation.alias, path.parts))
                    return f"The enclosing query has it: write {qualified}."
        if use.is_bare and (alias := _alias_meant(path, use.clause)):
            return _did_you_mean(path, 0, alias)
        for place, names in siblings.items():
            step = str(path.parts[place])
            if step not in names and (alike := _in_other_case(step, names)):
                return _did_you_mean(path, place, alike)
        return None

    def _hidden_attributes(self) -> Iterator[Mistake]:
        """In `FROM people name`, PartiQL takes `name` for the item, and SQL for its attribute."""
        for path, _, _, owner, is_bare in self._checks.names:
            relation = None if is_bare or path.steps else owner.relation(path.name)
            read = relation and relation.innermost_read(path.name)
            if read and self._may_sample(read.source):
                name = to_sql(path)
                hint = f"{name} is a source's whole item. For its attribute, write {name}.{name}."
                if path.name in read.source.profile(self._run).names:
                    yield Mistake(hint, path.span)

    def _misnamed_targets(self) -> Iterator[Mistake]:
        """An UPDATE may add any attribute, but `SET Name = ...` beside `name` is likely a typo."""
        checks, run = self._checks, self._run
        for path, (verb, read) in checks.targets.items():
            field = read.field((path.name,))
            if self._was_met(field) or field not in self._types:
                continue
            # After the write, a sample would show what the statement itself has added.
            is_done = run.stats.items_written
            known = set[str]().union(
                *(run.findings.examples[field]() if is_done else self._sample(field))
            )
            if path.name in known:
                continue
            if alike := _in_other_case(path.name, known):
                # A statement that has both spellings, as one that renames does, means them.
                paths = (*checks.targets, *(use.path for use in checks.names))
                optional = (use.path for use in checks.names if use.clause.expects_absence)
                has_both = any(alike in other.parts[:2] for other in paths)
                if not (has_both or any(other.parts[-1] == path.name for other in optional)):
                    typed = as_typed(path)
                    message = f"No item read has {typed}. {_did_you_mean(path, 0, alike)}"
                    if verb != "REMOVE":
                        message += f" To add it anyway, use the condition {typed} IS MISSING."
                    yield Mistake(message, path.span, STOPS_ALL)
            elif (found := _PATH_IN_A_NAME.fullmatch(path.name)) and (
                "[" in path.name or found[1] in known
            ):
                yield Mistake(_one_name_hint(found), path.span)

    def _quoted_names(self) -> Iterator[Mistake]:
        """The strings that were surely meant for names, as in `'phone' IS NULL`."""
        for name, subject, chooses_rows in self._checks.fixed_tests:
            if (text := self._string(subject)) is not None:
                message = (
                    f"{name} tests the string {quote_string(text[:60])}, and not an attribute. "
                    f"As a name, write {quote_name(text[:60])}."
                )
                yield Mistake(message, subject.span, STOPS_ALL if chooses_rows else STOPS_WRITES)
        for test, left, right, with_members in self._checks.comparisons:
            others = right.members if with_members and type(right) is nodes.ListExpr else [right]
            is_test = isinstance(test, nodes.Compare | nodes.In | nodes.Between | nodes.Same)
            if is_test and all(self._string(expr) is not None for expr in (left, *others)):
                message = (
                    f"{to_sql(test, self._run)[:100]} compares two strings, so it is the same for "
                    "every item. A name takes double quotes, or none."
                )
                yield Mistake(message, test.span, STOPS_WRITES)

    def _string(self, expr: Expr) -> str | None:
        """The text of a string that the user typed. One that the binder made has no position."""
        is_typed = type(expr) in (nodes.Literal, nodes.Constant) and expr.span.length
        return (constant(expr, self._run) or {}).get("S") if is_typed else None

    # Types

    def _mismatched_types(self) -> Iterator[Mistake]:
        """The comparisons whose sides never have one type, as in `id = '7'` where ids are numbers.

        The samples are consulted only if the items that were read do not already agree.
        """
        for comparison, key_type in self._checks.typed_comparisons:
            if key_type and key_type in (constant(comparison.right, self._run) or ()):
                continue  # This is all that most statements of a long script have to check.
            for samples in (False, True):
                left = self._type_names(comparison.left, False, samples)
                right = self._type_names(comparison.right, comparison.with_members, samples)
                if left & right:
                    break
            if left and right and not left & right:
                severity = STOPS_CHANGES if self._checks.risk(comparison.test) else WARNS
                message = _mismatch(comparison, left, right, self._run)
                yield Mistake(message, comparison.test.span, severity)

    def _type_names(self, expr: Expr, of_members: bool, samples: bool) -> set[str]:
        """Nouns for the types of an operand's values or their members. Empty if none is known."""
        expr, types = _underlying(expr), set[type]()
        if is_written_value(expr):
            value = load(constant(expr, self._run))
            types.update(map(type, (members_of(value) or ()) if of_members else [value]))
        elif of_members:
            return set()
        elif isinstance(expr, Decode):  # a whole item
            types.add(dict)
        elif declared := _DECLARED.get(declared_type(expr) or ""):
            types.add(declared)
        for field in _attributes(expr):
            types.update(self._types.get(field, ()))
            if field.key_type:
                types.add(_KEY_TYPES[field.key_type])
            elif samples and self._was_read(field):
                types.update(type(_at(item, field.path or ())) for item in self._sample(field))
        return set(map(noun, types)) - _NO_TYPE


def _compared_key_type(comparison: Comparison) -> str | None:
    left, right = comparison.left, comparison.right
    if isinstance(left, ColumnRef) and is_written_value(right) and not comparison.with_members:
        return left.field.key_type
    return None


def _attributes(expr: Expr) -> list[Field]:
    """The fields that a name was bound to, if they are read from items."""
    fields = fields_in(expr) if isinstance(expr, ColumnRef | Unqualified) else []
    return fields if all(field.path for field in fields) else []


def _underlying(expr: Expr) -> Expr:
    """The expression behind an outer value, a subquery of one column, or a subquery's column."""
    match expr:
        case Outer():
            return _underlying(expr.written.value)
        case Subquery() if expr.use != "list" and len(expr.results()) == 1:
            return _underlying(expr.results()[0])
        case ColumnRef(Field(path=None | (), is_member=False, definitions=[definition])):
            return _underlying(definition)
    return expr


def _at(value: Any, steps: tuple[Step, ...]) -> Any:
    for step in steps:
        value = subscript(value, step)
    return value


def _sibling_names(
    use: NameUse, samples: list[tuple[tuple[Step, ...], list[Any]]]
) -> dict[int, set[str]]:
    """The names that the items have in place of each step of a path, the last step first.

    For `o.address.zip`, -1 has the members of the addresses, and -2 the attributes of `o`.
    """
    parts, relations = use.path.parts, use.owner.relations
    has_alias = bool(use.path.steps and use.owner.relation(use.path.name))
    found = {has_alias - len(parts): {name for relation in relations for name in relation.columns}}
    for path, items in samples:
        for depth in range(len(path)):
            maps = (value for item in items if type(value := _at(item, path[:depth])) is dict)
            found.setdefault(depth - len(path), set()).update(*maps)
    return {
        place: names - {ROW_NUMBER}
        for place, names in sorted(found.items(), reverse=True)
        if -place <= len(parts) and isinstance(parts[place], str)
    }


def _alias_meant(path: Path, clause: Clause) -> str | None:
    """The alias that the user probably meant: `o` where they typed `O.total` or `orders.total`."""
    aliases = {name: name for name in (*clause.aliases, *clause.hidden_aliases)}
    for scope in clause.scope.outwards():
        aliases |= {name: name for name in scope.variables}
        for relation in scope.relations if path.steps else ():
            aliases[relation.alias] = relation.alias
            if isinstance(relation.source, TableSource):
                aliases.setdefault(relation.source.table.name, relation.alias)
    alike = (alias for name, alias in aliases.items() if name.casefold() == path.name.casefold())
    return next((alias for alias in alike if alias != path.name), None)


def _in_other_case(name: str, known: set[str]) -> str | None:
    return min((n for n in known if n != name and n.casefold() == name.casefold()), default=None)


def _did_you_mean(path: Path, place: int, name: str) -> str:
    parts = [*path.parts]
    parts[place] = name
    return f"Did you mean {to_sql(Path(str(parts[0]), tuple(parts[1:])))}?"


def _spelling_hints(path: Path, siblings: dict[int, set[str]]) -> Iterator[str]:
    found = _PATH_IN_A_NAME.fullmatch(path.name)
    if re.fullmatch(r"\$[0-9]+", path.name):
        yield "A parameter is written ? or :name."
    elif found and any(found[1] in names for names in siblings.values()):
        yield _one_name_hint(found)
    elif is_quoted(path) and not path.steps:
        yield string_hint(path)
    for place, names in siblings.items():
        step = str(path.parts[place])
        if step not in names and (close := near_miss(step, names)):
            yield _did_you_mean(path, place, close)
            return


def string_hint(path: Path) -> str:
    return f"Strings take single quotes: {quote_string(path.name)}."


def _one_name_hint(found: re.Match[str]) -> str:
    return f'"{found[0]}" is one name. For a path, write {quote_name(found[1])}{found[2]}.'


def _mismatch(comparison: Comparison, own: set[str], other: set[str], run: Run) -> str:
    """`own` and `other` are the types of the two sides. The message starts with an attribute."""
    test, one, two, with_members = comparison
    if _attributes(_underlying(two)) and not _attributes(_underlying(one)):
        one, own, two, other = two, other, one, own
    first, second = (" or ".join(sorted(names)) for names in (own, other))
    where = " in every item read" if _attributes(_underlying(one)) else ""
    subject, typed = to_sql(one, run)[:60], to_sql(test, run)[:100]
    message = f"{subject} is {first}{where}, but {typed} takes it for {second}."
    if with_members and other & {noun(list), noun(frozenset)}:
        return f"{message} For the members of a list, write IN ? without parentheses."
    if own == {noun(bool)} and other == {noun(str)}:
        return f"{message} Write true or false without quotes."
    if own | other != {noun(str), noun(int)}:
        return message
    if isinstance(two, nodes.Literal | nodes.Constant | nodes.ListExpr) and two.span.length:
        return f"{message} Strings take single quotes, and numbers none."
    return f"{message} Convert one side with CAST."
