"""`--partiql-policy`: the IAM actions and resources that calls need."""

from collections.abc import Iterable, Iterator

from partiql.engine.dynamodb.simulation.traces import Target
from partiql.engine.tables.arns import parse_arn
from partiql.engine.values.model import Json
from partiql.recording import RecordedCall

Permission = tuple[str, str]
"""An action without its prefix, and a resource."""

# The tests' region and account are not those of production.
_TABLE = "arn:aws:dynamodb:*:*:table/{}"
_GLOBAL_TABLE = "arn:aws:dynamodb::*:global-table/{}"
_WITHOUT_RESOURCE = {
    f"List{kind}" for kind in ("Backups", "ContributorInsights", "Exports", "Imports", "Streams")
}
"""These may name a table, but IAM allows them only on every resource."""
_ARN_MEMBERS = ("StreamArn", "ShardIterator", "BackupArn", "ExportArn", "ImportArn", "ResourceArn")
_MEMBER_ACTIONS = {"Tags": "TagResource", "ResourcePolicy": "PutResourcePolicy"}
"""What these members of CreateTable need besides."""
_FOR_RESTORE = ("BatchWriteItem", "DeleteItem", "GetItem", "PutItem", "Query", "Scan", "UpdateItem")
"""IAM wants these on the table that a restore fills."""


def permissions(call: RecordedCall) -> Iterator[Permission]:
    operation, request = call.operation, call.request
    if operation == "sql":
        # `db.sql()` is none of DynamoDB's operations, and needs no permission.
        return
    if operation in _WITHOUT_RESOURCE or (not call.targets and not call.error):
        yield operation, "*"
        return
    for target in call.targets:
        if target.table:
            yield from ((action, _resource(target, request)) for action in _actions(call, target))
    if operation.startswith("RestoreTable") and call.table:
        yield from ((action, _TABLE.format(call.table)) for action in (operation, *_FOR_RESTORE))
        source = request.get("SourceTableName") or request.get("SourceTableArn")
        if source:
            yield operation, _TABLE.format(str(source).rpartition("/")[2])
    if "GlobalTableName" in request:
        yield operation, _GLOBAL_TABLE.format(request["GlobalTableName"])


def policy(needed: Iterable[Permission]) -> Json:
    """One statement for each resource."""
    actions: dict[str, list[str]] = {}
    for action, resource in sorted(needed):
        actions.setdefault(resource, []).append(f"dynamodb:{action}")
    statements = [{"Effect": "Allow", "Action": actions[r], "Resource": r} for r in sorted(actions)]
    return {"Version": "2012-10-17", "Statement": statements}


def _actions(call: RecordedCall, target: Target) -> list[str]:
    """A transaction or a statement has no action of its own: each entry needs one."""
    if target.verb == "Exists":
        # AWS does not document which of the two an EXISTS statement is checked against.
        return ["PartiQLSelect", "ConditionCheckItem"]
    if target.verb:
        return [f"PartiQL{target.verb}" if "Execute" in call.operation else f"{target.verb}Item"]
    if call.operation == "CreateTable":
        return [
            "CreateTable",
            *(action for m, action in _MEMBER_ACTIONS.items() if call.request.get(m)),
        ]
    return [call.operation]


def _resource(target: Target, request: Json) -> str:
    for member in _ARN_MEMBERS:
        if (arn := parse_arn(str(request.get(member)))) and arn.kind:
            # A stream's label and a backup's number are not known in advance.
            name = arn.name if arn.kind == "index" else "*"
            return _TABLE.format(f"{arn.table}/{arn.kind}/{name}")
    return _TABLE.format(f"{target.table}/index/{target.index}" if target.index else target.table)
