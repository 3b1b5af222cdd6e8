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
    "inert": "PutResourcePolicy GetResourcePolicy DeleteResourcePolicy UpdateContributorInsights "
    "DescribeContributorInsights ListContributorInsights EnableKinesisStreamingDestination "
    "UpdateKinesisStreamingDestination DisableKinesisStreamingDestination "
    "DescribeKinesisStreamingDestination CreateGlobalTable DescribeGlobalTable UpdateGlobalTable "
    "ListGlobalTables DescribeGlobalTableSettings UpdateGlobalTableSettings "
    "DescribeTableReplicaAutoScaling UpdateTableReplicaAutoScaling ExportTableToPointInTime "
    "DescribeExport ListExports ImportTable DescribeImport ListImports StartBulkPutItems "
    "DescribeBulkOperation CancelBulkOperation ListBulkOperations",
    "account": "DescribeLimits DescribeEndpoints",
}
OPERATIONS = {name: module for module, names in _MODULES.items() for name in names.split()}


def method_name(operation: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", operation).lower()


@cache
def find_operation(name: str) -> Operation:
    return _load(name)[1]


@cache
def request_shape(name: str) -> Shape:
    return _load(name)[0]


def _load(name: str) -> tuple[Shape, Operation]:
    """A module lists its operations in `OPERATIONS`, or has `get_item` and its shape `GET_ITEM`.

    The operations on items do the latter, since each chooses when to check and how to lock.
    """
    if name not in OPERATIONS:
        raise UnknownOperationException(f"{name} is not supported")
    module = import_module(f"partiql.engine.dynamodb.operations.{OPERATIONS[name]}")
    if control := getattr(module, "OPERATIONS", {}).get(name):
        return control.shape, control
    return getattr(module, method_name(name).upper()), getattr(module, method_name(name))
