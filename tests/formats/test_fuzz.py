"""Whatever a file holds, an import succeeds or gives our own error and changes nothing."""

import gzip
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from partiql.formats.errors import TransferError
from partiql.formats.readers import READERS

ITEM = {"id": {"S": "a"}, "l": {"L": [{"B": "AA=="}, {"NS": ["1.5"]}, {"M": {}}]}}
KEY = {"AttributeName": "id", "AttributeType": "S"}
TABLE = {
    "TableName": "data",
    "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
    "AttributeDefinitions": [KEY],
    "ProvisionedThroughput": {"ReadCapacityUnits": 1, "WriteCapacityUnits": 1},
    "StreamSpecification": {"StreamViewType": "NEW_IMAGE"},
    "GlobalSecondaryIndexes": [],
}
MODEL = {"TableName": "data", "KeyAttributes": {"PartitionKey": KEY}, "TableData": [ITEM]}
DOCUMENTS = [
    [{"id": "a", "n": 1.5}, {"id": "b", "m": {"l": [None]}}],
    {"Items": [ITEM], "Count": 1},
    {"RequestItems": {"data": [{"PutRequest": {"Item": ITEM}}]}},
    {"Table": TABLE},
    {"Resources": {"T": {"Type": "AWS::DynamoDB::Table", "Properties": TABLE}}},
    {"ModelName": "m", "DataModel": [MODEL | {"TableFacets": [{"TableData": [ITEM]}]}]},
]
TEXTS = [
    *map(json.dumps, DOCUMENTS),
    'Title\nid;n;l\na;1,5;"[{""S"":""a""}]"\n"b";-2;[]\n',
    "id, n, ok\na, 1.5, true\n",
    '$ion_1_0 {Item:{id:"a",n:1d2,s:$dynamodb_BS::[{{AA==}}],m:{l:[null]}}}\n',
    "Resources:\n  T: &t\n    Type: AWS::Serverless::SimpleTable\n"
    "    Properties: {TableName: !Sub '${self:a, \"data\"}'}\n  U: {<<: *t}\n",
]
PIECES = [*"{}[]\",;:\n\r\t\\'\0 &*!#$-é", "null", "1e999999999999", "\\ud800", "id", "::", "$0"]
ODD_VALUES = [None, True, 0, 1.5, "", "\ud800", "${x}", [], [[]], [1], {}, {"Ref": "x"}, {"S": 1}]


@st.composite
def damaged_bytes(draw):
    data = draw(st.sampled_from(TEXTS)).encode()
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        piece = draw(st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=2))
        data = data[:at] + piece + data[at + draw(st.integers(0, 4)) :]
    return draw(
        st.sampled_from([data, data, gzip.compress(data, mtime=0)[: draw(st.integers(0, 400))]])
    )


@st.composite
def damaged_documents(draw):
    def damaged(value):
        if not (isinstance(value, dict | list) and value and draw(st.integers(0, 7))):
            return draw(st.sampled_from(ODD_VALUES))
        copy = value.copy()
        at = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        copy[at] = damaged(value[at])
        return copy

    return json.dumps(damaged(draw(st.sampled_from(DOCUMENTS)))).encode()


@settings(max_examples=400)
@given(damaged_bytes() | damaged_documents(), st.none() | st.sampled_from(list(READERS)))
def test_a_damaged_file_gives_a_result_or_a_clear_error(work, content, format):
    work.reset()
    try:
        summary = work.run(
            work.write("data", content), "--key", "id", *(["--format", format] if format else [])
        )
    except TransferError as error:
        assert str(error).startswith("data")
        assert len(str(error)) < 1000
        assert work.db.table_names() == []
    else:
        assert all(table in summary for table in work.db.table_names())
