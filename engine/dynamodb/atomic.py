"""What transactions and batches share: distinct keys, cancellation, tokens, all or nothing."""

from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from itertools import islice
from typing import TypeVar

from msgspec import msgpack

from partiql.engine.errors import (
    REFUSALS,
    DynamoDBError,
    IdempotentParameterMismatchException,
    TransactionCanceledException,
    ValidationException,
)
from partiql.engine.limits import MAX_TRANSACTION_BYTES
from partiql.engine.storage.store import Store, entries
from partiql.engine.tables.arns import table_name_of
from partiql.engine.tables.capacity import Capacity, write_units
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.tables.vectors import billed_size
from partiql.engine.tables.writes import Change, Write
from partiql.engine.values.model import Item, Json

T = TypeVar("T")

TOKEN_SECONDS = 600
SAME_ITEM_TWICE = "Transaction request cannot include multiple operations on one item"
DUPLICATE_KEYS = "Provided list of item keys contains duplicates"

_PAYLOAD_TOO_LARGE = "Transaction payload size cannot exceed 4MB. Payload Size: {}"
_TOKENS = "tokens"
_TOKENS_BY_EXPIRY = "tokens-by-expiry"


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
    raise TransactionCanceledException(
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


def check_total_size(sizes: Iterable[int], message: str = _PAYLOAD_TOO_LARGE) -> None:
    if (total := sum(sizes)) > MAX_TRANSACTION_BYTES:
        raise ValidationException(message.format(total))


def read_all(
    backend: LocalBackend,
    keys: Sequence[tuple[Table, bytes]],
    capacity: Capacity | None,
    too_large: str = _PAYLOAD_TOO_LARGE,
) -> list[Item | None]:
    """The items of a read transaction. Call it inside a snapshot."""
    check_distinct(keys, SAME_ITEM_TWICE)
    get, store = backend.reader.get, backend.store
    found = [get(store, table, key, capacity, transactional=True) for table, key in keys]
    check_total_size((size for size, _ in found), too_large)
    return [item for _, item in found]


def write_all(
    backend: LocalBackend,
    writes: list[Write],
    capacity: Capacity | None,
    too_large: str = _PAYLOAD_TOO_LARGE,
) -> list[Change]:
    """Evaluate every write against the state before any, then apply all. Needs `atomically`."""
    check_distinct(((write.table, write.key) for write in writes), SAME_ITEM_TWICE)
    check_total_size((write.size for write in writes), too_large)
    changes = all_or_cancel([attempt(backend.evaluate, write) for write in writes])
    check_total_size(
        (change.new_size for change in changes if change.new is not change.old), too_large
    )
    for change in changes:
        backend.apply(change, capacity, transactional=True)
    return changes


def is_replay(backend: LocalBackend, operation: str, token: str | None, content: object) -> bool:
    """Whether this token has already committed this content. If not, bind it to the content.

    Call it in the transaction that writes, so that a cancelled one binds nothing.
    """
    if token is None:
        return False
    store, now = backend.store, int(backend.clock.now())
    # Each new token clears a few old ones, so they never pile up.
    for key, _ in islice(entries(store, _TOKENS_BY_EXPIRY, high=now.to_bytes(8)), 8):
        _forget(store, key)

    name = f"{operation} {token}".encode(errors="surrogatepass")
    digest = sha256(msgpack.encode(content, order="sorted")).digest()
    if stored := store.get(_TOKENS, name):
        expiry, bound = stored[:8], stored[8:]
        if int.from_bytes(expiry) < now:
            _forget(store, expiry + name)
        elif bound == digest:
            return True
        else:
            raise IdempotentParameterMismatchException(
                "Specified idempotent token was used with different request parameters within "
                "the idempotency window"
            )
    expiry = (now + TOKEN_SECONDS).to_bytes(8)
    store.put(_TOKENS, name, expiry + digest)
    store.put(_TOKENS_BY_EXPIRY, expiry + name, b"")
    return False


def _forget(store: Store, expiry_key: bytes) -> None:
    store.delete(_TOKENS_BY_EXPIRY, expiry_key)
    store.delete(_TOKENS, expiry_key[8:])
