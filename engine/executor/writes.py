"""The operators that write. Each gives the items that its RETURNING clause shows.

A write of many items first chooses and checks them all, and only then writes. So it never meets
its own changes, and a refusal leaves nothing behind even where there are no transactions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, count, islice
from typing import Any, NamedTuple, Protocol

from partiql.engine.dynamodb.key_rules import wrong_key_type
from partiql.engine.dynamodb.partiql.dialect import check_set_operand
from partiql.engine.dynamodb.partiql.plans import AS_WRITE, check_item_has_key, returned_rows
from partiql.engine.errors import ConditionalCheckFailedException, ValidationException
from partiql.engine.executor.operators import (
    Batches,
    Operator,
    ValuesScan,
    compile_count,
    in_batches,
)
from partiql.engine.executor.run import Run
from partiql.engine.executor.scan import Scan, SourceRead
from partiql.engine.executor.sources import TableSource, key_text
from partiql.engine.executor.spill import BATCH, Spool, Tally
from partiql.engine.expressions.analysis import constant, is_written_value
from partiql.engine.expressions.bound import Field, Opaque, SlotValues
from partiql.engine.expressions.evaluate import Predicate, Row, compile_fixed
from partiql.engine.expressions.updates import ABSENT_OPERAND, CompiledUpdate
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.chunks import Chunk
from partiql.engine.tables.schema import ROW_NUMBER, Table
from partiql.engine.tables.writes import (
    CONDITION_FAILED,
    Change,
    Write,
    check_actions,
    key_write,
    put_write,
)
from partiql.engine.values.model import NULL, Args, Item, Value
from partiql.engine.values.plain import MISSING, dump
from partiql.engine.values.validation import check_item
from partiql.grammar.nodes import Action, Expr
from partiql.grammar.printer import action_to_sql, to_sql
from partiql.grammar.tokens import quote_name

_LOOKUPS = 100
_RETURNED = 64
_NO_MAP = "Write {'a': 1}, or name the attributes: INSERT INTO t (a) VALUES (1)."
_row_numbers = count(1)

Choice = tuple[Any, ...]
"""What one write is made from, as plain data that can be spilled to a file.

