from decimal import Decimal

import pytest

from tests.dynamodb.app_table import (
    FAIL,
    KEY,
    ONE,
    create_app,
    create_table,
    plain,
    refusal,
    typed,
    values,
)
from tests.dynamodb.builders import INV

KCE = "Invalid KeyConditionExpression: "
CONDITION = f"{KCE}Invalid condition in KeyConditionExpression: "
OPERATOR = f"{KCE}Invalid operator used in KeyConditionExpression"
START = "The provided starting key "
VALUES = values(s="a", n=1, e="", wide="x" * 2049)["ExpressionAttributeValues"]

UNEQUAL_H = "HASH key attributes h must have equality conditions specified in the query"


def query(db, text, **more):
    used = {key: value for key, value in VALUES.items() if key in text}
    return db.query(
        TableName="app", KeyConditionExpression=text, ExpressionAttributeValues=used, **more
    )


def pages(read, **request):
    start = None
    while True:
        page = read(**request, ExclusiveStartKey=start)
        yield page
        if not (start := page.get("LastEvaluatedKey")):
            return


@pytest.mark.parametrize(
    ("text", "members", "message"),
    [
        ("pk = :s OR pk = :s", {}, OPERATOR),
        ("NOT NOT pk = :s", {}, OPERATOR),
        ("pk IN (:s)", {}, OPERATOR),
        ("pk = :s AND attribute_exists(sk)", {}, OPERATOR),
        ("size(pk) = :n", {}, f"{KCE}KeyConditionExpressions cannot contain nested operations"),
        ("pk = :s AND sk = n", {}, f"{CONDITION}Multiple attribute names used in one condition"),
        (":s = :s", {}, f"{CONDITION}No key attribute specified"),
        (
            "begins_with(:s, pk)",
            {},
            f"{CONDITION}begins_with operator must have the key attribute as its first operand",
        ),
        ("pk = :s AND n = :n", {}, "Query condition missed key schema element: sk"),
        ("pk BETWEEN :s AND :s", {}, "Query key condition not supported"),
        ("g = :s AND h > :n", {"IndexName": "multi"}, UNEQUAL_H),
        ("g = :s", {"IndexName": "multi"}, UNEQUAL_H),
        (
            "pk = :wide",
            {},
            f"{INV}Size of hashkey has exceeded the maximum size limit of2048 bytes",
        ),
        ("pk = :n", {}, f"{INV}Condition parameter type does not match schema type"),
        (
            "pk = :e",
            {},
            "One or more parameter values are not valid. The AttributeValue for a key attribute "
            "cannot contain an empty string value. Key: pk",
        ),
        (
            "pk = :s",
            {"IndexName": "local", "FilterExpression": "attribute_exists(n)"},
            f"{INV}Secondary index local does not project one or more filter attributes: [n]",
        ),
        ("pk = :s", {"IndexName": "nope"}, "The table does not have the specified index: nope"),
        ("pk = :s", {"ExclusiveStartKey": typed(pk="a", sk="x")}, f"{START}is invalid"),
        ("pk = :s", {"ExclusiveStartKey": KEY | typed(n=1)}, f"{START}is invalid"),
        (
            "pk = :s",
            {"ExclusiveStartKey": typed(pk="b", sk=1)},
            f"{START}is outside query boundaries based on provided conditions",
        ),
        (
            "pk = :s AND sk > :n",
            {"ExclusiveStartKey": KEY},
            f"{START}does not match the range key predicate",
        ),
        (
            "g = :s",
            {"IndexName": "by_g", "FilterExpression": "pk = g"},
            "Filter Expression can only contain non-primary key attributes: "
            "Primary key attribute: g",
        ),
        (
            "pk = :s",
            {"Select": "COUNT", "ProjectionExpression": "a"},
            f"{ONE}Cannot specify the ProjectionExpression when choosing to get only the Count",
        ),
        (
            "pk = :s",
            {"Select": "x", "ConditionalOperator": "x"},
            "Failed to satisfy constraint: Member must satisfy enum value set: [ALL, OR]",
        ),
        (
            "pk = :s",
            {"Select": "x", "ReturnConsumedCapacity": "x"},
            f"{ONE}Value 'x' at 'returnConsumedCapacity' {FAIL} satisfy enum value set: "
            "[INDEXES, TOTAL, NONE]",
        ),
    ],
)
def test_refused_queries(app, text, members, message):
    assert refusal(query, db=app, text=text, **members) == message


