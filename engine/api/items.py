"""PutItem and GetItem."""

from partiql.engine.api.shapes import FLAG, ITEM, NAME, check_request, required, structure
from partiql.engine.tables.local import LocalSource
from partiql.engine.tables.writes import put_write
from partiql.engine.values.model import Json
from partiql.engine.values.records import decode_record
from partiql.engine.values.validation import check_item

PUT_ITEM = structure(TableName=required(NAME), Item=required(ITEM))
GET_ITEM = structure(TableName=required(NAME), Key=required(ITEM), ConsistentRead=FLAG)


def put_item(source: LocalSource, request: Json) -> Json:
    check_request(PUT_ITEM, request)
    item, size = check_item(request["Item"])

    def put() -> None:
        source.apply(source.evaluate(put_write(source.describe(request["TableName"]), item, size)))

    source.atomically(put)
    return {}


def get_item(source: LocalSource, request: Json) -> Json:
    check_request(GET_ITEM, request)
    key, _ = check_item(request["Key"])
    with source.snapshot:
        table = source.describe(request["TableName"])
        record = source.store.get(table.primary.space, table.encode_key(key))
    return {} if record is None else {"Item": decode_record(record)[1]}
