"""DynamoDB's plans for a checked statement, with the refusals that need the table's schema.

A SELECT becomes gets, queries or one scan. INSERT, UPDATE, DELETE and EXISTS each become a
conditional write of one item. A dry run makes the plan and stops there.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple, TypeVar

from msgspec import Struct

from partiql.engine import errors, statement_cache
from partiql.engine.dynamodb import key_rules
from partiql.engine.dynamodb.partiql import dialect
from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement, refuse_at
from partiql.engine.dynamodb.prepared_get import PreparedGet
from partiql.engine.dynamodb.requests import EXECUTE_STATEMENT
from partiql.engine.dynamodb.responses import wants_old_on_failure
from partiql.engine.dynamodb.shapes import check_request
from partiql.engine.errors import REFUSALS, DynamoDBError, ValidationException, refuse
from partiql.engine.expressions.analysis import constant
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.expressions.key_predicates import whole_key
from partiql.engine.expressions.paths import compile_projection, flat_name, value_at
from partiql.engine.expressions.updates import CompiledUpdate, target_of
from partiql.engine.limits import MAX_BRANCHES, MAX_STATEMENT_LENGTH
from partiql.engine.storage.keys import KeyRange, encode_key, key_range
from partiql.engine.storage.records import copy_item
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.schema import KEY_MISMATCH, Index, Table
from partiql.engine.tables.vectors import check_not_vector_index
from partiql.engine.tables.writes import Change, Existence, Write, WriteKind, key_write, put_write
from partiql.engine.values.model import NULL, Args, Item, Json, Value
from partiql.engine.values.validation import NESTING, Rules, check_item
from partiql.grammar import nodes
from partiql.grammar.nodes import Action, MapExpr, Parameter, Path, Span, attribute_names, walk
from partiql.grammar.statements import Returning
from partiql.grammar.syntax_errors import near_miss

T = TypeVar("T")


def _current_plan(
    backend: Backend,
    statement: ValidatedStatement,
    make: Callable[[ValidatedStatement, Table], T],
    table: Table | None = None,
) -> T:
    """The statement's plan, made again if its table has changed. The caller may have the table."""
    if table is None:
        table = find_table(backend, statement.table, statement.table_span)
    # A cached plan keeps its statement alive, so Python cannot give that id to another one.
    plan = backend.plans.get(id(statement))
    if plan is None or plan.table is not table:
        plan = make(statement, table)
        statement_cache.keep_plan(backend.plans, id(statement), plan, statement.size)
    return plan


def find_table(backend: Backend, name: str, span: Span, index: str | None = None) -> Table:
    try:
        return backend.describe(name)
    except errors.ResourceNotFoundException as error:
        if index:
            error.at(span, f"There is no table {name}. {dialect.dotted_name_hint((name, index))}")
        raise error.at(span, _table_hint(backend, name)) from None


def find_index(table: Table, name: str | None, span: Span) -> Index:
    if name is None:
        return table.primary
    if index := table.index(name):
        return index
    check_not_vector_index(table, name, "Scan")
    names = [index.name or "" for index in table.all_indexes]
    hint = f"{table.name} has {'the indexes ' + ', '.join(names) if names else 'no index'}."
    if close := near_miss(name, names):
        hint = f"Did you mean {close}?"
    raise ValidationException("The table does not have the specified index").at(span, hint)


def _table_hint(backend: Backend, name: str) -> str:
    names = []
    with suppress(errors.AccessDeniedException):  # Many roles may use tables but not list them.
        names = backend.table_names()
    table, dot, index = name.partition(".")
    if dot and table in names:
        return f'For an index, quote each name by itself: "{table}"."{index}".'
    if close := near_miss(name, names):
        return f"There is no table {name}. Did you mean {close}?"
    if 0 < len(names) <= 5:
        return f"There is no table {name}, only {', '.join(names)}."
    return f"There is no table {name}."


# Reads


