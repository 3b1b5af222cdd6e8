"""The request log: a line for each request, with its access path and none of its values."""

import re

from partiql.database import Database
from partiql.engine.errors import DynamoDBError
from partiql.engine.values.model import Json
from partiql.engine.values.plain import to_python
from partiql.engine.values.validation import check_value
from partiql.wire import Reply

_MAX_LINE = 400
_CONDITION_CHECK = re.compile(r"EXISTS\s*\((.*)\)", re.IGNORECASE | re.DOTALL)
# In the words that EXPLAIN has for DynamoDB's dialect.
_PATHS = {
    **dict.fromkeys(("Get", "BatchGet", "ConditionCheck"), "get "),
    **{verb: f"{verb.lower()} " for verb in ("Query", "Scan")},
    **{verb: f"{verb.lower()} one item of " for verb in ("Put", "Update", "Delete")},
    "BatchWrite": "write items of ",
}


def describe_exchange(db: Database, reply: Reply, seconds: float) -> str:
    request = reply.request or {}
    if reply.error is None:
        detail = "; ".join(dict.fromkeys(_access_paths(db, reply.operation or "", request)))
    else:
        # The message is left out because it may quote values.
        detail = reply.error.code
    line = f"{reply.status} {seconds * 1000:7.2f} ms  {reply.operation or '-'}  {detail}".rstrip()
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:_MAX_LINE])


def _access_paths(db: Database, operation: str, request: Json) -> list[str]:
    if "Statement" in request:
        return [_explain(db, request)]
    if statements := request.get("Statements") or request.get("TransactStatements"):
        return [_explain(db, statement) for statement in statements]
    if "TransactItems" in request:
        actions = (action for entry in request["TransactItems"] for action in entry.items())
        return [f"{_PATHS[kind]}{action['TableName']}" for kind, action in actions]
    path = _PATHS.get(operation.removesuffix("Item"), "")
    if "IndexName" in request:
        return [f"{path}{request['TableName']}.{request['IndexName']}"]
    return [path + table for table in request.get("RequestItems", [request.get("TableName", "")])]


def _explain(db: Database, request: Json) -> str:
    text = request["Statement"]
    if check := _CONDITION_CHECK.fullmatch(text.strip().removesuffix(";").rstrip()):
        text = check[1]
    try:
        params = [to_python(check_value(value)[0]) for value in request.get("Parameters", ())]
        return db.sql("EXPLAIN " + text, params, strict=True).plan.access
    except DynamoDBError:
        return "no plan"  # One entry of a batch can be refused by itself.
