"""TransactGetItems, TransactWriteItems and ExecuteTransaction.

Each turns its actions into keys or writes, with its own order of checks. `_read_all` and
`_write_all` then do the rest alike. A cancellation reports on every action, so an action's error is
kept as a value, its *outcome*.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import islice
from typing import Any, TypeVar

from msgspec import Struct, msgpack

from partiql.engine import errors, limits
from partiql.engine.dynamodb import responses
from partiql.engine.dynamodb.expressions.parameters import (
    RequestClauses,
    read_action_clauses,
)
from partiql.engine.dynamodb.operations.batches import (
    KEY_NEEDED,
    attempt,
    check_distinct,
    describe_all,
)
from partiql.engine.dynamodb.partiql import plans
from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement, check_parameters, prepare
from partiql.engine.dynamodb.partiql.plans import WritePlan, plan_read, plan_write
from partiql.engine.dynamodb.requests import EMPTY_ACTION
from partiql.engine.dynamodb.responses import all_or_cancel, with_capacities
from partiql.engine.dynamodb.shapes import constraint_error
from partiql.engine.errors import DynamoDBError, Reason, ValidationException
from partiql.engine.expressions.paths import compile_projection
from partiql.engine.storage.store import Store, entries
from partiql.engine.tables.arns import current_region
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import KEY_MISMATCH, Table
from partiql.engine.tables.writes import Write, WriteKind, item_too_large
from partiql.engine.values.model import Args, Item, Json, Value
from partiql.engine.values.validation import check_item

T = TypeVar("T")

_SAME_ITEM_TWICE = "Transaction request cannot include multiple operations on one item"
_TOKEN_SECONDS = 600
_TOKENS, _TOKENS_BY_EXPIRY = "tokens", "tokens-by-expiry"


def _read_all(
    backend: LocalBackend,
    request: Json,
    keys: Sequence[tuple[Table, bytes]],
    table_names: list[str],
    too_large: str | None,
) -> tuple[list[Item | None], Json]:
    """The items, and the response's `ConsumedCapacity`. `too_large` words the limit on size."""
    check_distinct(keys, _SAME_ITEM_TWICE)
    get, store, capacity = backend.reader.get, backend.store, Capacity.if_wanted(request)
    found = [get(store, table, key, capacity, transactional=True) for table, key in keys]
    if too_large:
        _check_total_size((size for size, _ in found), too_large)
    consumed = with_capacities({}, request, capacity, table_names, "ReadCapacityUnits")
    return [item for _, item in found], consumed


def _write_all(
    backend: LocalBackend,
    request: Json,
    writes: list[Write],
    table_names: list[str],
    too_large: str,
    is_replay: bool,
) -> Json:
    """Evaluate every write against the state before any, then apply all.

    A replay writes nothing. AWS documents that it is charged as a read of the items.
    """
    keys = [(write.table, write.key) for write in writes]
    if is_replay:
        return _read_all(backend, request, keys, table_names, None)[1]
    check_distinct(keys, _SAME_ITEM_TWICE)
    _check_total_size((write.size for write in writes), too_large)
    changes = all_or_cancel([attempt(backend.evaluate, write) for write in writes])
    _check_total_size((c.new_size for c in changes if c.new is not c.old), too_large)
    capacity = Capacity.if_wanted(request)
    for change in changes:
        backend.apply(change, capacity, transactional=True)
    response = responses.all_collection_metrics(request, zip(table_names, writes, strict=True))
    return with_capacities(response, request, capacity, table_names, "WriteCapacityUnits")


def _check_total_size(sizes: Iterable[int], message: str) -> None:
    if (total := sum(sizes)) > limits.MAX_TRANSACTION_BYTES:
        raise ValidationException(message.format(total))


def _outcomes(
    work: Callable[..., T], outright: tuple[Reason, ...], *arguments: Iterable[Any]
) -> list[T | DynamoDBError]:
    """As `map`, with errors as results. An error with an `outright` reason is raised instead."""
    outcomes = [attempt(work, *own) for own in zip(*arguments, strict=True)]
    for outcome in outcomes:
        if isinstance(outcome, DynamoDBError) and outcome.reason in outright:
            raise outcome
    return outcomes


