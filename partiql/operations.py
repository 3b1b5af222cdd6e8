"""DynamoDB's operations as methods, with the arguments and responses of boto3's client."""

from collections.abc import Callable, Sequence
from typing import Any

from partiql.engine.tables.backend import Backend
from partiql.engine.values.model import Json, Value


def _operation(name: str) -> Callable[..., Json]:
    def method(self: "Operations", **request: Any) -> Json:
        return self._backend.call(name, request)

    method.__doc__ = f"DynamoDB's {name}."
    return method


class Operations:
    _backend: Backend

    def call(self, operation: str, request: Json) -> Json:
        """Run an operation by its name in the API, such as `GetItem`."""
        return self._backend.call(operation, request)

    def execute_statement(
        self,
        Statement: str | None = None,
        Parameters: Sequence[Value] | None = None,
        **request: Any,
    ) -> Json:
        """DynamoDB's ExecuteStatement."""
        request["Statement"] = Statement
        if Parameters is not None:
            request["Parameters"] = Parameters
        return self._backend.call("ExecuteStatement", request)

    batch_execute_statement = _operation("BatchExecuteStatement")
    execute_transaction = _operation("ExecuteTransaction")
    put_item = _operation("PutItem")
    get_item = _operation("GetItem")
    update_item = _operation("UpdateItem")
    delete_item = _operation("DeleteItem")
    query = _operation("Query")
    scan = _operation("Scan")
    batch_get_item = _operation("BatchGetItem")
    batch_write_item = _operation("BatchWriteItem")
    transact_get_items = _operation("TransactGetItems")
    transact_write_items = _operation("TransactWriteItems")
    create_table = _operation("CreateTable")
    describe_table = _operation("DescribeTable")
    list_tables = _operation("ListTables")
    delete_table = _operation("DeleteTable")
    update_table = _operation("UpdateTable")
    tag_resource = _operation("TagResource")
    untag_resource = _operation("UntagResource")
    list_tags_of_resource = _operation("ListTagsOfResource")
    update_time_to_live = _operation("UpdateTimeToLive")
    describe_time_to_live = _operation("DescribeTimeToLive")
    list_streams = _operation("ListStreams")
    describe_stream = _operation("DescribeStream")
    get_shard_iterator = _operation("GetShardIterator")
    get_records = _operation("GetRecords")
    create_backup = _operation("CreateBackup")
    describe_backup = _operation("DescribeBackup")
    delete_backup = _operation("DeleteBackup")
    list_backups = _operation("ListBackups")
    restore_table_from_backup = _operation("RestoreTableFromBackup")
    describe_continuous_backups = _operation("DescribeContinuousBackups")
    update_continuous_backups = _operation("UpdateContinuousBackups")
    restore_table_to_point_in_time = _operation("RestoreTableToPointInTime")
    describe_limits = _operation("DescribeLimits")
    describe_endpoints = _operation("DescribeEndpoints")