class KeyedRead(Struct):
    """A keyed branch with its values: one get or one query."""

    range: KeyRange
    filter: Predicate
    is_get: bool
    refusal: ValidationException | None
    """For an empty key value, say. AWS raises it after it has read the others (recorded)."""


def plan_read(backend: Backend, statement: ValidatedStatement) -> ReadPlan:
    return _current_plan(backend, statement, ReadPlan)


class ReadPlan:
    """A SELECT's plan, for any parameters. `keyed_reads` gives the key ranges for one run."""

    def __init__(self, statement: ValidatedStatement, table: Table) -> None:
        self.statement = statement
        self.table = table
        self.index = index = find_index(table, statement.index, statement.table_span)
        dialect.check_not_composite(index)
        self.branches, self.keyed = key_rules.keyed_branches(statement.where, index)
        filtered = (attribute_names(branch.filter.condition) for branch in self.branches)
        self._filter_faults = [
            key_rules.filter_fault(table, index, names, reversed(index.key_names))
            for names in filtered
        ]
        self.filter = Predicate(statement.where)
        """The filter of a scan."""
        self.unprojected = table.unprojected(index, attribute_names(*statement.columns))
        self.fetches = bool(self.unprojected) and index.local
        """Whether it reads the table's items, for the attributes that a local index lacks."""
        self.project = _flat_projection(statement.columns)
        needed = (*attribute_names(*statement.columns), *table.entry_key_names(index))
        self.attributes = frozenset(needed) if statement.columns else None
        only = self.branches[0] if self.keyed and len(self.branches) == 1 else None
        self.key = only.key if only and only.filter.condition is None else None
        """Set if the condition names one whole key and nothing else."""
        slots = self.key.slots() if self.key and not statement.order_by else None
        self.get = PreparedGet(table, list(slots.values())) if slots else None
        if index is table.primary:
            self._check_no_path_into_key()

    def keyed_reads(self, args: Args) -> list[KeyedRead] | None:
        """The reads in ascending key order; None for a scan."""
        reads = self._bind_branches(args)
        if reads is None and self.keyed and self.index.name is None:
            key_rules.check_no_path_into_key(self.statement.where, self.table)
        if self.statement.order_by:
            self._check_order(reads)
        if reads is not None and len(reads) > 1:
            _sort_and_check(reads)
        lacks_columns = self.unprojected and self.index.is_global
        if lacks_columns and not (reads and all(read.refusal for read in reads)):
            raise key_rules.not_projected(self.index, self.unprojected)
        return reads

    def single_key(self, args: Args) -> bytes | ValidationException | None:
        """The one key that a SELECT in a batch or a transaction must name; None if it does not.

        For a key that is empty or too long it returns the refusal, which those calls report later.
        """
        if self.get and (key := self.get.key(args)):
            return key
        reads = self._bind_branches(args) if self.index.name is None else None
        if reads and len(reads) > 1:
            _sort_and_check(reads)
        if not reads or self.key is None:
            return None
        if self.statement.order_by:
            self._check_order(reads)
        return reads[0].refusal or reads[0].range.low

    def in_order(self, reads: list[KeyedRead]) -> tuple[list[KeyedRead], bool]:
        """The reads as ORDER BY has them read, and whether each is read backwards."""
        if not self.statement.order_by:
            return reads, False
        descending = {
            term.expr.name: term.descending
            for term in reversed(self.statement.order_by)
            if isinstance(term.expr, Path)
        }
        names = self.index.key_names
        backwards = descending.get(names[-1], True) if self.index.sort else True
        partitions = [list(run) for _, run in groupby(reads, lambda read: read.range.equal[0])]
        if descending.get(names[0]):
            partitions.reverse()
        return [read for run in partitions for read in (run[::-1] if backwards else run)], backwards

    def _check_no_path_into_key(self) -> None:
        """Refuse a path such as `pk.part`. In a keyed read, AWS misses one in `NOT (a AND b)`."""
        for node in walk(self.statement.where, skip=nodes.Not if self.keyed else ()):
            if isinstance(node, nodes.Not) and not isinstance(node.operand, nodes.And):
                key_rules.check_no_path_into_key(node.operand, self.table)
            elif isinstance(node, Path):
                key_rules.check_no_path_into_key(node, self.table)

    def _bind_branches(self, args: Args) -> list[KeyedRead] | None:
        index, reads = self.index, []
        for branch, fault in zip(self.branches, self._filter_faults, strict=True):
            if (tests := branch.tests(args)) is None:
                return None
            partition, sort = tests
            # A wrong type is reported for the sort key first, and an empty value for it last.
            of_sort = sort and key_rules.check_key_values(
                index, index.sort[0], sort, branch.sort[0]
            )
            own = key_rules.check_key_values(
                index, index.partition[0], partition, branch.partition[0]
            )
            refusal = own or of_sort or (ValidationException(fault) if fault else None)
            keys = key_range([partition[0][1]], sort)
            reads.append(KeyedRead(keys, branch.filter, branch.key is not None, refusal))
        return reads if self.keyed else None

    def _check_order(self, reads: list[KeyedRead] | None) -> None:
        terms = [term.expr for term in self.statement.order_by]
        span = terms[0].span
        hint = "DynamoDB never sorts: it only reads one key's items forwards or backwards."
        if self.statement.where is None:
            raise refuse(
                "Must have WHERE clause in the statement when using ORDER BY clause.", span, hint
            )
        for term in terms:
            if not isinstance(term, Path) or term.steps:
                kind = term.text.strip("'") if isinstance(term, nodes.Literal) else "PATH"
                raise refuse_at(
                    f"Argument to ORDER BY must be of type VariableReference. Type: {kind}",
                    term.span,
                    hint,
                )
            if term.name not in self.index.key_names:
                raise refuse(
                    f"Attribute {term.name} in ORDER BY clause must be part of the primary key",
                    term.span,
                    hint,
                )
        if reads is None:
            raise refuse(
                "Must have at least one non-optional hash key condition in WHERE clause when using "
                "ORDER BY clause.",
                span,
                hint,
            )
        partitions = {encode_key(read.range.equal[0]) for read in reads}
        if len(partitions) > 1 and Path(self.index.key_names[0]) not in terms:
            raise refuse(
                "Must have hash key in ORDER BY clause when more than one hash key condition "
                "specified in WHERE clause.",
                span,
                hint,
            )


