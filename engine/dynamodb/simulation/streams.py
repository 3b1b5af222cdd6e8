"""Streams as AWS may show them: with more than one shard, and in short and empty pages."""

from collections.abc import Callable
from random import Random

from partiql.engine.dynamodb.simulation.targets import Trace
from partiql.engine.values.model import Json

Run = Callable[[Json], Json]

_PARENT_SHARD = "shardId-00000000000000000001-00000000"
_PARENT_ITERATOR = "|parent"
"""Ends an iterator of the parent shard."""
_EMPTY_SHARE = 0.25


def with_parent_shard(request: Json, run: Run, trace: Trace) -> Json:
    """AWS closes a shard every few hours, and goes on in a child. Here the stream's one shard
    gets a closed parent without records, which is all that a reader of `Shards[0]` finds."""
    if (operation := trace.operation) == "DescribeStream":
        trace.disturbances.add("order")
        return _describe_stream(request, run)
    if operation == "GetShardIterator" and request.get("ShardId") == _PARENT_SHARD:
        return {"ShardIterator": f"{request.get('StreamArn')}{_PARENT_ITERATOR}"}
    if operation == "GetRecords" and str(request.get("ShardIterator")).endswith(_PARENT_ITERATOR):
        return {"Records": []}
    return run(request)


def short_page(request: Json, run: Run, random: Random, may_be_empty: bool, trace: Trace) -> Json:
    """GetRecords with fewer records than there are."""
    response = run(request)
    count = len(response["Records"])
    if count and may_be_empty and random.random() < _EMPTY_SHARE:
        response = {"Records": [], "NextShardIterator": request["ShardIterator"]}
    elif count > 1:
        response = run(request | {"Limit": random.randrange(1, count)})
    if len(response["Records"]) < count:
        trace.disturbances.add("pages")
    return response


def _describe_stream(request: Json, run: Run) -> Json:
    run(request)  # It may be refused.
    response = run({"StreamArn": request["StreamArn"]})
    description = response["StreamDescription"]
    (child,) = description["Shards"]
    before = str(int(child["SequenceNumberRange"]["StartingSequenceNumber"]) - 1)
    numbers = {"StartingSequenceNumber": before, "EndingSequenceNumber": before}
    parent = {"ShardId": _PARENT_SHARD, "SequenceNumberRange": numbers}
    shards: list[Json] = [parent, child | {"ParentShardId": _PARENT_SHARD}]
    shards = [s for s in shards if s["ShardId"] > (request.get("ExclusiveStartShardId") or "")]
    if wanted := request.get("ShardFilter"):
        shards = [s for s in shards if s.get("ParentShardId", "") == wanted.get("ShardId")]
    description["Shards"] = shards[: request.get("Limit")]
    if description["Shards"] != shards:
        description["LastEvaluatedShardId"] = description["Shards"][-1]["ShardId"]
    return response
