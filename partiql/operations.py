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

    def pass_time(self, seconds: float) -> None:
        """Stands for a sleep between two calls. Only a simulation tells the difference."""

    @property
    def _simulates_delays(self) -> bool:
        return getattr(self._backend, "is_waiting", None) is not None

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
    search_vectors = _operation("SearchVectors")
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
    put_resource_policy = _operation("PutResourcePolicy")
    get_resource_policy = _operation("GetResourcePolicy")
    delete_resource_policy = _operation("DeleteResourcePolicy")
    update_contributor_insights = _operation("UpdateContributorInsights")
    describe_contributor_insights = _operation("DescribeContributorInsights")
    list_contributor_insights = _operation("ListContributorInsights")
    enable_kinesis_streaming_destination = _operation("EnableKinesisStreamingDestination")
    update_kinesis_streaming_destination = _operation("UpdateKinesisStreamingDestination")
    disable_kinesis_streaming_destination = _operation("DisableKinesisStreamingDestination")
    describe_kinesis_streaming_destination = _operation("DescribeKinesisStreamingDestination")
    create_global_table = _operation("CreateGlobalTable")
    describe_global_table = _operation("DescribeGlobalTable")
    update_global_table = _operation("UpdateGlobalTable")
    list_global_tables = _operation("ListGlobalTables")
    describe_global_table_settings = _operation("DescribeGlobalTableSettings")
    update_global_table_settings = _operation("UpdateGlobalTableSettings")
    describe_table_replica_auto_scaling = _operation("DescribeTableReplicaAutoScaling")
    update_table_replica_auto_scaling = _operation("UpdateTableReplicaAutoScaling")
    export_table_to_point_in_time = _operation("ExportTableToPointInTime")
    describe_export = _operation("DescribeExport")
    list_exports = _operation("ListExports")
    import_table = _operation("ImportTable")
    describe_import = _operation("DescribeImport")
    list_imports = _operation("ListImports")
    start_bulk_put_items = _operation("StartBulkPutItems")
    describe_bulk_operation = _operation("DescribeBulkOperation")
    cancel_bulk_operation = _operation("CancelBulkOperation")
    list_bulk_operations = _operation("ListBulkOperations")
    describe_limits = _operation("DescribeLimits")
    describe_endpoints = _operation("DescribeEndpoints")
