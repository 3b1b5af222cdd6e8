"""Any request on items gives a result or one of our errors, and a refused one changes nothing."""

import os
from copy import deepcopy
from functools import cache

import botocore.session
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import partiql
from partiql.engine.dynamodb.operations.registry import request_shape
from tests.dynamodb.app_table import (
    ARN,
    KEY,
    STORED,
    create_app,
    nested,
    stored,
    typed,
    values,
)
from tests.dynamodb.builders import vector_index

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "60"))

VALUES = values(n=1, s="a", l=[1], set={"x"})["ExpressionAttributeValues"]
TOKENS = (  # noqa: SIM905
    "pk sk n l m k year #a #b :n :s :l :set :u ( ( ) ) [ ] 0 . , = = <> < >= + - AND OR NOT IN "
    "BETWEEN SET REMOVE ADD DELETE size contains begins_with attribute_type if_not_exists "
    "list_append _ é \ud800"
).split()
SENTENCES = {
    "FilterExpression": "NOT ( size ( l ) IN ( :n , n ) OR contains ( m . #a , :s ) ) "
    "AND l [ 0 ] < :n",
    "KeyConditionExpression": "pk = :s AND sk BETWEEN :n AND :n",
    "UpdateExpression": "SET n = if_not_exists ( #a , :n ) + n , l [ 0 ] = list_append ( l , :l ) "
    "REMOVE m . k ADD ss :set",
    "SearchConditionExpression": "pk = :s AND NOT ( sk BETWEEN :n AND :n OR sk IN ( :n , :n ) )",
    "ProjectionExpression": "l [ 0 ] , m . k , #a",
}

ON_APP = {"TableName": "app"}
TEST = {"ComparisonOperator": "EQ", "AttributeValueList": [{"S": "a"}]}
CONDITION = {
    "ConditionExpression": "#a <> :v",
    "ExpressionAttributeNames": {"#a": "n"},
    **values(v=[1]),
}
SEARCH = {**ON_APP, "IndexName": "near", "SearchVector": [{"N": "1"}, {"N": "0"}], "TopK": 3}
REQUESTS = [
    ("SearchVectors", {**SEARCH, "SearchConditionExpression": "pk = :v", **values(v="a")}),
    ("PutItem", {**ON_APP, "Item": KEY | typed(l=[3, 4])}),
    ("PutItem", {**ON_APP, "Item": KEY | typed(g="x", m={"k": {b"b"}}), **CONDITION}),
    ("GetItem", {**ON_APP, "Key": KEY, "AttributesToGet": ["n"], "ConsistentRead": True}),
    ("DeleteItem", {**ON_APP, "Key": KEY, "Expected": {"pk": TEST}, "ReturnValues": "ALL_OLD"}),
    (
        "UpdateItem",
        {**ON_APP, "Key": KEY, "AttributeUpdates": {"n": {"Action": "ADD", "Value": {"N": "1"}}}},
    ),
    ("Query", {**ON_APP, "KeyConditions": {"pk": TEST}, "ExclusiveStartKey": KEY, "Limit": 1}),
    (
        "Scan",
        {
            **ON_APP,
            "IndexName": "multi",
            "Segment": 0,
            "TotalSegments": 2,
            "ScanFilter": {"s": TEST},
        },
    ),
    ("BatchGetItem", {"RequestItems": {"app": {"Keys": [KEY], "ProjectionExpression": "n"}}}),
    ("BatchWriteItem", {"RequestItems": {"app": [{"PutRequest": {"Item": KEY}}]}}),
    ("TransactGetItems", {"TransactItems": [{"Get": {**ON_APP, "Key": KEY}}]}),
    (
        "TransactWriteItems",
        {
            "TransactItems": [{"Put": {**ON_APP, "Item": KEY, **CONDITION}}],
            "ClientRequestToken": "t",
        },
    ),
]
WORDS = ["", "app", ARN, "pk", "S", "N", "L", "NULL", "IN", "OR", "TOTAL", "COUNT", "\ud800", "#a"]
JUNK = [None, True, 0, -1, 2, 10**30, 0.5, float("nan"), b"", [], {}, [None], {1: 1}, *WORDS]
JUNK += [{"N": "1"}, {"S": ""}, {"L": [{}]}, [{"N": "1"}], KEY, nested(32), nested(3000)]
JUNK += [{"N": "1e39"}, {"N": "3e38"}, {"N": "1e-130"}, "1e125", "near"]