def _sort_and_check(reads: list[KeyedRead]) -> None:
    """Sort the reads by key, and refuse them if they overlap or are too many."""
    reads.sort(key=lambda read: read.range.low)
    hint = "The extended dialect has no such limit."
    if any(one.range.high > two.range.low for one, two in pairwise(reads)):
        message = "Overlapping conditions with range keys are not supported in where clause"
        raise ValidationException(message).with_hint(hint)
    if len(reads) > MAX_BRANCHES:
        message = "Too many decomposed read operations for a given query."
        raise ValidationException(message).with_hint(hint)


def _flat_projection(columns: tuple[Path, ...]) -> Callable[[Item], Item] | None:
    """PartiQL gives `SELECT a.b` as `{"b": ...}`, where a classic projection keeps the nesting."""
    if not columns:
        return None
    named = [(flat_name(path), path) for path in columns]
    return lambda item: {name: value for name, path in named if (value := value_at(item, path))}


# Writes

AS_WRITE: dict[str, tuple[WriteKind, Existence]] = {
    "UPDATE": ("update", "required"),
    "DELETE": ("delete", "skip"),
    "EXISTS": ("check", "required"),
}
_INSERTED = Rules(too_deep=NESTING)


def plan_write(
    backend: Backend, statement: ValidatedStatement, table: Table | None = None
) -> WritePlan:
    if statement.returning:
        check_returning(statement.kind, statement.returning)
    return _current_plan(backend, statement, WritePlan, table)


