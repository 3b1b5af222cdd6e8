"""The operators that write. Each gives the rows of its RETURNING clause.

A write of many items first chooses and checks them all, and only then writes. So it never meets
its own changes, and a refusal leaves nothing behind even where there are no transactions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Protocol

from partiql.engine.dynamodb.partiql.dialect import check_set_operand
from partiql.engine.dynamodb.partiql.read_plan import wrong_key_type
from partiql.engine.dynamodb.partiql.write_plan import AS_WRITE, check_item_has_key, returned_rows
from partiql.engine.errors import ConditionalCheckFailedException, ValidationException
from partiql.engine.executor.operators import Batches, Context, Operator, Row, Values, in_batches
from partiql.engine.executor.scan import check_unambiguous, key_text
from partiql.engine.executor.sets import Given
from partiql.engine.executor.spill import Spool, Tally
from partiql.engine.expressions.bound import Arguments
from partiql.engine.expressions.evaluate import (
    Getter,
    Predicate,
    Test,
    compile_condition,
    compile_value,
)
from partiql.engine.expressions.updates import Update, compile_operand
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Change, Write, check_actions, key_write, put_write
from partiql.engine.values.model import NULL, Args, Item, Value
from partiql.engine.values.order import identity
from partiql.engine.values.validation import check_item
from partiql.grammar.nodes import Action, Expr, MapExpr, Path, Slot, attribute_names
from partiql.grammar.printer import action_to_sql, to_sql
from partiql.grammar.statements import Returning
from partiql.grammar.tokens import quote_name

_LOOKUPS = 100
_RETURNED = 64
_BOTH_READINGS = (
    "In a write of one item, an absent attribute passes neither IS NULL nor IS NOT NULL. "
    "Test for it with IS MISSING."
)

Chosen = tuple[Any, ...]
"""What one write is made from. It starts with the item to be written, or its key."""


class Check(Protocol):
    def __call__(self, context: Context, table: Table, chosen: Spool[Chosen]) -> None:
        """Raises to refuse the statement, given what it has chosen."""

    def is_needed(self, context: Context) -> bool: ...

    @property
    def judges_items(self) -> bool:
        """Whether its verdict holds only for as long as the chosen items stay as they are."""


class Assignments:
    """The actions of an update.

    A value that needs more than the item itself is worked out when the item is chosen, and
    reaches the action through a slot.
    """

    def __init__(
        self, shown: Sequence[Action], actions: tuple[Action, ...], values: dict[int, Expr]
    ) -> None:
        self.shown = shown
        self.update = Update(actions) if actions else None
        self.values = values

    @cached_property
    def _operands(self) -> list[Callable[[Any, Args], Value]]:
        return list(map(compile_operand, self.values.values()))

    @cached_property
    def _given_sets(self) -> list[Action]:
        """The ADD and DELETE actions whose operands are known before any item is chosen."""
        return [
            action
            for action in (self.update.actions if self.update else ())
            if action.verb in ("ADD", "DELETE")
            and getattr(action.value, "slot", None) not in self.values
        ]

    def values_for(self, row: Row, context: Context) -> list[Value]:
        return [get(row, context) for get in self._operands]

    def check(self, table: Table, args: Args) -> None:
        """Refuse what may be done to no item, even if none is chosen."""
        for action in self._given_sets:
            check_set_operand(action, args)
        if self.update:
            check_actions(table, self.update, args)

    def write(
        self, verb: str, table: Table, item: Item, values: list[Value], args: Context
    ) -> Write:
        own: Arguments = args
        if values:
            own = Arguments(args, args.derived)
            for slot, value in zip(self.values, values, strict=True):
                own[slot] = value
        kind, existence = AS_WRITE[verb]
        return key_write(kind, table, table.key_of(item), existence, None, own, self.update)


NO_ASSIGNMENTS = Assignments((), (), {})


class Writer(Operator, kw_only=True):
    verb: str
    table: Table
    returning: Returning | None = None
    assignments: Assignments = NO_ASSIGNMENTS
    checks: Sequence[Check] = ()
    reads: frozenset[str] = frozenset()
    """The attributes by which an item is chosen. If they change, it must be chosen again."""

    def choose(self, context: Context) -> Spool[Chosen]:
        raise NotImplementedError

    def write_of(self, chosen: Chosen, context: Context) -> tuple[Write, Item | None]:
        """The write, and the stored item that it was chosen by."""
        raise NotImplementedError

    def reconsider(self, context: Context, item: Item | None, write: Write) -> Write | None:
        """What an item deserves that somebody else has changed since it was chosen."""
        raise NotImplementedError

    def checked(self, context: Context, chosen: Spool[Chosen] | None = None) -> Spool[Chosen]:
        """What it would write. This only reads."""
        self.assignments.check(self.table, context)
        chosen = self.choose(context) if chosen is None else chosen
        for check in self.checks:
            check(context, self.table, chosen)
        return chosen

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        if write := self.lone_write(context):
            return iter([self.write_one(write, context)])
        return self.write_all(self.checked(context), context)

    def lone_write(self, context: Context) -> Write | None:
        """The one write of this run, if it can do without a transaction."""
        return None

    def write_one(self, write: Write, context: Context) -> list[Row]:
        change = context.backend.write(write, context.stats, self._needs_old(context))
        return self._report(change, context)

    def write_all(self, chosen: Spool[Chosen], context: Context) -> Batches:
        def reconsider(item: Item | None, write: Write) -> Write | None:
            return self.reconsider(context, item, write)

        writes = (self.write_of(one, context) for one in chosen)
        changes = context.backend.write_many(
            writes,
            self.reads,
            context.stats,
            reconsider if self.reads else None,
            self._needs_old(context),
        )
        return self._returned(changes, context)

    def needs_look(self, context: Context) -> bool:
        """Whether a write of one item must be checked before it is made."""
        for check in self.checks:  # noqa: SIM110  A generator would cost more than the checks.
            if check.is_needed(context):
                return True
        return False

    def _needs_old(self, context: Context) -> bool:
        return bool(self.returning or context.on_write)

    def _returned(self, changes: Iterable[Change], context: Context) -> Batches:
        batch: list[Row] = []
        for change in changes:
            batch += self._report(change, context)
            if len(batch) >= _RETURNED:
                yield batch
                batch = []
        yield batch

    def _report(self, change: Change, context: Context) -> list[Row]:
        """Tell the listener of a change, and give its row of RETURNING."""
        if context.on_write and change.new is not change.old:
            context.on_write(change.table.name, change.old, change.new)
        if not self.returning:
            return []
        actions = self.assignments.update.actions if self.assignments.update else ()
        return list(zip(returned_rows(self.returning, actions, change)))

    def explain(self, args: Args) -> list[str]:
        actions = [action_to_sql(action, args) for action in self.assignments.shown]
        return [f"{self.verb.title()} {quote_name(self.table.name)}", *actions]


class Insert(Writer):
    """INSERT or UPSERT. It chooses each item with its size."""

    input: Operator

    def choose(self, context: Context) -> Spool[Chosen]:
        return self.proposed(self.input.rows(context), context)

    def proposed(self, batches: Batches, context: Context) -> Spool[Chosen]:
        checked = ([self._checked(item, context) for (item,) in batch] for batch in batches)
        return Spool(context.budget, checked)

    def _checked(self, item: Item, context: Context) -> tuple[Item, int]:
        check_item_has_key(self.table, item)
        known = context.checked_item
        return known if known and known[0] is item else check_item(item)

    def write_of(self, chosen: Chosen, context: Context) -> tuple[Write, Item | None]:
        existence: Any = "any" if self.verb == "UPSERT" else "forbidden"
        return put_write(self.table, chosen[0], chosen[1], existence), None

    @cached_property
    def _written_row(self) -> Values | None:
        """Its input, if that is one map or one parameter."""
        rows = self.input
        if self.reads or not isinstance(rows, Values) or len(rows.exprs) != 1:
            return None
        return rows if isinstance(rows.exprs[0], MapExpr | Slot) else None

    def lone_write(self, context: Context) -> Write | None:
        if not (written := self._written_row) or self.needs_look(context):
            return None
        rows = written.all_rows(context)
        if len(rows) != 1:
            return None
        return self.write_of(self._checked(rows[0][0], context), context)[0]


class Merge(Insert):
    """INSERT ... ON CONFLICT. Its conditions and values see the stored item, then the new one.

    Where the key is taken, it chooses the stored item, the values for it, and the new item.
    """

    condition: Expr | None = None

    @cached_property
    def _test(self) -> Test | None:
        return compile_condition(self.condition) if self.condition else None

    def choose(self, context: Context) -> Spool[Chosen]:
        table, seen = self.table, Tally(context.budget)
        chosen: Spool[Chosen] = Spool(context.budget)
        for batch in super().choose(context).batches():
            for some in in_batches(batch, _LOOKUPS):
                keys = [table.encode_item_key(item) for item, _ in some]
                firsts = {
                    key: entry
                    for key, entry, is_new in zip(keys, some, seen.add(keys), strict=True)
                    if is_new or self._repeated(entry[0])
                }
                wanted = [table.key_of(item) for item, _ in firsts.values()]
                found = context.backend.lookup(table, wanted, context.stats)
                stored = {table.encode_item_key(item): item for item in found}
                decided = (
                    self._decided(stored.get(key), entry, context) for key, entry in firsts.items()
                )
                chosen.extend(list(filter(None, decided)))
        return chosen

    def _repeated(self, item: Item) -> bool:
        """Of two items with one key, DO NOTHING keeps the first and DO UPDATE refuses both."""
        if self.assignments.shown:
            key = key_text(self.table.key_of(item))
            error = ValidationException(f"Nothing was changed: the statement gives {key} twice")
            raise error.at(None, "Keep one row for each key, as with DISTINCT ON.")
        return False

    def _decided(self, stored: Item | None, proposed: Chosen, context: Context) -> Chosen | None:
        if stored is None:
            return proposed
        row = stored, proposed[0]
        if not self.assignments.shown or (self._test and not self._test(row, context)):
            return None
        return stored, self.assignments.values_for(row, context), proposed[0]

    def write_of(self, chosen: Chosen, context: Context) -> tuple[Write, Item | None]:
        if len(chosen) == 2:
            return super().write_of(chosen, context)
        write = self.assignments.write("UPDATE", self.table, chosen[0], chosen[1], context)
        if not context.backend.is_local:
            context.derived[Merge, write.key] = chosen[2]
        return write, chosen[0]

    def reconsider(self, context: Context, item: Item | None, write: Write) -> Write | None:
        proposed = context.derived.get((Merge, write.key), write.item)
        if not (chosen := self._decided(item, check_item(proposed), context)):
            return None
        self.checked(context, Spool(context.budget, [[chosen]]))
        return self.write_of(chosen, context)[0]

    def explain(self, args: Args) -> list[str]:
        title, *actions = super().explain(args)
        test = [f"only if: {to_sql(self.condition, args)}"] if self.condition else []
        return [title, f"on conflict: {'update' if actions else 'nothing'}", *actions, *test]


class Targets(Operator):
    """Gives each item that an UPDATE or DELETE takes, once, with the values for its actions."""

    input: Operator
    table: Table
    position: int
    assignments: Assignments
    is_joined: bool

    def rows(self, context: Context, wanted: int | None = None) -> Iterator[list[Chosen]]:
        values_for, position = self.assignments.values_for, self.position
        items, outcomes = Tally(context.budget), Tally(context.budget)
        for batch in filter(None, self.input.rows(context)):
            chosen = [(row[position], values_for(row, context)) for row in batch]
            if not self.is_joined:
                yield chosen
                continue
            keys = [self.table.encode_item_key(item) for item, _ in chosen]
            pairs = [
                (key, *map(identity, values)) for key, (_, values) in zip(keys, chosen, strict=True)
            ]
            kept = []
            for one, is_first, is_new in zip(
                chosen, items.add(keys), outcomes.add(pairs), strict=True
            ):
                if is_new and not is_first:
                    raise ValidationException(
                        f"Nothing was changed: the item with {key_text(self.table.key_of(one[0]))} "
                        "matches several rows, which give it different values"
                    ).at(None, "Keep one row for each item, as with DISTINCT ON or GROUP BY.")
                kept += [one] * is_first
            yield kept

    def explain(self, args: Args) -> list[str]:
        return []


class Rematch:
    """Tells which of some items a statement's condition takes, without reading their table."""

    def __init__(self, given: Given, targets: Operator) -> None:
        self._given = given
        self._targets = targets

    def among(self, items: Spool[Row], context: Context) -> Iterator[list[Chosen]]:
        self._given.supply(context, items)
        return self._targets.rows(context)


