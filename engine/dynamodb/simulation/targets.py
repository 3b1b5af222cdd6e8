"""What a request is aimed at, as far as can be told before it runs, and the trace of its run."""

from typing import Any, Literal

from msgspec import Struct

from partiql.engine.errors import DynamoDBError
from partiql.engine.statement_cache import lookup
from partiql.engine.tables.arns import parse_arn
from partiql.engine.tables.capacity import Charge
from partiql.engine.tables.writes import WriteKind
from partiql.engine.values.model import Json
from partiql.grammar.nodes import Path, walk
from partiql.grammar.statements import Delete, Insert, Select, Update

BATCHES = frozenset({"BatchGetItem", "BatchWriteItem", "BatchExecuteStatement"})
TRANSACTIONS = frozenset({"TransactGetItems", "TransactWriteItems", "ExecuteTransaction"})
_WRITES = frozenset({"PutItem", "UpdateItem", "DeleteItem", "BatchWriteItem", "TransactWriteItems"})
ITEM_OPERATIONS = (
    BATCHES
    | TRANSACTIONS
    | _WRITES
    | {"GetItem", "Query", "Scan", "ExecuteStatement", "SearchVectors"}
)
_TABLE_MEMBERS = (
    *("TableName", "TargetTableName", "TableArn", "ResourceArn", "StreamArn", "BackupArn"),
    *("SourceTableName", "SourceTableArn", "ExportArn", "ImportArn", "GlobalTableName"),
)

Disturbance = Literal["lag", "pages", "batches", "order", "last_page"]
"""`last_page` is a page token after the last item, which leads to an empty page."""


class Target(Struct, frozen=True):
    table: str
    index: str | None = None
    is_write: bool = False
    verb: str | None = None
    """Of a transaction's entry or a statement: `Put`, `ConditionCheck`, `Select` and so on."""


class Trace(Struct):
    """What one call asked for, did and got."""

    operation: str
    request: Json
    targets: list[Target]
    charges: list[Charge] = []
    writes: set[WriteKind] = set()
    disturbances: set[Disturbance] = set()
    """The ways in which a simulation changed its answer."""
    response: Json = {}
    error: str | None = None
    """The error's code."""

    def charge(self, charge: Charge) -> None:
        self.charges.append(charge)


def find_targets(operation: str, request: Json) -> list[Target]:
    """One for each entry of a batch or transaction. A malformed request may have none."""
    try:
        return _targets(operation, request)
    except (DynamoDBError, AttributeError, LookupError, TypeError, ValueError):
        return []  # The operation will refuse it in DynamoDB's words.


def _targets(operation: str, request: Json) -> list[Target]:
    is_write = operation in _WRITES
    if "Execute" in operation:
        entries = request.get("Statements") or request.get("TransactStatements") or [request]
        return [_statement_target(entry["Statement"]) for entry in entries]
    if operation in BATCHES:
        return [
            Target(_table_name(table), None, is_write)
            for table, asked in request["RequestItems"].items()
            for _ in (asked if is_write else asked["Keys"])
        ]
    if operation in TRANSACTIONS:
        actions = [pair for entry in request["TransactItems"] for pair in entry.items()]
        return [Target(_table_name(a["TableName"]), None, is_write, v) for v, a in actions if a]
    if operation == "GetRecords":
        return [Target(_table_name(request["ShardIterator"]))]
    named = next(filter(None, map(request.get, _TABLE_MEMBERS)), None)
    index = request.get("IndexName")
    return [Target(_table_name(named), index if isinstance(index, str) else None, is_write)]


def _table_name(given: Any) -> str:
    arn = given.startswith("arn:") and parse_arn(given)
    return arn.table if arn else str(given)


def _statement_target(text: str) -> Target:
    try:
        statement = lookup(text)[0].statement
    except DynamoDBError:
        return Target("")  # In a batch, the other statements still run.
    for node in walk(statement):
        if isinstance(node, Insert | Update | Delete):
            return Target(node.table.name, None, True, type(node).__name__)
        if isinstance(node, Select) and isinstance(path := node.sources[0].source, Path):
            verb = "Select" if node is statement else "Exists"
            return Target(path.name, str(path.steps[0]) if path.steps else None, False, verb)
    return Target("")