class WritePlan:
    """A write is checked in two stages, which batches and transactions report differently.

    `item_or_key` finds the item or key, and `write` checks what is to be done to it.
    """

    def __init__(self, statement: ValidatedStatement, table: Table) -> None:
        self.statement = statement
        self.table = table
        self.key = whole_key(statement.where, table.primary.key_names)
        rest = self.key.rest if self.key else None
        # EXISTS with two values for one key reads the first, and fails on the second (recorded).
        tested = statement.where if statement.kind == "EXISTS" else rest
        self._predicate = Predicate(tested) if tested else None
        self._update = CompiledUpdate(statement.actions) if statement.actions else None
        paths = (node for node in walk(rest) if isinstance(node, Path) and node.steps)
        self._paths_into_key = [path for path in paths if path.name in table.primary.key_names]
        changed = self._update.names if self._update else ()
        needs_checks = self._paths_into_key or not table.constrained_names.isdisjoint(changed)
        self._slots = list(self.key.slots().items()) if self.key and not needs_checks else []
        """Each key attribute with the argument that holds it. It is empty, and `bind` takes no
        shortcut, if the write needs any check besides that of its key."""

    def bind(self, args: Args, parameters_size: int, request: Json) -> Write:
        """Both stages at once, for a statement that runs by itself."""
        key = {}
        for name, slot in self._slots:
            key[name] = args[slot]
        if not (key and (encoded := self.table.primary.encode(key))):
            return self.write(self.item_or_key(args), args, parameters_size, request)
        kind, existence = AS_WRITE[self.statement.kind]
        return Write(
            kind, self.table, encoded, key, 0, existence, self._predicate, args, self._update,
            wants_old_on_failure(request),
        )  # fmt: skip

    def item_or_key(self, args: Args, in_transaction: bool = False) -> Item:
        """The item of an INSERT, or the key of another write. A transaction's messages differ."""
        if self.statement.item:
            item: Item = (constant(self.statement.item, args) or {})["M"]
            if not in_transaction:
                check_item_has_key(self.table, item)
            return item
        try:
            return self._key(args)
        except ValidationException:
            if in_transaction:
                raise ValidationException(KEY_MISMATCH) from None
            raise

    def write(self, item: Item, args: Args, parameters_size: int, request: Json) -> Write:
        """`parameters_size` is from `check_parameters`. It saves an INSERT checking them again."""
        statement = self.statement
        if statement.item:
            if not parameters_size:
                return put_write(self.table, *check_item(item, _INSERTED), "forbidden")
            literal_names, size = self._insert_layout
            if literal_names:
                literals, own_size = check_item({name: item[name] for name in literal_names})
                item, size = item | literals, size + own_size
            return put_write(self.table, item, size + parameters_size, "forbidden")
        kind, existence = AS_WRITE[statement.kind]
        write = key_write(kind, self.table, item, existence, self._predicate, args, self._update)
        write.return_old_on_failure = wants_old_on_failure(request)
        for path in self._paths_into_key:
            key_rules.check_no_path_into_key(path, self.table, ": ")
        return write

    @cached_property
    def _insert_layout(self) -> tuple[list[str], int]:
        """For `VALUE {'id': ?, 'n': 1}`: the literal attributes, `["n"]`, and the bytes of the
        other names, 2. With the parameters' own size, these give the size of the item, since
        DynamoDB takes `?` only for a whole attribute.
        """
        item = self.statement.item
        assert isinstance(item, MapExpr)
        members = dict(zip(item.plain_names or (), item.members, strict=True))
        given = {name: NULL for name, member in members.items() if isinstance(member, Parameter)}
        return [name for name in members if name not in given], check_item(given)[1] - len(given)

    def _key(self, args: Args) -> Item:
        statement, key = self.statement, {}
        if self.key is None:
            wanted = " AND ".join(f"{name} = ..." for name in self.table.primary.key_names)
            raise refuse(
                "Where clause does not contain a mandatory equality on all key attributes",
                statement.where.span if statement.where else statement.table_span,
                f"DynamoDB writes one item at a time: WHERE {wanted}",
            )
        for attribute in self.table.primary.key:
            first, *others = self.key.values[attribute.name]
            key[attribute.name] = value = constant(first, args) or {}
            differs = any(constant(other, args) != value for other in others)
            if differs and statement.kind != "EXISTS":
                raise refuse(
                    f"Multiple conditions on same key {attribute.name}. "
                    "Only single item Update/Insert/Delete are supported",
                    others[0].span,
                )
            if attribute.type not in value:
                raise key_rules.wrong_key_type(attribute).at(first.span)
        return key