class WriteMany(Writer):
    input: Operator
    rematch: Rematch | None = None

    def choose(self, context: Context) -> Spool[Chosen]:
        return Spool(context.budget, self.input.rows(context))

    def write_of(self, chosen: Chosen, context: Context) -> tuple[Write, Item | None]:
        item, values = chosen
        return self.assignments.write(self.verb, self.table, item, values, context), item

    def reconsider(self, context: Context, item: Item | None, write: Write) -> Write | None:
        assert self.rematch, "only a remote backend asks"
        items: Spool[Row] = Spool(context.budget, [[(item,)]] if item else [])
        chosen = self.checked(context, Spool(context.budget, self.rematch.among(items, context)))
        return self.write_of(chosen[0], context)[0] if len(chosen) else None

    def inputs(self) -> list[Operator]:
        return self.input.inputs()


class WriteOne(Writer):
    """An UPDATE or DELETE that names a whole key. It fails if its condition does."""

    key: list[Expr]
    condition: Expr | None
    """As it was written."""
    predicate: Predicate | None
    qualifier: Path | None = None

    @cached_property
    def _key_getters(self) -> list[tuple[Any, Getter]]:
        return list(zip(self.table.primary.key, map(compile_value, self.key), strict=True))

    def _write(self, context: Context) -> Write:
        key = {}
        for number, (attribute, get) in enumerate(self._key_getters):
            key[attribute.name] = value = get({}, context) or NULL
            if attribute.type not in value:
                raise wrong_key_type(attribute).at(self.key[number].span)
        kind, existence = AS_WRITE[self.verb]
        return key_write(
            kind, self.table, key, existence, self.predicate, context, self.assignments.update
        )

    def choose(self, context: Context) -> Spool[Chosen]:
        write = self._write(context)
        names = frozenset(attribute_names(write.condition, self.qualifier))
        items = context.backend.lookup(self.table, [write.item], context.stats, names)
        context.first_batches[0] = items
        if self.qualifier:
            check_unambiguous(self.qualifier, items)
        matches = self.predicate.passing(items, context) if self.predicate else items
        return Spool(context.budget, [[(item, []) for item in matches]])

    def write_of(self, chosen: Chosen, context: Context) -> tuple[Write, Item | None]:
        return self._write(context), chosen[0]

    @cached_property
    def _needs_transaction(self) -> bool:
        """A look for slips needs none: they are the same whatever another writer does meanwhile."""
        return bool(self.qualifier) or any(check.judges_items for check in self.checks)

    def lone_write(self, context: Context) -> Write | None:
        return None if self._needs_transaction else self._checked_write(context)

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        return iter([self.write_one(self._checked_write(context), context)])

    def _checked_write(self, context: Context) -> Write:
        write = self._write(context)
        if self.qualifier or self.needs_look(context):
            self.checked(context)
        else:
            self.assignments.check(self.table, context)
        return write

    def write_one(self, write: Write, context: Context) -> list[Row]:
        try:
            change = context.backend.write(write, context.stats, self._needs_old(context))
        except ConditionalCheckFailedException as error:
            if self.predicate and write.condition != self.condition:
                error.hint = _BOTH_READINGS
            raise
        context.first_batches[0] = [change.old] if change.old else []
        return self._report(change, context)

    def explain(self, args: Args) -> list[str]:
        pairs = zip(self.table.primary.key_names, self.key, strict=True)
        key = " AND ".join(f"{quote_name(name)} = {to_sql(expr, args)}" for name, expr in pairs)
        condition = [f"fails unless: {to_sql(self.condition, args)}"] if self.condition else []
        return [*super().explain(args), f"key: {key}", *condition]