def _is_replay(
    backend: LocalBackend, operation: str, request: Json, content: Iterable[Any]
) -> bool:
    """Whether the request's token has already committed this content. If not, remember both.

    Call it in the transaction that writes, so that the token of a cancelled one stays unused.
    """
    if (token := request.get("ClientRequestToken")) is None:
        return False
    store, now = backend.store, int(backend.clock.now())
    # Each new token clears a few old ones, so they never pile up.
    for key, _ in islice(entries(store, _TOKENS_BY_EXPIRY, high=now.to_bytes(8)), 8):
        _forget(store, key)

    name = f"{operation} {token}".encode(errors="surrogatepass")
    # A replay must also ask for the same reports (AWS-checked tests).
    options = map(request.get, ("ReturnConsumedCapacity", "ReturnItemCollectionMetrics"))
    reports = [option for option in options if option not in (None, "NONE")]
    digest = sha256(msgpack.encode([*content, *reports], order="sorted")).digest()
    if stored := store.get(_TOKENS, name):
        expiry, bound = stored[:8], stored[8:]
        if int.from_bytes(expiry) < now:
            _forget(store, expiry + name)
        elif bound == digest:
            return True
        else:
            raise errors.IdempotentParameterMismatchException(
                "Specified idempotent token was used with different request parameters within "
                "the idempotency window"
            )
    expiry = (now + _TOKEN_SECONDS).to_bytes(8)
    store.put(_TOKENS, name, expiry + digest)
    store.put(_TOKENS_BY_EXPIRY, expiry + name, b"")
    return False


def _forget(store: Store, expiry_key: bytes) -> None:
    store.delete(_TOKENS_BY_EXPIRY, expiry_key)
    store.delete(_TOKENS, expiry_key[8:])


# TransactGetItems and TransactWriteItems

_KINDS: dict[str, WriteKind] = {
    "ConditionCheck": "check",
    "Put": "put",
    "Delete": "delete",
    "Update": "update",
}
_PAYLOAD_TOO_LARGE = "Transaction payload size cannot exceed 4MB. Payload Size: {}"
_EMPTY_KEY = (Reason.EMPTY_KEY,)
"""An empty key refuses the request, where a key of the wrong type only cancels it (recorded)."""
_REGIONS_THAT_CHECK_SIZE_FIRST = ("us-east-1", "us-west-2")
"""These refuse an update whose own values are too large. Others cancel its transaction."""


def transact_get_items(backend: LocalBackend, request: Json) -> Json:
    gets = [action["Get"] for action in request["TransactItems"]]
    asked = [(read_action_clauses(get), check_item(get["Key"])[0]) for get in gets]
    table_names = [get["TableName"] for get in gets]
    with backend.snapshot() as view:
        tables = list(map(describe_all(view, table_names).__getitem__, table_names))
        outcomes = _outcomes(Table.encode_key, _EMPTY_KEY, tables, [key for _, key in asked])
        _cancel_at_mistyped_key(outcomes)
        keys = list(zip(tables, all_or_cancel(outcomes), strict=True))
        for table, (clauses, _) in zip(tables, asked, strict=True):
            clauses.check_paths(table)
        too_large = "Payload in response is too large."
        items, consumed = _read_all(view, request, keys, table_names, too_large)
    shown = (item and own.project(item) for item, (own, _) in zip(items, asked, strict=True))
    return {"Responses": [{"Item": item} if item else {} for item in shown], **consumed}


