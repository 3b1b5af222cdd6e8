"""DynamoDB's INSERT, UPDATE, DELETE and EXISTS as conditional writes of one item."""

from __future__ import annotations

from functools import cached_property

from partiql.engine.dynamodb.key_rules import check_no_path_into_key, wrong_key_type
from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement
from partiql.engine.dynamodb.partiql.prepare import current_plan
from partiql.engine.dynamodb.responses import wants_old_on_failure
from partiql.engine.errors import ValidationException, refuse
from partiql.engine.expressions.analysis import constant
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.expressions.key_predicates import whole_key
from partiql.engine.expressions.paths import compile_projection
from partiql.engine.expressions.updates import Update, target_of
from partiql.engine.storage.records import copy_item
from partiql.engine.tables.backend import Backend
from partiql.engine.tables.schema import KEY_MISMATCH, Table
from partiql.engine.tables.writes import Change, Existence, Write, WriteKind, key_write, put_write
from partiql.engine.values.model import NULL, Args, Item, Json
from partiql.engine.values.validation import NESTING, Rules, check_item
from partiql.grammar.nodes import Action, MapExpr, Parameter, Path, walk
from partiql.grammar.statements import Returning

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
    return current_plan(backend, statement, WritePlan, table)


class WritePlan:
    """A write is checked in two stages, which batches and transactions report differently.

    `subject` finds the item or key, and `write` checks what is to be done to it.
    """

    def __init__(self, statement: ValidatedStatement, table: Table) -> None:
        self.statement = statement
        self.table = table
        self.key = whole_key(statement.where, table.primary.key_names)
        rest = self.key.rest if self.key else None
        written = zip(table.primary.key, self.key.values.values(), strict=True) if self.key else ()
        self._key_values = [(attribute, values[0], values[1:]) for attribute, values in written]
        # EXISTS with two values for one key reads the first, and fails on the second (recorded).
        tested = statement.where if statement.kind == "EXISTS" else rest
        self._predicate = Predicate(tested) if tested else None
        self._update = Update(statement.actions) if statement.actions else None
        paths = (node for node in walk(rest) if isinstance(node, Path) and node.steps)
        self._paths_into_key = [path for path in paths if path.name in table.primary.key_names]
        changed = self._update.names if self._update else ()
        needs_checks = self._paths_into_key or not table.constrained_names.isdisjoint(changed)
        self._slots = list(self.key.slots().items()) if self.key and not needs_checks else []
        """The argument for each key attribute, if nothing but a bad key can refuse the write."""

    def bind(self, args: Args, parameters_size: int, request: Json) -> Write:
        """Both stages at once, for a statement that runs by itself."""
        key = {}
        for name, slot in self._slots:
            key[name] = args[slot]
        if not (key and (encoded := self.table.primary.encode(key))):
            return self.write(self.subject(args), args, parameters_size, request)
        kind, existence = AS_WRITE[self.statement.kind]
        return Write(
            kind, self.table, encoded, key, 0, existence, self._predicate, args, self._update,
            wants_old_on_failure(request),
        )  # fmt: skip

    def subject(self, args: Args, in_transaction: bool = False) -> Item:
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

    def write(self, subject: Item, args: Args, parameters_size: int, request: Json) -> Write:
        """`parameters_size` is from `check_parameters`. It saves an INSERT checking them again."""
        statement = self.statement
        if statement.item:
            if not parameters_size:
                return put_write(self.table, *check_item(subject, _INSERTED), "forbidden")
            literal_names, size = self._beside_parameters
            if literal_names:
                literals, own_size = check_item({name: subject[name] for name in literal_names})
                subject, size = subject | literals, size + own_size
            return put_write(self.table, subject, size + parameters_size, "forbidden")
        kind, existence = AS_WRITE[statement.kind]
        write = key_write(kind, self.table, subject, existence, self._predicate, args, self._update)
        write.return_old_on_failure = wants_old_on_failure(request)
        for path in self._paths_into_key:
            check_no_path_into_key(path, self.table, ": ")
        return write

    @cached_property
    def _beside_parameters(self) -> tuple[list[str], int]:
        """An INSERT's attributes that are not `?`, and the size of the names of those that are.

        DynamoDB takes `?` only for a whole attribute, so each parameter is in the item once.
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
        for attribute, first, others in self._key_values:
            key[attribute.name] = value = constant(first, args) or {}
            differs = others and any(constant(other, args) != value for other in others)
            if differs and statement.kind != "EXISTS":
                raise refuse(
                    f"Multiple conditions on same key {attribute.name}. "
                    "Only single item Update/Insert/Delete are supported",
                    others[0].span,
                )
            if attribute.type not in value:
                raise wrong_key_type(attribute).at(first.span)
        return key


def check_item_has_key(table: Table, item: Item) -> None:
    for attribute in table.primary.key:
        if attribute.name not in item:
            raise ValidationException(
                f"Key attribute should be present in the item: Key {attribute.name}"
            ).at(None, f"Every item of {table.name} needs {' and '.join(table.primary.key_names)}.")
        if attribute.type not in item[attribute.name]:
            raise wrong_key_type(attribute)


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
    """The row of a RETURNING clause. MODIFIED gives unchanged targets too (recorded)."""
    if returning is None:
        return []
    row = {"OLD": change.old, "NEW": change.new, None: change.new or change.old}[returning.age]
    if row and returning.scope == "MODIFIED" and actions:
        row = compile_projection(map(target_of, actions))(row)
    return [copy_item(row)] if row else []