class NewTable(Protocol):
    table: Table
    """Its name and key, by which the rows can be checked before it is made."""

    def create(self, backend: Backend) -> Table | None:
        """None if it is there already, and may be."""


class _Fill(Insert):
    """An INSERT into a new table. Its keys are known to be free, so no backend need look."""

    def reconsider(self, context: Context, item: Item | None, write: Write) -> Write | None:
        return write


class CreateTableAs(Operator):
    """Reads its rows first, since they decide the types of the key, and then makes the table."""

    input: Operator
    name: str
    define: Callable[[Item | None], NewTable]
    """Takes the first row."""
    checks: Sequence[Check]

    def checked(self, context: Context) -> tuple[Insert, Spool[Chosen], NewTable]:
        rows = Spool(context.budget, self.input.rows(context))
        new = self.define(rows[0][0] if len(rows) else None)
        table = new.table
        keys = frozenset(table.primary.key_names)
        insert = _Fill(self.input, verb="INSERT", table=table, checks=self.checks, reads=keys)
        chosen = insert.checked(context, insert.proposed(rows.batches(), context))
        seen = Tally(context.budget)
        for batch in chosen.batches():
            firsts = seen.add([insert.write_of(one, context)[0].key for one in batch])
            if not all(firsts):
                key = key_text(table.key_of(batch[firsts.index(False)][0]))
                raise ValidationException(f"Nothing was created: two rows have {key}").at(
                    None, "Choose a key that is unique: CREATE TABLE t PRIMARY KEY (a, b) AS ..."
                )
        return insert, chosen, new

    def rows(self, context: Context, wanted: int | None = None) -> Batches:
        insert, chosen, new = self.checked(context)
        if (table := new.create(context.backend)) is None:
            return iter(())
        insert.table = table
        return insert.write_all(chosen, context)

    def explain(self, args: Args) -> list[str]:
        return [f"CreateTable {quote_name(self.name)}"]
