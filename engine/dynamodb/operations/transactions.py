"""TransactGetItems and TransactWriteItems."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from partiql.engine.dynamodb import atomic, members
from partiql.engine.dynamodb.expressions.clauses import Clauses, make_write
from partiql.engine.dynamodb.expressions.parameters import read_action_clauses
from partiql.engine.dynamodb.responses import add_capacities, add_collection_metrics, wanted_reports
from partiql.engine.dynamodb.shapes import (
    RETURN_CAPACITY,
    RETURN_ON_FAILURE,
    Shape,
    Violation,
    Violations,
    check_request,
    constraint_error,
    list_of,
    required,
    structure,
    text,
)
from partiql.engine.errors import DynamoDBError, Reason, ValidationException
from partiql.engine.limits import MAX_ITEM_BYTES, MAX_TRANSACTION_ACTIONS
from partiql.engine.tables.arns import current_region, table_arn_fault
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Write, WriteKind, item_too_large
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import check_item

T = TypeVar("T")


_KINDS: dict[str, WriteKind] = {
    "ConditionCheck": "check",
    "Put": "put",
    "Delete": "delete",
    "Update": "update",
}
_TABLE = replace(members.TABLE, arn_fault=partial(table_arn_fault, other_regions=False))
_KEYED = {"TableName": _TABLE, "Key": members.ATTRIBUTES}
_CONDITIONAL = {
    "ConditionExpression": members.EXPRESSION,
    "ReturnValuesOnConditionCheckFailure": RETURN_ON_FAILURE,
    **members.PLACEHOLDERS,
}
_MANDATORY = required(members.EXPRESSION)
_EMPTY_ACTION = Violation(
    text(),
    "",
    "TransactWriteRequest should contain Delete or Put or Update or ConditionCheck",
    ("TransactItems",),
)
_REGIONS_THAT_WEIGH_FIRST = ("us-east-1", "us-west-2")
"""These refuse an update whose own values are too large. Others cancel its transaction."""


def _actions(**operations: Shape) -> Shape:
    return required(list_of(structure(**operations), 1, MAX_TRANSACTION_ACTIONS, terse=True))


def _write_refusal(faults: Violations, request: Json) -> ValidationException:
    """AWS reports a bad token by itself, and an empty action before the rest (recorded)."""
    if token := [fault for fault in faults if fault.member == "ClientRequestToken"]:
        return constraint_error(token)
    has_empty = not all(map(_operations, request.get("TransactItems") or ()))
    return constraint_error([_EMPTY_ACTION, *faults] if has_empty else faults)


TRANSACT_GET_ITEMS = structure(
    ReturnConsumedCapacity=RETURN_CAPACITY,
    TransactItems=_actions(Get=required(structure(**_KEYED, **members.PROJECTION))),
)
TRANSACT_WRITE_ITEMS = structure(
    _write_refusal,
    ReturnConsumedCapacity=RETURN_CAPACITY,
    ReturnItemCollectionMetrics=members.RETURN_METRICS,
    ClientRequestToken=text(1, 36, terse=True),
    TransactItems=_actions(
        ConditionCheck=structure(**_KEYED, **_CONDITIONAL | {"ConditionExpression": _MANDATORY}),
        Put=structure(TableName=_TABLE, Item=members.ATTRIBUTES, **_CONDITIONAL),
        Delete=structure(**_KEYED, **_CONDITIONAL),
        Update=structure(**_KEYED, UpdateExpression=_MANDATORY, **_CONDITIONAL),
    ),
)


class _Action(Struct):
    """An action that has passed the checks that need no table."""

    kind: WriteKind
    request: Json
    item: Item
    size: int
    clauses: Clauses

    def write(self, table: Table) -> Write:
        return make_write(self.kind, self.item, self.size, self.clauses, self.request, table)

    def check_size(self) -> None:
        if self.kind == "put" and self.size > MAX_ITEM_BYTES:
            raise item_too_large()
        if self.clauses.update and current_region.get() in _REGIONS_THAT_WEIGH_FIRST:
            self.clauses.update.check_size(self.clauses.sizes)

    def content(self) -> object:
        """What a replay of the token must repeat. Values count in their canonical form."""
        given = {name: value for name, value in self.request.items() if value is not None}
        # An action without an expression has no arguments, whatever placeholders came with it.
        values = zip(given.pop("ExpressionAttributeValues", ()), self.clauses.args, strict=False)
        given["Item" if self.kind == "put" else "Key"] = self.item
        return self.kind, given, dict(values)


def transact_get_items(backend: LocalBackend, request: Json) -> Json:
    check_request(TRANSACT_GET_ITEMS, request)
    gets = [action["Get"] for action in request["TransactItems"]]
    asked = [(read_action_clauses(get), check_item(get["Key"])[0]) for get in gets]
    spelled = [get["TableName"] for get in gets]
    capacity = Capacity.if_wanted(request)
    with backend.snapshot() as view:
        tables = list(map(atomic.describe_all(view, spelled).__getitem__, spelled))
        outcomes = [_against(t.encode_key, key) for t, (_, key) in zip(tables, asked, strict=True)]
        _cancel_at_mistyped_key(outcomes)
        keys = atomic.all_or_cancel(outcomes)
        for table, (clauses, _) in zip(tables, asked, strict=True):
            clauses.check_paths(table)
        places = list(zip(tables, keys, strict=True))
        items = atomic.read_all(view, places, capacity, "Payload in response is too large.")
    shown = [
        item and clauses.project(item) for item, (clauses, _) in zip(items, asked, strict=True)
    ]
    response = {"Responses": [{"Item": item} if item else {} for item in shown]}
    if capacity:
        add_capacities(response, request, capacity, spelled, "ReadCapacityUnits")
    return response


def transact_write_items(backend: LocalBackend, request: Json) -> Json:
    check_request(TRANSACT_WRITE_ITEMS, request)
    operations = [_operation(action) for action in request["TransactItems"]]
    actions = [_check_action(*operation) for operation in operations]
    for action in actions:
        action.check_size()
    atomic.check_total_size(action.size + sum(action.clauses.sizes) for action in actions)
    spelled = [action.request["TableName"] for action in actions]
    token = request.get("ClientRequestToken")
    content = token and [action.content() for action in actions] + wanted_reports(request)
    capacity = Capacity.if_wanted(request)
    response: Json = {}

    def write_or_replay() -> str:
        """Returns the kind of capacity that was consumed."""
        tables = list(map(atomic.describe_all(backend, spelled).__getitem__, spelled))
        is_replay = atomic.is_replay(backend, "TransactWriteItems", token, content)
        writes = _writes(backend, actions, tables)
        if is_replay:
            atomic.read_all(backend, [(write.table, write.key) for write in writes], capacity)
            return "ReadCapacityUnits"
        atomic.write_all(backend, writes, capacity)
        add_collection_metrics(response, request, zip(spelled, writes, strict=True))
        return "WriteCapacityUnits"

    consumed = backend.atomically(write_or_replay)
    if capacity:
        add_capacities(response, request, capacity, spelled, consumed)
    return response


def _operations(action: Json) -> list[tuple[WriteKind, Json]]:
    return [(kind, action[name]) for name, kind in _KINDS.items() if action.get(name) is not None]


def _operation(action: Json) -> tuple[WriteKind, Json]:
    if not (given := _operations(action)):
        raise constraint_error([_EMPTY_ACTION])
    if len(given) > 1:
        raise ValidationException(
            "TransactItems can only contain one of Check, Put, Update or Delete"
        )
    return given[0]


def _check_action(kind: WriteKind, request: Json) -> _Action:
    """AWS checks a put's item before the expressions, and a key after them (recorded)."""
    if kind != "put":
        clauses = read_action_clauses(request)
        return _Action(kind, request, *check_item(request["Key"]), clauses)
    if "" in request["Item"]:
        raise ValidationException("Empty attribute name")
    return _Action(kind, request, *check_item(request["Item"]), read_action_clauses(request))


