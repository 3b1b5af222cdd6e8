"""What batches and transactions share, whether they are classic or made of statements.

An action that fails gives its error as an *outcome*, since the response reports on every action.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from partiql.engine import errors
from partiql.engine.errors import REFUSALS, DynamoDBError, ValidationException
from partiql.engine.tables.arns import table_name_of
from partiql.engine.tables.capacity import write_units
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.tables.vectors import billed_size
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Json

T = TypeVar("T")


def cancellation_reason(error: DynamoDBError) -> Json:
    """An error as a cancellation reason, or as the `Error` of a batch entry."""
    is_invalid = isinstance(error, ValidationException)
    code = "ValidationError" if is_invalid else error.code.removesuffix("Exception")
    return {"Code": code, "Message": error.message, **error.members}


def attempt(work: Callable[..., T], *arguments: object) -> T | DynamoDBError:
    try:
        return work(*arguments)
    except REFUSALS as error:
        return error.detached()


def all_or_cancel(outcomes: Sequence[T | DynamoDBError]) -> list[T]:
    """The outcomes if none is an error; otherwise cancel, with a reason for each."""
    passed = [outcome for outcome in outcomes if not isinstance(outcome, DynamoDBError)]
    if len(passed) == len(outcomes):
        return passed
    reasons = [
        cancellation_reason(o) if isinstance(o, DynamoDBError) else {"Code": "None"}
        for o in outcomes
    ]
    raise errors.TransactionCanceledException(
        "Transaction cancelled, please refer cancellation reasons for specific reasons "
        f"[{', '.join(entry['Code'] for entry in reasons)}]",
        CancellationReasons=reasons,
    )


def failure_units(backend: LocalBackend, write: Write) -> float:
    """What a write costs that fails its condition."""
    stored = backend.evaluate(Write("check", write.table, write.key, write.item))
    if write.table.vector_indexes:
        return write_units(max(billed_size(write.table, i or {}) for i in (stored.old, write.item)))
    return write_units(max(stored.old_size, write.size))


def describe_all(backend: LocalBackend, spelled: Iterable[str]) -> dict[str, Table]:
    """Each table, by the name or ARN that the request gives for it."""
    return {given: backend.describe(table_name_of(given)) for given in dict.fromkeys(spelled)}


def check_distinct(keys: Iterable[tuple[Table, bytes]], message: str) -> None:
    named = [(table.name, key) for table, key in keys]
    if len(set(named)) < len(named):
        raise ValidationException(message)
