"""Exports, imports and bulk puts. They need S3, so none can be started and none is ever found.

Infrastructure tools still list them, and get empty lists.
"""

import re

from partiql.engine.dynamodb.shapes import check_request, control_request, integer, required, text
from partiql.engine.errors import (
    ExportNotFoundException,
    ImportNotFoundException,
    ResourceNotFoundException,
    UnknownOperationException,
    ValidationException,
    invalid,
)
from partiql.engine.tables.arns import parse_arn
from partiql.engine.tables.catalog import NOT_FOUND
from partiql.engine.tables.local import LocalBackend
from partiql.engine.values.model import Json

_ARN = required(text(37, 1024))
_HEX_TOKEN = re.compile("([0-9a-f]{16})+")

EXPORT_TABLE_TO_POINT_IN_TIME = IMPORT_TABLE = START_BULK_PUT_ITEMS = control_request()
LIST_EXPORTS = control_request(TableArn=text(1, 1024), MaxResults=integer(1, 25), NextToken=text())
LIST_IMPORTS = control_request(
    TableArn=text(1, 1024), PageSize=integer(1, 25), NextToken=text(112, 1024, pattern=_HEX_TOKEN)
)
LIST_BULK_OPERATIONS = control_request(
    MaxResults=integer(1, 25), NextToken=text(1, 1024, pattern=_HEX_TOKEN)
)
DESCRIBE_EXPORT = control_request(ExportArn=_ARN)
DESCRIBE_IMPORT = control_request(ImportArn=_ARN)
DESCRIBE_BULK_OPERATION = CANCEL_BULK_OPERATION = control_request(BulkOperationArn=_ARN)


def export_table_to_point_in_time(backend: LocalBackend, request: Json) -> Json:
    raise _needs_s3("ExportTableToPointInTime", "`partiql export` writes a table to a file")


def import_table(backend: LocalBackend, request: Json) -> Json:
    raise _needs_s3("ImportTable", "`partiql import` makes a table from files")


def start_bulk_put_items(backend: LocalBackend, request: Json) -> Json:
    raise _needs_s3("StartBulkPutItems", "`partiql import` loads files into a table")


def list_exports(backend: LocalBackend, request: Json) -> Json:
    return _empty_list(check_request(LIST_EXPORTS, request), "ExportSummaries")


def list_imports(backend: LocalBackend, request: Json) -> Json:
    return _empty_list(check_request(LIST_IMPORTS, request), "ImportSummaryList")


def list_bulk_operations(backend: LocalBackend, request: Json) -> Json:
    return _empty_list(check_request(LIST_BULK_OPERATIONS, request), "BulkOperationsSummaryList")


def describe_export(backend: LocalBackend, request: Json) -> Json:
    arn = _check_arn(check_request(DESCRIBE_EXPORT, request)["ExportArn"], "export")
    raise ExportNotFoundException(f"Export not found: {arn}")


def describe_import(backend: LocalBackend, request: Json) -> Json:
    arn = _check_arn(check_request(DESCRIBE_IMPORT, request)["ImportArn"], "import")
    raise ImportNotFoundException(f"Import not found: {arn}")


def describe_bulk_operation(backend: LocalBackend, request: Json) -> Json:
    arn = check_request(DESCRIBE_BULK_OPERATION, request)["BulkOperationArn"]
    raise ResourceNotFoundException(f"{NOT_FOUND}: Bulk operation: {arn} not found")


cancel_bulk_operation = describe_bulk_operation


def _needs_s3(operation: str, instead: str) -> UnknownOperationException:
    return UnknownOperationException(f"{operation} is not supported: it needs S3. {instead}.")


def _empty_list(request: Json, member: str) -> Json:
    if "NextToken" in request:
        raise invalid("Invalid NextToken: the list is empty")
    return {member: []}


def _check_arn(written: str, kind: str) -> str:
    if (arn := parse_arn(written)) is None or arn.kind != kind:
        raise ValidationException(f"Invalid {kind.title()} ARN")
    return written