For a put, it is the item and its size. For an update or a delete, it is the stored item and the
values of the assignments. ON CONFLICT DO UPDATE adds the proposed item to those two."""


class Assignment(NamedTuple):
    """One action of an update, such as `SET total = price * 2`."""

    shown: Action
    """The action as it was bound, for plans and messages."""
    action: Action
    """The action as it is applied to a wire item."""
    computed: Expr | None = None
    """The value, if it depends on the item. It is worked out when the item is chosen."""
    slot: int | None = None
    """The argument in which `action` finds that value. None if `action` computes it again, as it
    does for `n + 1`, which a remote endpoint can then do without a race."""
    may_leave: bool = False
    """Whether the value may be the attribute itself, as in `SET a = CASE ... ELSE a END`. Then
    `computed` gives a pair of the value and the attribute, so that an absent one can stay so."""


class Assignments:
    """The actions of an update."""

    def __init__(self, parts: Sequence[Assignment] = ()) -> None:
        self.parts = parts
        self.shown: Sequence[Action] = [part.shown for part in parts]
        self.update = CompiledUpdate(tuple(part.action for part in parts)) if parts else None
        self._computing = [part for part in parts if part.computed]
        self.computed = [part.computed for part in parts if part.computed]

    def values(
        self, found: Sequence[Any], table: Table, item: Item, run: Run
    ) -> dict[int, Value | None]:
        """By slot, the wire values of what `computed` gave. None keeps an attribute absent."""
        values: dict[int, Value | None] = {}
        for part, value in zip(self._computing, found, strict=True):
            value, own = value if part.may_leave else (value, None)
            if value is MISSING and own is not MISSING:
                run.check_write(1)  # A misspelt name has a better message.
                expr = part.shown.value
                assert expr
                key = key_text(table.key_of(item))
                hint = f"{to_sql(expr, run)[:100]} has no value in the item with {key}."
                raise ValidationException(ABSENT_OPERAND).at(expr.span, hint)
            if part.slot is not None:
                values[part.slot] = None if value is MISSING else dump(value)
        return values

    def check(self, table: Table, args: Args) -> None:
        """Refuse an action that no item allows, such as setting a key, even if none is chosen."""
        for part in self.parts:
            if part.action.verb in ("ADD", "DELETE") and part.slot is None:
                check_set_operand(part.action, args)
        if self.update:
            check_actions(table, self.update, args)

    def write(self, verb: str, table: Table, item: Item, values: dict[int, Any], run: Run) -> Write:
        """The write of one chosen item, with its own copy of the arguments to hold `values`."""
        own: SlotValues = run
        update = self.update
        if values:
            own = SlotValues(run, run.derived)
            for slot, value in values.items():
                own[slot] = value
            if not all(values.values()):
                update = CompiledUpdate(
                    tuple(p.action for p in self.parts if p.slot is None or values[p.slot])
                )
        kind, existence = AS_WRITE[verb]
        return key_write(kind, table, table.key_of(item), existence, None, own, update)

    def changes_something(self, values: dict[int, Any]) -> bool:
        """False if every action only keeps an absent attribute absent."""
        return len(values) < len(self.parts) or not values or any(values.values())


NO_ASSIGNMENTS = Assignments()


class WriteOperator(Operator, kw_only=True):
    verb: str
    target: TableSource
    returning: Opaque | None = None
    assignments: Assignments = NO_ASSIGNMENTS
    reads: frozenset[str] = frozenset()
    """The attributes by which an item is chosen. If they change, it must be chosen again."""

    @property
    def overwrites(self) -> bool:
        return self.verb != "INSERT" or bool(self.assignments.parts)

    def fields(self) -> list[Field]:
        return []

    def choose(self, run: Run) -> Spool[Choice]:
        raise NotImplementedError

    def write_of(self, chosen: Choice, run: Run) -> tuple[Write, Item | None]:
        """The write, and the stored item that it was chosen by."""
        raise NotImplementedError

    def reconsider(self, run: Run, item: Item | None, write: Write) -> Write | None:
        """The write for a remote item that another writer changed after it was chosen, or None to
        skip the item. It is asked for only if there are `reads`."""
        return write

    def checked(self, run: Run, chosen: Spool[Choice] | None = None) -> Spool[Choice]:
        """What the statement would write, after every check that needs no write."""
        self.assignments.check(self.target.table, run)
        chosen = self.choose(run) if chosen is None else chosen
        run.check_write(len(chosen))
        return chosen

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        if write := self.single_write(run):
            return iter([self.write_one(write, run)])
        return self.write_all(self.checked(run), run)

    def single_write(self, run: Run) -> Write | None:
        """The run's only write, if it is known without a read and so needs no transaction."""
        return None

    def write_one(self, write: Write, run: Run) -> list[Row]:
        needs_old = bool(self.returning or run.on_write)
        return self._report(
            run.backend_of(self.target.database).write(write, run.stats, needs_old), run
        )

    def write_all(self, chosen: Spool[Choice], run: Run) -> Batches:
        changes = run.backend_of(self.target.database).write_many(
            (self.write_of(one, run) for one in chosen),
            self.reads,
            run.stats,
            partial(self.reconsider, run) if self.reads else None,
            bool(self.returning or run.on_write),
        )
        batch: list[Row] = []
        for change in changes:
            batch += self._report(change, run)
            if len(batch) >= _RETURNED:
                yield batch
                batch = []
        yield batch

    def _report(self, change: Change, run: Run) -> list[Row]:
        """Tell the listener of a change, and give its row of RETURNING."""
        if run.on_write and change.new is not change.old:
            run.on_write(self.target.name, change.old, change.new)
        if not self.returning:
            return []
        actions = self.assignments.update.actions if self.assignments.update else ()
        items = returned_rows(self.returning.value, actions, change)
        if change.table.is_keyless:
            items = [{name: item[name] for name in item if name != ROW_NUMBER} for item in items]
        return list(zip(items))

    def explain(self, args: Args) -> list[str]:
        actions = [action_to_sql(action, args) for action in self.assignments.shown]
        return [f"{self.verb.title()} {self.target.to_sql()}", *actions]


