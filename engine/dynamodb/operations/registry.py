"""The list of operations. Each module is imported when one of its operations is first called."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module

from partiql.engine.dynamodb.shapes import Shape
from partiql.engine.errors import UnknownOperationException
from partiql.engine.tables.local import LocalBackend
from partiql.engine.values.model import Json

Operation = Callable[[LocalBackend, Json], Json]

_MODULES = {
    "statements": "ExecuteStatement BatchExecuteStatement",
    "statement_transactions": "ExecuteTransaction",
    "items": "PutItem GetItem UpdateItem DeleteItem",
    "queries": "Query Scan",
    "vectors": "SearchVectors",
    "batches": "BatchGetItem BatchWriteItem",
    "transactions": "TransactGetItems TransactWriteItems",
    "tables": "CreateTable DescribeTable ListTables DeleteTable UpdateTable",
    "tags": "TagResource UntagResource ListTagsOfResource",
    "time_to_live": "UpdateTimeToLive DescribeTimeToLive",
    "streams": "ListStreams DescribeStream GetShardIterator GetRecords",
    "backups": "CreateBackup DescribeBackup DeleteBackup ListBackups RestoreTableFromBackup "
    "DescribeContinuousBackups UpdateContinuousBackups RestoreTableToPointInTime",
    "policies": "PutResourcePolicy GetResourcePolicy DeleteResourcePolicy",
    "insights": "UpdateContributorInsights DescribeContributorInsights ListContributorInsights",
    "kinesis": "EnableKinesisStreamingDestination UpdateKinesisStreamingDestination "
    "DisableKinesisStreamingDestination DescribeKinesisStreamingDestination",
    "global_tables": "CreateGlobalTable DescribeGlobalTable UpdateGlobalTable ListGlobalTables "
    "DescribeGlobalTableSettings UpdateGlobalTableSettings DescribeTableReplicaAutoScaling "
    "UpdateTableReplicaAutoScaling",
    "s3": "ExportTableToPointInTime DescribeExport ListExports ImportTable DescribeImport "
    "ListImports StartBulkPutItems DescribeBulkOperation CancelBulkOperation ListBulkOperations",
    "account": "DescribeLimits DescribeEndpoints",
}
OPERATIONS = {name: module for module, names in _MODULES.items() for name in names.split()}


def method_name(operation: str) -> str:
    """`GetItem` is served by a function `get_item`, and its request has the shape `GET_ITEM`."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", operation).lower()


@cache
def find_operation(name: str) -> Operation:
    operation: Operation = getattr(_module(name), method_name(name))
    return operation


@cache
def request_shape(name: str) -> Shape:
    shape: Shape = getattr(_module(name), method_name(name).upper())
    return shape


def _module(name: str) -> object:
    if name not in OPERATIONS:
        raise UnknownOperationException(f"{name} is not supported")
    return import_module(f"partiql.engine.dynamodb.operations.{OPERATIONS[name]}")
