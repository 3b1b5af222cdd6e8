"""The request log: a line for each request, with its access path and none of its values."""

from typing import Any

from partiql.database import Database
from partiql.engine.errors import DynamoDBError
from partiql.engine.values.model import Json
from partiql.engine.values.plain import to_python
from partiql.engine.values.validation import check_value
from partiql.server.wire import Reply

_MAX_LINE = 400
_READS = {"Query": "index query", "Scan": "scan"}


def describe_exchange(db: Database, reply: Reply, seconds: float) -> str:
    request = reply.request or {}
    if reply.error is None:
        detail = "; ".join(dict.fromkeys(_access_paths(db, reply.operation, request)))
    else:
        # The message is left out because it may quote values.
        detail = reply.error.code
    line = f"{reply.status} {seconds * 1000:7.2f} ms  {reply.operation or '-'}  {detail}".rstrip()
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:_MAX_LINE])


def _access_paths(db: Database, operation: str | None, request: Json) -> list[str]:
    if "Statement" in request:
        return [_explain(db, request)]
    if statements := request.get("Statements") or request.get("TransactStatements"):
        return [_explain(db, statement) for statement in statements]
    if operation in _READS:
        index = f".{request['IndexName']}" if "IndexName" in request else ""
        return [f"{_READS[operation]} {request['TableName']}{index}"]
    if "RequestItems" in request:
        return [f"key lookup {table}" for table in request["RequestItems"]]
    actions = [action for entry in request.get("TransactItems", ()) for action in entry.values()]
    return [
        f"key lookup {part['TableName']}" if "Key" in part or "Item" in part else part["TableName"]
        for part in actions or [request]
        if "TableName" in part
    ]


def _explain(db: Database, request: Json) -> str:
    try:
        params: list[Any] = [to_python(check_value(v)[0]) for v in request.get("Parameters", ())]
        return db.sql("EXPLAIN " + request["Statement"], params, strict=True).plan.access
    except DynamoDBError as error:
        return error.code  # One entry of a batch can be refused by itself.