def proposed_items(plan: Operator, run: Run) -> Iterator[list[Item]]:
    """The items in a plan's one column. After VALUE, a list stands for its members."""
    if not isinstance(plan, ValuesScan):
        return ([_as_item(dump(value), None) for (value,) in batch] for batch in plan.rows(run))
    exprs = [row.members[0] for row in plan.exprs]  # type: ignore[attr-defined]
    values = [constant(expr, run) for expr in exprs]  # These are wire values already.
    if not all(values):
        values = [NULL if v is MISSING else dump(v) for (v,) in chain.from_iterable(plan.rows(run))]
    pairs: Iterable[tuple[Any, Expr]] = zip(values, exprs, strict=True)
    return in_batches(
        [_as_item(member, e) for value, e in pairs for member in value.get("L", (value,))]
    )


def _as_item(value: Value, written: Expr | None) -> Item:
    if "M" not in value:
        span = written.span if written else None
        raise ValidationException("An item must be a map").at(span, _NO_MAP)
    return value["M"]  # type: ignore[no-any-return]


class InsertItems(WriteOperator):
    """INSERT or UPSERT."""

    input: Operator

    def choose(self, run: Run) -> Spool[Choice]:
        return self.proposed(proposed_items(self.input, run), run)

    def proposed(self, batches: Iterable[list[Item]], run: Run) -> Spool[Choice]:
        return Spool(
            run.budget, ([self._checked(item, run) for item in batch] for batch in batches)
        )

    def _checked(self, item: Item, run: Run) -> tuple[Item, int]:
        table = self.target.table
        if table.is_keyless:
            item = item | {ROW_NUMBER: {"N": str(next(_row_numbers))}}
        check_item_has_key(table, item)
        return (item, size) if (size := run.sizes.get(id(item))) else check_item(item)

    def write_of(self, chosen: Choice, run: Run) -> tuple[Write, Item | None]:
        existence: Any = "any" if self.verb == "UPSERT" else "forbidden"
        return put_write(self.target.table, chosen[0], chosen[1], existence), None

    def write_all(self, chosen: Spool[Choice], run: Run) -> Batches:
        backend = run.backend_of(self.target.database)
        if type(self) is not InsertItems or self.returning or run.on_write or not backend.is_exact:
            return super().write_all(chosen, run)
        # Nobody looks at the changes, so the items can take the quicker path of an import.
        backend.load(self.target.table.name, chosen, self.verb == "UPSERT", None, run.stats)
        return iter(())

    @cached_property
    def _written_row(self) -> Expr | None:
        """The input, if it is one literal or parameter, as in `INSERT INTO t VALUE ?`."""
        if self.reads or not isinstance(self.input, ValuesScan) or len(self.input.exprs) != 1:
            return None
        (row,) = self.input.exprs[0].members  # type: ignore[attr-defined]
        return row if is_written_value(row) else None

    def single_write(self, run: Run) -> Write | None:
        value = self._written_row and constant(self._written_row, run)
        if not (value and "M" in value):
            return None
        return self.write_of(self._checked(value["M"], run), run)[0]


class Conflicts(Operator):
    """Pairs of a stored item and the proposed one with its key, which a Merge puts in the run."""

    stored: Opaque
    proposed: Opaque
    """The scans that decode the fields of the stored item, and those of `excluded`."""

    def fields(self) -> list[Field]:
        return [*self.stored.value.layout, *self.proposed.value.layout]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        stored, proposed = run.derived[Conflicts]
        left = self.stored.value.rows_of(run, Chunk(stored, stored))
        right = self.proposed.value.rows_of(run, Chunk(proposed, proposed))
        yield list(map(tuple.__add__, left, right))

    def explain(self, args: Args) -> list[str]:
        return []


