"""The trace of one call: its request, the tables that it names, its charges and its outcome."""

from functools import cached_property
from typing import Literal

from msgspec import Struct

from partiql.engine.errors import DynamoDBError
from partiql.engine.statement_cache import lookup
from partiql.engine.tables.arns import parse_arn
from partiql.engine.tables.capacity import Charge
from partiql.engine.tables.writes import WriteKind
from partiql.engine.values.model import Json
from partiql.grammar.nodes import Path, walk
from partiql.grammar.statements import Delete, Insert, Select, Update

BATCHES = {"BatchGetItem", "BatchWriteItem", "BatchExecuteStatement"}
TRANSACTIONS = {"TransactGetItems", "TransactWriteItems", "ExecuteTransaction"}
_WRITES = {"PutItem", "UpdateItem", "DeleteItem", "BatchWriteItem", "TransactWriteItems"}

_TABLE_MEMBERS = (
    *("TableName", "TargetTableName", "TableArn", "ResourceArn", "StreamArn", "BackupArn"),
    *("SourceTableName", "SourceTableArn", "ExportArn", "ImportArn", "GlobalTableName"),
    "ShardIterator",
)

Disturbance = Literal["lag", "pages", "batches", "order", "last_page"]
"""`last_page` is a page token after the last item, which leads to an empty page."""


class Target(Struct, frozen=True):
    """A table or an index that a request names."""

    table: str
    index: str | None = None
    is_write: bool = False
    verb: str | None = None
    """For a transaction's entry or a statement: `Put`, `ConditionCheck`, `Select` and so on."""


class Trace(Struct, dict=True):
    operation: str
    request: Json
    charges: list[Charge] = []
    writes: set[WriteKind] = set()
    disturbances: set[Disturbance] = set()
    """The ways in which a simulation changed the response."""
    response: Json = {}
    error: str | None = None
    """The error's code."""

    def charge(self, charge: Charge) -> None:
        self.charges.append(charge)

    @cached_property
    def targets(self) -> list[Target]:
        """One for each entry of a batch or transaction. A malformed request has none."""
        try:
            return _targets(self.operation, self.request)
        except (DynamoDBError, AttributeError, LookupError, TypeError, ValueError):
            return []  # The operation itself refuses the request, with DynamoDB's message.

    @property
    def is_write(self) -> bool:
        return any(target.is_write for target in self.targets)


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
    table = _table_name(request[next(filter(request.get, _TABLE_MEMBERS), "TableName")])
    index = request.get("IndexName")
    return [Target(table, index if isinstance(index, str) else None, is_write)]


def _table_name(name_or_arn: str) -> str:
    arn = name_or_arn.startswith("arn:") and parse_arn(name_or_arn)
    return arn.table if arn else str(name_or_arn)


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