def _writes(backend: LocalBackend, actions: list[_Action], tables: list[Table]) -> list[Write]:
    """If an action does not fit its table, cancel with the outcome of every action."""
    outcomes = [_against(a.write, table) for a, table in zip(actions, tables, strict=True)]
    writes = [outcome for outcome in outcomes if isinstance(outcome, Write)]
    if len(writes) < len(outcomes):
        atomic.check_distinct(((w.table, w.key) for w in writes), atomic.SAME_ITEM_TWICE)
        _cancel_at_mistyped_key(outcomes)
        atomic.all_or_cancel(
            [atomic.attempt(backend.evaluate, o) if isinstance(o, Write) else o for o in outcomes]
        )
    return writes


def _cancel_at_mistyped_key(outcomes: Sequence[object]) -> None:
    """The first mistyped key ends AWS's checks, so no other action gets a reason (AWS-checked
    tests)."""
    for outcome in outcomes:
        if isinstance(outcome, DynamoDBError) and outcome.reason is Reason.KEY_TYPE:
            atomic.all_or_cancel([other if other is outcome else None for other in outcomes])


def _against(schema_check: Callable[..., T], argument: object) -> T | DynamoDBError:
    """An empty key refuses the whole request. Other misfits only cancel it (recorded on AWS)."""
    outcome = atomic.attempt(schema_check, argument)
    if isinstance(outcome, DynamoDBError) and outcome.reason is Reason.EMPTY_KEY:
        raise outcome
    return outcome