class Merge(InsertItems):
    """INSERT ... ON CONFLICT. It looks up the keys, to choose a put, an update or nothing."""

    conflicts: Operator
    condition: Opaque

    def choose(self, run: Run) -> Spool[Choice]:
        table, seen = self.target.table, Tally(run.budget)
        chosen: Spool[Choice] = Spool(run.budget)
        for batch in super().choose(run).batches():
            for some in in_batches(batch, _LOOKUPS):
                keys = [table.encode_item_key(item) for item, _ in some]
                firsts = {
                    key: entry
                    for key, entry, is_new in zip(keys, some, seen.add_new(keys), strict=True)
                    if is_new or self._repeated(entry[0])
                }
                wanted = [table.key_of(item) for item, _ in firsts.values()]
                found = run.backend_of(self.target.database).lookup(table, wanted, run.stats)
                chosen.extend(self._decided(firsts, found, run))
        return chosen

    def _repeated(self, item: Item) -> bool:
        """Of two items with one key, DO NOTHING keeps the first and DO UPDATE refuses both."""
        if self.assignments.shown:
            key = key_text(self.target.table.key_of(item))
            error = ValidationException(f"Nothing was changed: the statement gives {key} twice")
            raise error.with_hint("Keep one row for each key, as with DISTINCT ON.")
        return False

    def _decided(self, proposed: dict[bytes, Choice], stored: list[Item], run: Run) -> list[Choice]:
        """A put for each free key, and an update for each stored item that is to be changed."""
        table, decided = self.target.table, dict[bytes, Choice | None](proposed)
        keys = list(map(table.encode_item_key, stored))
        decided.update(dict.fromkeys(keys))
        if stored and self.assignments.shown:
            run.derived[Conflicts] = stored, [proposed[key][0] for key in keys]
            for old, *found, new in chain.from_iterable(self.conflicts.rows(run)):
                values = self.assignments.values(found, table, old, run)
                if self.assignments.changes_something(values):
                    decided[table.encode_item_key(old)] = old, values, new
        return list(filter(None, decided.values()))

    def write_of(self, chosen: Choice, run: Run) -> tuple[Write, Item | None]:
        if len(chosen) == 2:
            return super().write_of(chosen, run)
        write = self.assignments.write("UPDATE", self.target.table, chosen[0], chosen[1], run)
        if not run.backend_of(self.target.database).is_exact:
            run.derived[Merge, write.key] = chosen[2]  # `reconsider` needs the proposed item.
        return write, chosen[0]

    def reconsider(self, run: Run, item: Item | None, write: Write) -> Write | None:
        proposed = check_item(run.derived.get((Merge, write.key), write.item))
        if not (chosen := self._decided({write.key: proposed}, [item] if item else [], run)):
            return None
        run.check_write(1)
        return self.write_of(chosen[0], run)[0]

    def explain(self, args: Args) -> list[str]:
        title, *actions = super().explain(args)
        test = [f"only if: {to_sql(self.condition.value, args)}"] if self.condition.value else []
        return [title, f"on conflict: {'update' if actions else 'nothing'}", *actions, *test]


class _UpdateOrDelete(WriteOperator):
    """UPDATE or DELETE. Its input gives each stored item, then the values for its actions."""

    input: Operator

    def matches(self, run: Run, wanted: int | None = None) -> Iterator[list[Choice]]:
        table, values = self.target.table, self.assignments.values
        only = self.reads.union(table.primary.key_names)
        for batch in filter(None, self.input.rows(run, wanted)):
            pairs = zip(Chunk([row[0] for row in batch], ()).items(only), batch, strict=True)
            yield [(item, values(row[1:], table, item, run)) for item, row in pairs]