class _ClassicAction(Struct):
    """An action that has passed the checks that need no table."""

    kind: WriteKind
    request: Json
    item: Item
    size: int
    clauses: RequestClauses

    def write(self, table: Table) -> Write:
        return self.clauses.write(self.kind, self.item, self.size, self.request, table)

    def check_size(self) -> None:
        if self.kind == "put" and self.size > limits.MAX_ITEM_BYTES:
            raise item_too_large()
        if self.clauses.update and current_region.get() in _REGIONS_THAT_CHECK_SIZE_FIRST:
            self.clauses.update.check_size(self.clauses.sizes)

    def content(self) -> object:
        """What a replay of the token must repeat. Values count in their canonical form."""
        given = {name: value for name, value in self.request.items() if value is not None}
        # An action without an expression has no arguments, whatever placeholders came with it.
        values = zip(given.pop("ExpressionAttributeValues", ()), self.clauses.args, strict=False)
        given["Item" if self.kind == "put" else "Key"] = self.item
        return self.kind, given, dict(values)


def transact_write_items(backend: LocalBackend, request: Json) -> Json:
    parts = [_only_part(action) for action in request["TransactItems"]]
    actions = [_check_action(kind, part) for kind, part in parts]
    for action in actions:
        action.check_size()
    _check_total_size((a.size + sum(a.clauses.sizes) for a in actions), _PAYLOAD_TOO_LARGE)
    table_names = [action.request["TableName"] for action in actions]

    def write() -> Json:
        tables = list(map(describe_all(backend, table_names).__getitem__, table_names))
        contents = map(_ClassicAction.content, actions)
        is_replay = _is_replay(backend, "TransactWriteItems", request, contents)
        outcomes = _outcomes(_ClassicAction.write, _EMPTY_KEY, actions, tables)
        writes = [outcome for outcome in outcomes if isinstance(outcome, Write)]
        if len(writes) < len(outcomes):
            # An action does not fit its table. The others still report on their conditions.
            check_distinct(((write.table, write.key) for write in writes), _SAME_ITEM_TWICE)
            _cancel_at_mistyped_key(outcomes)
            all_or_cancel(
                [attempt(backend.evaluate, o) if isinstance(o, Write) else o for o in outcomes]
            )
        return _write_all(backend, request, writes, table_names, _PAYLOAD_TOO_LARGE, is_replay)

    return backend.atomically(write)


def _only_part(action: Json) -> tuple[WriteKind, Json]:
    given = [(_KINDS[name], part) for name, part in action.items() if part is not None]
    if not given:
        raise constraint_error([EMPTY_ACTION])
    if len(given) > 1:
        raise ValidationException(
            "TransactItems can only contain one of Check, Put, Update or Delete"
        )
    return given[0]


def _check_action(kind: WriteKind, request: Json) -> _ClassicAction:
    """AWS checks a put's item before the expressions, and a key after them (recorded)."""
    if kind != "put":
        clauses = read_action_clauses(request)
        return _ClassicAction(kind, request, *check_item(request["Key"]), clauses)
    if "" in request["Item"]:
        raise ValidationException("Empty attribute name")
    return _ClassicAction(kind, request, *check_item(request["Item"]), read_action_clauses(request))


def _cancel_at_mistyped_key(outcomes: Sequence[object]) -> None:
    """AWS stops at the first mistyped key, and gives no other reason (AWS-checked tests)."""
    for outcome in outcomes:
        if isinstance(outcome, DynamoDBError) and outcome.reason is Reason.KEY_TYPE:
            all_or_cancel([other if other is outcome else None for other in outcomes])


# ExecuteTransaction: all reads, or all writes and EXISTS checks

_TOO_LARGE = "Transaction request cannot be larger than 4 MB"
_REFUSED_OUTRIGHT = (Reason.EMPTY_KEY, Reason.ITEM_TOO_LARGE)
"""These refuse the request, where other faults cancel it (inferred from TransactWriteItems)."""


