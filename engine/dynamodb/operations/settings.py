"""The settings that CreateTable and UpdateTable give a table."""

import time

from msgspec.structs import replace

from partiql.engine.dynamodb.operations.definitions import invalid
from partiql.engine.dynamodb.operations.descriptions import SWITCHED, index_settings
from partiql.engine.dynamodb.operations.throughput import billing_mode, with_throughput
from partiql.engine.errors import ValidationException
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Json

_TABLE_CLASSES = ("STANDARD", "STANDARD_INFREQUENT_ACCESS")


def with_settings(table: Table, **changes: object) -> Table:
    """A copy with these settings changed; None removes one."""
    merged = table.settings | changes
    return replace(table, settings={name: v for name, v in merged.items() if v is not None})


def check_class_and_encryption(request: Json) -> None:
    if request.get("TableClass", "STANDARD") not in _TABLE_CLASSES:
        raise ValidationException(
            "Invalid table-class parameter provided. Please try again with a valid table-class "
            f"value: [{', '.join(_TABLE_CLASSES)}]."
        )
    if request.get("SSESpecification", {}).get("SSEType") == "AES256":
        raise invalid("SSEType AES256 is not supported")


def configured(table: Table, request: Json, mode: str, index_requests: list[Json]) -> Table:
    """The table with the settings of a checked request. Its indexes must be the final ones."""
    requests = {index["IndexName"]: index for index in index_requests}
    indexes = {
        index.name: own
        for index in table.indexes
        if (
            own := with_throughput(index_settings(table, index), requests.get(index.name, {}), mode)
        )
    }
    changes: Json = {"Indexes": indexes or None}
    was_on_demand = SWITCHED in table.settings and billing_mode(table.settings) == mode
    if mode == "PAY_PER_REQUEST" and not was_on_demand:
        changes[SWITCHED] = time.time()
    if "TableClass" in request:
        changes["TableClass"] = request["TableClass"]
    if "DeletionProtectionEnabled" in request:
        changes["DeletionProtectionEnabled"] = request["DeletionProtectionEnabled"] or None
    if (encryption := request.get("SSESpecification")) is not None:
        # Without a key of the caller's, AWS uses one that it manages.
        key = encryption.get("KMSMasterKeyId") or table.settings["TableId"]
        changes["KMSMasterKeyId"] = key if encryption.get("Enabled") else None
    table = replace(table, settings=with_throughput(table.settings, request, mode))
    return with_settings(table, **changes)