class WriteMany(_UpdateOrDelete):
    """An UPDATE or DELETE that reads to find its items."""

    read: SourceRead
    is_joined: bool
    untied: dict[str, int]
    """By alias, the subplans of the sources in FROM or USING that no condition ties to the target.
    Each may have at most one row."""
    limit: Opaque
    must_match: bool
    """Whether the statement names a whole key, and so fails if no item matches."""

    def choose(self, run: Run) -> Spool[Choice]:
        for alias, number in self.untied.items():
            rows = chain.from_iterable(run.subplans[number].rows(run.quietly(), 2))
            if len(list(islice(rows, 2))) > 1:
                raise ValidationException(
                    f"Nothing was changed. No condition ties {alias} to {self.target.table.name}, "
                    "and it has several rows"
                ).with_hint("Compare an attribute of each in WHERE, or test it with EXISTS.")
        limit = compile_count("LIMIT", self.limit.value)(run)
        batches = self.matches(run, limit)
        matches = chain.from_iterable(self._each_once(batches, run) if self.is_joined else batches)
        if self.must_match:
            if (first := next(matches, None)) is None:
                raise ConditionalCheckFailedException(CONDITION_FAILED)
            matches = chain([first], matches)
        taken = islice(
            (one for one in matches if self.assignments.changes_something(one[1])), limit
        )
        return Spool(run.budget, iter(lambda: list(islice(taken, BATCH)), []))

    def _each_once(self, batches: Iterator[list[Choice]], run: Run) -> Iterator[list[Choice]]:
        """A join may match an item several times, which is an error if the new values differ."""
        table, items, outcomes = self.target.table, Tally(run.budget), Tally(run.budget)
        for chosen in batches:
            keys = [table.encode_item_key(item) for item, _ in chosen]
            pairs = [(key, repr(values)) for key, (_, values) in zip(keys, chosen, strict=True)]
            kept = []
            for one, is_first, is_new in zip(
                chosen, items.add_new(keys), outcomes.add_new(pairs), strict=True
            ):
                if is_new and not is_first:
                    raise ValidationException(
                        f"Nothing was changed: the item with {key_text(table.key_of(one[0]))} "
                        "matches several rows, which give it different values"
                    ).with_hint("Keep one row for each item, as with DISTINCT ON or GROUP BY.")
                if is_first:
                    kept.append(one)
            yield kept

    def write_of(self, chosen: Choice, run: Run) -> tuple[Write, Item | None]:
        item, values = chosen
        return self.assignments.write(self.verb, self.target.table, item, values, run), item

    def reconsider(self, run: Run, item: Item | None, write: Write) -> Write | None:
        run.derived[self.read] = [item] if item else []  # The scan now gives only this item.
        chosen = self.checked(run)
        return self.write_of(chosen[0], run)[0] if len(chosen) else None

    def explain(self, args: Args) -> list[str]:
        limit = [f"limit: {to_sql(self.limit.value, args)}"] if self.limit.value else []
        return [*super().explain(args), *limit]


