"""The steps that write. Each gives the rows of its RETURNING clause."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from partiql.engine.dynamodb.partiql.dialect import check_set_operand
from partiql.engine.dynamodb.partiql.read_plan import wrong_key_type
from partiql.engine.dynamodb.partiql.write_plan import AS_WRITE, check_item_has_key, returned_rows
from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import Predicate, constant
from partiql.engine.expressions.updates import Update
from partiql.engine.sql.access import Access
from partiql.engine.sql.guard import Guard
from partiql.engine.sql.operators import Batches, Run, Step
from partiql.engine.sql.with_args import compile_condition, compile_value
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Change, Write, check_actions, key_write, put_write
from partiql.engine.values.model import NULL, TRUE, Args, Item
from partiql.engine.values.validation import check_item
from partiql.grammar.nodes import Action, Constant, Expr, attribute_names
from partiql.grammar.printer import action_to_sql, to_sql
from partiql.grammar.statements import Returning
from partiql.grammar.tokens import quote_name


class Values(Step):
    """The items written out in an INSERT. An expression may also give a list of items."""

    exprs: list[Expr]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        items = []
        for expr in self.exprs:
            value = constant(expr, run.args) or compile_value(expr, run.args)({}) or NULL
            for member in value.get("L", (value,)):
                if "M" not in member:
                    hint = "Write {'a': 1}, or name the attributes: INSERT INTO t (a) VALUES (1)."
                    raise ValidationException("An item must be a map").at(expr.span, hint)
                items.append(member["M"])
        yield items

    def explain(self, args: Args) -> list[str]:
        return [f"Values ({len(self.exprs)})"]


class Writer(Step):
    verb: str
    table: Table
    returning: Returning | None
    actions: tuple[Action, ...]
    guards: list[Guard]
    """The other reads that decide what it does."""

    def count(self, run: Run) -> int:
        """How many items it would write. This only reads."""
        raise NotImplementedError

    def _returned(self, changes: Iterable[Change]) -> Batches:
        yield [row for c in changes for row in returned_rows(self.returning, self.actions, c)]

    def _check_guards(self, run: Run) -> None:
        for guard in self.guards:
            guard.check_before_write(run)

    def _check_actions(self, args: Args) -> None:
        for action in self.actions:
            if action.verb in ("ADD", "DELETE"):
                check_set_operand(action, args)
        check_actions(self.table, self.actions, args)

    def explain(self, args: Args) -> list[str]:
        actions = [action_to_sql(action, args) for action in self.actions]
        return [f"{self.verb.title()} {quote_name(self.table.name)}", *actions]


class Insert(Writer):
    input: Step

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        # All are read and checked before any is written: the source may be this very table.
        writes = [(self._write(item), None) for batch in self.input.rows(run) for item in batch]
        if writes and self.guards:
            self._check_guards(run)
        if len(writes) == 1:
            return self._returned([run.source.write(writes[0][0], run.stats, bool(self.returning))])
        return self._returned(
            run.source.write_many(writes, frozenset(), run.stats, None, bool(self.returning))
        )

    def count(self, run: Run) -> int:
        return sum(map(len, self.input.rows(run)))

    def _write(self, item: Item) -> Write:
        check_item_has_key(self.table, item)
        item, size = check_item(item)
        return put_write(self.table, item, size, "any" if self.verb == "UPSERT" else "forbidden")


class WriteOne(Writer):
    """An UPDATE or DELETE that names a whole key. It fails if its condition does."""

    key: list[Expr]
    condition: Expr | None

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        self._check_guards(run)
        return self._returned(
            [run.source.write(self._write(run.args), run.stats, bool(self.returning))]
        )

    def count(self, run: Run) -> int:
        items = run.source.lookup(self.table, [self._write(run.args).item], run.stats)
        return sum(map(compile_condition(self.condition or Constant(TRUE), run.args), items))

    def _write(self, args: Args) -> Write:
        key = self._key(args)
        for attribute, expr in zip(self.table.primary.key, self.key, strict=True):
            if attribute.type not in key[attribute.name]:
                raise wrong_key_type(attribute).at(expr.span)
        self._check_actions(args)
        kind, existence = AS_WRITE[self.verb]
        predicate = Predicate(self.condition) if self.condition else None
        update = Update(self.actions) if self.actions else None
        return key_write(kind, self.table, key, existence, predicate, args, update)

    def _key(self, args: Args) -> Item:
        values = [compile_value(expr, args)({}) or NULL for expr in self.key]
        return dict(zip(self.table.primary.key_names, values, strict=True))

    def explain(self, args: Args) -> list[str]:
        pairs = zip(self.table.primary.key_names, self.key, strict=True)
        key = " AND ".join(f"{quote_name(name)} = {to_sql(expr, args)}" for name, expr in pairs)
        condition = [f"fails unless: {to_sql(self.condition, args)}"] if self.condition else []
        return [*Writer.explain(self, args), f"key: {key}", *condition]


class WriteMany(Writer):
    input: Access
    where: Expr | None

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        self._check_actions(run.args)
        reads, matches = attributes_read(self.table, self.where, ()), Predicate(self.where).test

        def reconsider(item: Item | None, write: Write) -> Write | None:
            return write if item and matches(item, run.args) else None

        changes = run.source.write_many(self._writes(run), reads, run.stats, reconsider)
        return self._returned(changes)

    def count(self, run: Run) -> int:
        self._check_actions(run.args)
        return len(self._matches(run))

    def _matches(self, run: Run) -> list[Item]:
        """All are found before any is written, so one that moves in an index is met once."""
        items = [item for batch in self.input.rows(run) for item in batch]
        if items:
            Guard(self.input, self.where).check_before_write(run, items)
            self._check_guards(run)
        return items

    def _writes(self, run: Run) -> Iterator[tuple[Write, Item]]:
        kind, existence = AS_WRITE[self.verb]
        table = self.table
        for item in self._matches(run):
            key = table.key_of(item)
            update = Update(self.actions) if self.actions else None
            yield key_write(kind, table, key, existence, None, run.args, update), item


def attributes_read(
    table: Table, where: Expr | None, actions: tuple[Action, ...]
) -> frozenset[str]:
    """The attributes that decide which items are written, and what is written to them."""
    values = (action.value for action in actions)
    return frozenset((*table.primary.key_names, *attribute_names(where, *values)))