def check_item_has_key(table: Table, item: Item) -> None:
    for attribute in table.primary.key:
        if attribute.name not in item:
            raise ValidationException(
                f"Key attribute should be present in the item: Key {attribute.name}"
            ).with_hint(f"Every item needs {' and '.join(table.primary.key_names)}.")
        if attribute.type not in item[attribute.name]:
            raise key_rules.wrong_key_type(attribute)


def check_returning(kind: str, returning: Returning | None) -> None:
    if kind == "DELETE" and returning and returning.age and returning != Returning("ALL", "OLD"):
        raise refuse(
            f"Invalid returning clause: RETURNING {returning.scope} {returning.age} *. "
            "Only RETURNING ALL OLD * is allowed in DELETE statements.",
            returning.span,
        )


def returned_rows(
    returning: Returning | None, actions: tuple[Action, ...], change: Change
) -> list[Item]:
    """The row for RETURNING. MODIFIED has each path that is set, changed or not (recorded)."""
    if returning is None:
        return []
    row = {"OLD": change.old, "NEW": change.new, None: change.new or change.old}[returning.age]
    if row and returning.scope == "MODIFIED" and actions:
        row = compile_projection(map(target_of, actions))(row)
    return [copy_item(row)] if row else []


# Dry runs


class DryRun(NamedTuple):
    """What DynamoDB would do: an `action`, such as `query app.inverse`, or a `refusal`."""

    action: str = ""
    refusal: DynamoDBError | None = None
    statement: ValidatedStatement | None = None
    write: Write | None = None

    def __str__(self) -> str:
        return f"refuses: {self.refusal.message}" if self.refusal else self.action


def dry_run(backend: Backend, text: str, parameters: list[Value]) -> DryRun:
    """Check and plan a statement, without reading or writing any item."""
    template = None
    try:
        check_request(EXECUTE_STATEMENT, {"Statement": text})
        template, statement, args = dialect.prepare(backend, text, parameters)
        return _planned(backend, statement, args)
    except REFUSALS as error:
        if template:
            template.relocate(error, text)
        elif len(text) > MAX_STATEMENT_LENGTH:
            message = f"A statement holds at most {MAX_STATEMENT_LENGTH} characters"
            return DryRun(refusal=ValidationException(message))
        elif _needs_extended_syntax(text):
            error.hint = dialect.EXTENSION
        return DryRun(refusal=error)


def _needs_extended_syntax(text: str) -> bool:
    with suppress(ValidationException):
        return not statement_cache.lookup(text, extended=True)[0].is_core
    return False


def _planned(backend: Backend, statement: ValidatedStatement, args: Args) -> DryRun:
    name = ".".join(filter(None, (statement.table, statement.index)))
    if statement.kind != "SELECT":
        write = plan_write(backend, statement).bind(args, 0, {})
        return DryRun(f"{statement.kind.lower()} one item of {name}", None, statement, write)
    reads = plan_read(backend, statement).keyed_reads(args)
    if reads is None:
        return DryRun(f"scan {name}", None, statement)
    if refusals := [read.refusal for read in reads if read.refusal]:
        raise refusals[-1]
    access = "get" if all(read.is_get for read in reads) else "query"
    count = f" ({len(reads)} reads)" if len(reads) > 1 else ""
    return DryRun(f"{access} {name}{count}", None, statement)