class WriteOne(_UpdateOrDelete):
    """An UPDATE or DELETE that names a whole key: one conditional write, as on DynamoDB.

    Its input is read only for a preview, or where the item might give a reason to refuse the
    write, such as a misspelt name under IS NULL.
    """

    scan: Opaque
    request: Opaque
    """The expressions of the key, the condition and the actions, in their form for a wire item."""

    @cached_property
    def _compiled(self) -> tuple[list[Any], Predicate | None, CompiledUpdate | None]:
        key, condition, actions = self.request.value
        getters = [None if is_written_value(expr) else compile_fixed(expr) for expr in key]
        parts = list(zip(self.target.table.primary.key, key, getters, strict=True))
        return (
            parts,
            condition and Predicate(condition),
            CompiledUpdate(actions) if actions else None,
        )

    def _write(self, run: Run) -> Write:
        (parts, predicate, update), key = self._compiled, {}
        for attribute, expr, get in parts:
            if get is None:
                value = constant(expr, run) or NULL
            else:
                value = NULL if (plain := get(run)) is MISSING else dump(plain)
            if attribute.type not in value:
                raise wrong_key_type(attribute).at(expr.span)
            key[attribute.name] = value
        kind, existence = AS_WRITE[self.verb]
        return key_write(kind, self.target.table, key, existence, predicate, run, update)

    def choose(self, run: Run) -> Spool[Choice]:
        self._write(run)  # This refuses a key of the wrong type.
        return Spool(run.budget, self.matches(run))

    def write_of(self, chosen: Choice, run: Run) -> tuple[Write, Item | None]:
        return self._write(run), chosen[0]

    def single_write(self, run: Run) -> Write | None:
        if self.scan.value.read.guards or run.may_be_refused():
            return None
        self.assignments.check(self.target.table, run)
        return self._write(run)

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        if not (write := self.single_write(run)):
            self.checked(run)
        return iter([self.write_one(write or self._write(run), run)])

    def _report(self, change: Change, run: Run) -> list[Row]:
        if change.old:  # The item is examined only if the caller asks for the warnings.
            run.unscanned = [change.old]
        return super()._report(change, run)

    def explain(self, args: Args) -> list[str]:
        key, condition, _ = self.request.value
        pairs = zip(self.target.table.primary.key_names, key, strict=True)
        text = " AND ".join(f"{quote_name(name)} = {to_sql(expr, args)}" for name, expr in pairs)
        tested = [f"fails unless: {to_sql(condition, args)}"] if condition else []
        return [*super().explain(args), f"key: {text}", *tested]


class Returned(Operator):
    """The fields of the items that a write returns, for the columns of RETURNING."""

    input: Operator
    scan: Opaque

    def fields(self) -> list[Field]:
        return self.scan.value.layout  # type: ignore[no-any-return]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        scan: Scan = self.scan.value
        batches = ([item for (item,) in batch] for batch in self.input.rows(run))
        return scan.rows_in(run, (Chunk(items, items) for items in batches))

    def explain(self, args: Args) -> list[str]:
        return []


class TableToCreate(Protocol):
    table: Table
    """The name and the key, by which the rows can be checked before the table is made."""

    def create(self, backend: Backend) -> Table | None:
        """Returns None if the table exists and the statement says IF NOT EXISTS."""


class CreateAndFill(Operator):
    """CREATE TABLE AS. It reads its rows first, since they decide the types of the key."""

    input: Operator
    database: str
    name: str
    define: Callable[[Item | None], TableToCreate]
    """Defines the table from the first row, if there is one."""

    def checked(self, run: Run) -> tuple[InsertItems, Spool[Choice], TableToCreate]:
        items = Spool(run.budget, proposed_items(self.input, run))
        new = self.define(items[0] if len(items) else None)
        table = new.table
        # With `reads`, a remote backend takes the keys to have been looked up, and sends no read.
        keys = frozenset(table.primary.key_names)
        insert = InsertItems(
            self.input, verb="INSERT", target=TableSource(self.database, table), reads=keys
        )
        chosen = insert.checked(run, insert.proposed(items.batches(), run))
        seen = Tally(run.budget)
        for batch in chosen.batches():
            firsts = seen.add_new([insert.write_of(one, run)[0].key for one in batch])
            if not all(firsts):
                key = key_text(table.key_of(batch[firsts.index(False)][0]))
                raise ValidationException(f"Nothing was created: two rows have {key}").with_hint(
                    "Choose a key that is unique: CREATE TABLE t PRIMARY KEY (a, b) AS ..."
                )
        return insert, chosen, new

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        insert, chosen, new = self.checked(run)
        if (table := new.create(run.backend_of(self.database))) is None:
            return iter(())
        run.workspace.plans.clear()  # The new table may hide one that a plan reads.
        insert.target.table = table
        return insert.write_all(chosen, run)

    def explain(self, args: Args) -> list[str]:
        return [f"CreateTable {quote_name(self.name)}"]