class _StatementAction(Struct):
    statement: ValidatedStatement
    args: Args
    parameters_size: int
    request: Json

    def write(self, backend: LocalBackend) -> Write:
        plan = plan_write(backend, self.statement)
        item = plan.item_or_key(self.args, in_transaction=True)
        return plan.write(item, self.args, self.parameters_size, self.request)

    def key(self, backend: LocalBackend) -> tuple[Table, bytes]:
        plan = plan_read(backend, self.statement)
        try:
            key = plan.single_key(self.args)
        except ValidationException as error:
            if error.reason is Reason.KEY_TYPE:
                raise ValidationException(KEY_MISMATCH) from None
            raise
        if not isinstance(key, bytes):
            raise key or ValidationException(KEY_NEEDED.format("ExecuteTransaction"))
        return plan.table, key

    def response(self, item: Item | None) -> Json:
        if item is not None and self.statement.columns:
            item = compile_projection(self.statement.columns)(item)
        return {} if item is None else {"Item": item}


def execute_transaction(backend: LocalBackend, request: Json) -> Json:
    sent = request["TransactStatements"]
    checked = [check_parameters(entry.get("Parameters")) for entry in sent]
    with backend.snapshot() as view:
        actions = list(_statement_actions(view, sent, checked))
        names = [action.statement.table for action in actions]
        if actions[0].statement.kind == "SELECT":
            keys = all_or_cancel(_outcomes(lambda a: a.key(view), _REFUSED_OUTRIGHT, actions))
            items, consumed = _read_all(view, request, keys, names, _TOO_LARGE)
            return {"Responses": list(map(_StatementAction.response, actions, items)), **consumed}

    def write() -> Json:
        writes = all_or_cancel(_outcomes(lambda a: a.write(backend), _REFUSED_OUTRIGHT, actions))
        content = [entry["Statement"] for entry in sent], [values for values, _ in checked]
        is_replay = _is_replay(backend, "ExecuteTransaction", request, content)
        consumed = _write_all(backend, request, writes, names, _TOO_LARGE, is_replay)
        return {"Responses": [], **consumed}

    return backend.atomically(write)


def _statement_actions(
    backend: LocalBackend, sent: list[Json], checked: list[tuple[list[Value], int]]
) -> Iterator[_StatementAction]:
    reads = set()
    for number, entry in enumerate(sent):
        parameters, size = checked[number]
        try:
            _, statement, args = prepare(
                backend, entry["Statement"], parameters, in_transaction=True
            )
            _check_form(backend, statement, args)
        except ValidationException as error:
            raise ValidationException(
                f"Validation failed in TransactStatements[{number}]: {error.message}"
            ).with_hint(error.hint) from None
        reads.add(statement.kind == "SELECT")
        if len(reads) > 1:
            raise ValidationException(
                "ExecuteTransaction API does not support both read and write operations in the "
                "same request."
            )
        yield _StatementAction(statement, args, size, entry)


def _check_form(backend: LocalBackend, statement: ValidatedStatement, args: Args) -> None:
    """Refuse what ExecuteStatement would run, but a transaction does not."""
    if statement.kind in ("INSERT", "UPDATE", "DELETE") and not statement.returning:
        return
    if statement.kind == "EXISTS" and statement.index:
        raise ValidationException("Operations on indices are not supported in transactions")
    try:
        backend.describe(statement.table)
    except errors.ResourceNotFoundException:
        return  # A missing table cancels the transaction later.
    plans.check_returning(statement.kind, statement.returning)
    if statement.returning:
        raise ValidationException("RETURNING clause is not supported in ExecuteTransaction.")
    if statement.index:
        raise ValidationException("Reads on indices are not supported within transactions.")
    if statement.kind == "SELECT":
        key = plan_read(backend, statement).key
        if key is None or not key.is_consistent(args):
            raise ValidationException(KEY_NEEDED.format("ExecuteTransaction"))
    if statement.kind == "EXISTS" and not _is_item_check(plan_write(backend, statement), args):
        raise ValidationException(
            "EXISTS() must contain a single item read with additional condition"
        )


def _is_item_check(plan: WritePlan, args: Args) -> bool:
    """EXISTS needs a whole key and a further condition. A second value for a key counts as one."""
    if plan.statement.order_by or plan.key is None:
        return False
    return plan.key.rest is not None or not plan.key.is_consistent(args)
