"""Scan."""

from partiql.engine.api.shapes import FLAG, NAME, check_request, required, structure
from partiql.engine.tables.local import LocalSource
from partiql.engine.tables.pages import matching_items, read_page
from partiql.engine.values.model import Json

SCAN = structure(TableName=required(NAME), ConsistentRead=FLAG)


def scan(source: LocalSource, request: Json) -> Json:
    check_request(SCAN, request)
    with source.snapshot:
        table = source.describe(request["TableName"])
        page = read_page(source.store, table.primary.space, b"", None)
    items = matching_items(page.records, None, ())
    response = {"Items": items, "Count": len(items), "ScannedCount": len(items)}
    if page.more:
        response["LastEvaluatedKey"] = table.key_of(items[-1])
    return response
