"""Turns a checked request for one write into a `Write` of the shared write path."""

from partiql.engine.dynamodb.expressions.clauses import Clauses
from partiql.engine.errors import ValidationException
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Kind, Write, key_write, put_write
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import MAX_ITEM_BYTES, UPDATE_TOO_LARGE


def make_write(
    table: Table, kind: Kind, item: Item, size: int, clauses: Clauses, request: Json
) -> Write:
    """`item` is the whole item of a put, and otherwise a key."""
    if kind == "put":
        write = put_write(table, item, size)
        write.condition, write.args = clauses.condition, clauses.args
    else:
        update = clauses.update
        actions = update.actions if update else ()
        write = key_write(kind, table, item, "any", clauses.condition, clauses.args, actions)
        if update and update.assigned_size(clauses.sizes) > MAX_ITEM_BYTES:
            raise ValidationException(UPDATE_TOO_LARGE)
    write.return_old_on_failure = request.get("ReturnValuesOnConditionCheckFailure") == "ALL_OLD"
    return write