@pytest.mark.parametrize(
    ("text", "index", "sort_keys"),
    [
        (":n < sk AND (:s = pk)", None, [2, 3, 4]),
        ("pk = :s AND r1 <= :n", "local", [2, 4, 3]),
        ("h = :n AND g = :s AND r1 >= :n", "multi", [3]),
        ("h = :n AND g = :s AND r1 = :n AND begins_with(r2, :s)", "multi", [3]),
    ],
)
def test_pages_in_both_directions(app, text, index, sort_keys):
    for sk in (2, 3, 4):
        app.put_item(TableName="app", Item=typed(pk="a", sk=sk, g="a", h=1, r1=sk % 2, r2="ab"))
    for forward in (True, False):
        read = pages(query, db=app, text=text, IndexName=index, Limit=1, ScanIndexForward=forward)
        found = [[item["sk"] for item in plain(page["Items"])] for page in read]
        assert found == [[sk] for sk in (sort_keys if forward else sort_keys[::-1])] + [[]]


@pytest.mark.parametrize(
    ("members", "items", "table_units"),
    [
        ({}, [{"pk": "a", "sk": 2, "r1": 1}], 0),
        ({"ProjectionExpression": "n"}, [{"n": 7}], 0.5),
        ({"Select": "ALL_ATTRIBUTES"}, [{"pk": "a", "sk": 2, "r1": 1, "n": 7}], 0.5),
    ],
)
def test_a_local_index_fetches_only_for_what_is_selected(app, members, items, table_units):
    app.put_item(TableName="app", Item=typed(pk="a", sk=2, r1=1, n=7))
    page = query(app, "pk = :s", IndexName="local", ReturnConsumedCapacity="INDEXES", **members)
    assert plain(page["Items"]) == items
    assert page["ConsumedCapacity"]["Table"] == {"CapacityUnits": table_units}


def test_a_page_ends_with_the_item_that_reaches_a_megabyte(app):
    for sk in range(2, 6):
        app.put_item(TableName="app", Item=typed(pk="a", sk=sk, v="x" * 400_000))
    read = pages(app.scan, TableName="app", Select="COUNT", FilterExpression="attribute_exists(n)")
    assert list(read) == [
        {"Count": 1, "ScannedCount": 4, "LastEvaluatedKey": typed(pk="a", sk=4)},
        {"Count": 0, "ScannedCount": 1},
    ]


@pytest.mark.parametrize(
    ("tag", "partition"),
    [
        ("S", lambda n: "\x00\x01\n" + "k" * n),
        ("B", lambda n: b"\x00\x01" + bytes([n, 0, 1])),
        ("N", lambda n: Decimal(n - 15).scaleb(n % 3 - 2)),
    ],
)
@pytest.mark.parametrize("limit", [None, 4])
def test_segments_share_out_whole_partitions(db, tag, partition, limit):
    create_table(db, "parts", {"pk": tag, "sk": "B"}, "pk", "sk")
    keys = {(partition(n), bytes([0, 1, 255, sk])) for n in range(30) for sk in range(3)}
    db.load("parts", [typed(pk=pk, sk=sk) for pk, sk in keys])
    segments = []
    for number in range(3):
        read = list(pages(db.scan, TableName="parts", Segment=number, TotalSegments=3, Limit=limit))
        assert all(page["ScannedCount"] == limit for page in read[:-1])
        segments.append([(i["pk"], i["sk"]) for page in read for i in plain(page["Items"])])
    assert sorted(key for segment in segments for key in segment) == sorted(keys)
    assert all(segments)
    assert sum(len(dict(segment)) for segment in segments) == len(dict(keys))


def test_a_segment_is_found_beyond_the_first_batch_of_an_index(db):
    create_app(db)
    db.load("app", [typed(pk="b", sk=n, g="first", h=0, r1=n, r2="x") for n in range(1100)])
    db.load("app", [typed(pk="c", sk=n, g="later", h=n, r1=n, r2="x") for n in range(20)])
    scan = {"TableName": "app", "IndexName": "multi", "TotalSegments": 2}
    counts = [db.scan(**scan, Segment=number)["Count"] for number in range(2)]
    assert sum(counts) == 1120
    assert 0 < min(counts) < 20


def test_a_start_key_belongs_to_one_segment(app):
    scan = {"TableName": "app", "TotalSegments": 2}
    (other,) = [number for number in range(2) if not app.scan(**scan, Segment=number)["Count"]]
    assert refusal(app.scan, **scan, Segment=other, ExclusiveStartKey=KEY) == (
        f"{START}is invalid: Invalid ExclusiveStartKey. Please use ExclusiveStartKey with correct "
        f"Segment. TotalSegments: 2 Segment: {other}"
    )