@cache
def prepared():
    near = vector_index(attribute="l", schema={"pk": "HASH", "sk": "INLINE_FILTER"})
    return create_app(partiql.connect(), VectorIndexes=[near])


def check(operation, request):
    db = prepared().copy()
    try:
        assert isinstance(db.call(operation, request), dict)
    except partiql.DynamoDBError:
        assert stored(db) == [STORED]


@pytest.mark.parametrize("member", SENTENCES)
@settings(max_examples=EXAMPLES * 2)
@given(data=st.data())
def test_edited_expressions(member, data):
    tokens = SENTENCES[member].split()
    for _ in range(data.draw(st.integers(0, 2))):
        start = data.draw(st.integers(0, len(tokens)))
        end = start + data.draw(st.integers(0, 4))
        tokens[start:end] = data.draw(st.lists(st.sampled_from(TOKENS), max_size=2))
    request = {
        **ON_APP,
        member: " ".join(tokens),
        "ExpressionAttributeNames": {"#a": 'a"\\.b'} if "#a" in tokens else None,
        "ExpressionAttributeValues": {k: v for k, v in VALUES.items() if k in tokens} or None,
    }
    if member == "UpdateExpression":
        check("UpdateItem", request | {"Key": KEY, "ReturnValues": "UPDATED_NEW"})
    elif member == "SearchConditionExpression":
        check("SearchVectors", request | SEARCH)
    else:
        check("Query" if member == "KeyConditionExpression" else "Scan", request)


@pytest.mark.parametrize("opening", ["(", "NOT(", "f(", "size(", "list_append(l,", "a=b OR NOT("])
@pytest.mark.parametrize("depth", [70, 149, 270, 650, 1300, 50_000])
def test_deep_expressions(opening, depth):
    for core in ("l", "l=n"):
        text = opening * depth + core + ")" * depth
        check("Scan", {**ON_APP, "FilterExpression": text})
        check("SearchVectors", {**SEARCH, "SearchConditionExpression": text})
        check("Scan", {**ON_APP, "FilterExpression": f"n = {text}"})
        check("UpdateItem", {**ON_APP, "Key": KEY, "UpdateExpression": f"SET l = {text}"})


@pytest.mark.parametrize("step", [".k", "[0]"])
def test_long_paths(step):
    path = "m" + step * 1300
    check("Scan", {**ON_APP, "ProjectionExpression": path})
    check("UpdateItem", {**ON_APP, "Key": KEY, "UpdateExpression": f"SET {path} = n"})


@cache
def service_model():
    return botocore.session.get_session().get_service_model("dynamodb")


def places(container):
    for place in list(container if isinstance(container, dict) else range(len(container))):
        yield container, place
        if isinstance(container[place], dict | list):
            yield from places(container[place])


@pytest.mark.parametrize(("operation", "valid"), REQUESTS, ids=[name for name, _ in REQUESTS])
@settings(max_examples=EXAMPLES)
@given(data=st.data())
def test_edited_requests(operation, valid, data):
    shape = request_shape(operation)
    request = dict.fromkeys(shape.members) | deepcopy(valid)
    spots = list(places(request))
    for _ in range(data.draw(st.integers(1, 2))):
        container, place = spots[data.draw(st.integers(0, len(spots) - 1))]
        if isinstance(container, dict) and data.draw(st.integers(0, 4)) == 4:
            container[data.draw(st.sampled_from(WORDS))] = container.pop(place, None)
        else:
            container[place] = JUNK[data.draw(st.integers(0, len(JUNK) - 1))]
    check(operation, request)


@pytest.mark.parametrize(("operation", "valid"), REQUESTS, ids=[name for name, _ in REQUESTS])
def test_shapes_have_the_members_of_the_service_model(operation, valid):
    def compare(shape, model):
        if shape.kind == "Structure":
            assert shape.members.keys() == model.members.keys()
            assert {n for n, m in shape.members.items() if m.required} == {*model.required_members}
            for name, member in shape.members.items():
                compare(member, model.members[name])
        elif shape.element:
            compare(shape.element, model.value if shape.kind == "Map" else model.member)
        elif shape.kind == "String":
            assert set(shape.choices) == set(model.enum)

    compare(request_shape(operation), service_model().operation_model(operation).input_shape)
    assert isinstance(prepared().copy().call(operation, valid), dict)
