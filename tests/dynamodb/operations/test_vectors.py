"""Vector indexes through DynamoDB's operations, beyond the conformance cases."""

import subprocess
import sys

import pytest

import partiql
from partiql import ValidationException, from_python
from partiql.engine.tables import vector_matrix
from tests.dynamodb.builders import vector_index as index


def definitions(**types):
    return [{"AttributeName": name, "AttributeType": kind} for name, kind in types.items()]


def create(db, *indexes, table="shops", **types):
    db.create_table(
        TableName=table,
        KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
        AttributeDefinitions=definitions(pk="S", **types),
        BillingMode="PAY_PER_REQUEST",
        VectorIndexes=list(indexes),
    )


def put(db, pk, request=None, **attributes):
    item = from_python({"pk": pk, **attributes})["M"]
    return db.put_item(TableName="shops", Item=item, **request or {})


def search(db, vector=(0, 0), condition=None, values=None, **request):
    if condition:
        request["SearchConditionExpression"] = condition
    if values:
        request["ExpressionAttributeValues"] = from_python(values)["M"]
    request = {"TableName": "shops", "IndexName": "near", "TopK": 10} | request
    return db.search_vectors(SearchVector=from_python(list(vector))["L"], **request)


def found(db, *arguments, **request):
    return [each["Item"]["pk"]["S"] for each in search(db, *arguments, **request)["SearchResults"]]


SCHEMA = {"price": "INLINE_FILTER", "town": "HASH", "genre": "INLINE_FILTER"}


@pytest.fixture
def shops():
    with partiql.connect() as db:
        create(db, index(schema=SCHEMA), town="S", price="N", genre="S")
        put(db, "a", town="Ely", spot=[1, 0], price=10, genre="folk")
        put(db, "b", town="Ely", spot=[2, 0], price=2**53 + 1, genre="")
        put(db, "c", town="Ely", spot=[3, 0])
        put(db, "homeless", spot=[0, 0])
        yield db


FILTERS = {f"f{n}": "INLINE_FILTER" for n in range(19)}
INCLUDE = {"ProjectionType": "INCLUDE", "NonKeyAttributes": [f"a{n}" for n in range(20)]}


@pytest.mark.parametrize(
    ("indexes", "types", "message"),
    [
        ([index(dimensions=0)], {}, "greater than or equal to 1"),
        ([index(distance="TAXI")], {}, "enum value set"),
        ([index(SearchSchema=[])], {}, "length greater than or equal to 1"),
        ([index(), index()], {}, "Duplicate index name: near"),
        ([index(), index("far", 3)], {}, "Conflicting attribute definition for 'spot'. All"),
        ([index(attribute="pk")], {}, "cannot be in AttributeDefinitions"),
        ([index()], {"spot": "S"}, "not used"),
        ([index(schema={"a": "HASH", "b": "HASH"})], {"a": "S", "b": "S"}, "equal to 1"),
        ([index(schema=FILTERS)], dict.fromkeys(FILTERS, "S"), "equal to 18"),
        ([index(f"no{n}", Projection=INCLUDE) for n in range(5)], {}, "attributes:105"),
        ([index(Projection={"ProjectionType": "INCLUDE"})], {}, "NonKeyAttributes"),
    ],
)
def test_a_bad_definition_is_refused(indexes, types, message):
    with pytest.raises(ValidationException, match=message):
        create(partiql.connect(), *indexes, **types)


UNITS = {"ReadCapacityUnits": 1, "WriteCapacityUnits": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ([{"Create": index("one")}, {"Create": index("two")}], "Only 1 online index"),
        ([{"Create": index()}], "already exists"),
        ([{"Create": index("far", 3)}], "same dimensions"),
        ([{"Create": index("far", schema={"new": "HASH"})}], "not defined"),
        ([{"Delete": {"IndexName": "far"}}], "Index far for table shops"),
        ([{}], "Exactly one"),
        ({"BillingMode": "PROVISIONED", "ProvisionedThroughput": UNITS}, "PAY_PER_REQUEST tables"),
    ],
)
def test_a_bad_change_is_refused(shops, change, message):
    request = change if isinstance(change, dict) else {"VectorIndexUpdates": change}
    with pytest.raises(partiql.DynamoDBError, match=message):
        shops.update_table(TableName="shops", **request)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("SET spot = [1]", "Invalid size for parameter spot, Expected: 2, Actual: 1"),
        ("SET spot[1] = NULL", r"spot\[1\], Expected: 32-bit floating point number, Actual: NULL"),
        ("SET spot[0] = 1e39", r"Invalid value for parameter spot\[0\]"),
        ("SET spot = <<1, 2>>", "floating point number list"),
        ("SET spot = list_append(spot, [1])", "Actual: 3"),
        ("REMOVE spot[0]", "Actual: 1"),
        ("SET town = ''", "empty string"),
        ("SET town = 1", "Type mismatch for Index Key town"),
        ("SET price = 'low'", "Type mismatch for Index Key price"),
    ],
)
def test_an_update_cannot_break_the_index(shops, statement, message):
    with pytest.raises(ValidationException, match=message):
        shops.execute_statement(f"UPDATE shops {statement} WHERE pk = 'a'")


def test_older_items_that_break_the_rules_are_left_out_until_mended(db):
    create(db)
    for pk, spot in [("a", [1, 1]), ("b", [1]), ("c", "here"), ("d", [1e39, 0])]:
        put(db, pk, spot=spot)
    db.update_table(TableName="shops", VectorIndexUpdates=[{"Create": index()}])
    db.sql("UPDATE shops SET note = 1 WHERE pk = 'c'")
    db.sql("UPDATE shops SET spot = [0, 1] WHERE pk = 'b'")
    db.sql("DELETE FROM shops WHERE pk = 'd'")
    assert found(db) == ["b", "a"]


@pytest.mark.parametrize(
    ("condition", "values", "expected"),
    [
        ("genre IN (:a, :b)", {":a": "", ":b": "jazz"}, "b"),
        ("attribute_not_exists(price)", {}, "c"),
        ("(attribute_exists(genre) AND NOT genre = :a)", {":a": "folk"}, "b"),
        (":a < price", {":a": 10}, "b"),
        ("price = :a", {":a": 2**53}, "b"),
        ("(price < :a OR genre <> :b)", {":a": 11, ":b": ""}, "ac"),
        ("price = :a", {":a": 0}, ""),
        ("price.net = :a", {":a": 1}, "Expression: SearchConditionExpression cannot have cond"),
        ("price = genre", {}, "Multiple attribute names used in one condition"),
        (":a = :a", {":a": 1}, "No attribute name used in one condition"),
        ("size(genre) > :a", {":a": 1}, "not allowed in a search condition; function: size"),
        ("price IN (:a, genre)", {":a": 1}, "The IN operator list must contain only"),
        ("price BETWEEN :a AND genre", {":a": 1}, "The BETWEEN operator bounds must be"),
        ("price = ", {}, "Invalid SearchConditionExpression: Syntax error"),
        ("price = :a", {":a": "1"}, r"Type of 'price' attribute .* \(S\) does not .* \(N\)"),
        ("genre BETWEEN :a AND :a", {":a": "a"}, "BETWEEN, attribute: genre, attribute type: S"),
        ("stars = :a AND NOT town = :a", {":a": "a"}, "must use = on the HASH attribute"),
    ],
)
def test_conditions(shops, condition, values, expected):
    arguments = (0, 0), f"town = :t AND {condition}", {":t": "Ely"} | values
    if len(expected) <= 3:
        assert found(shops, *arguments) == list(expected)
    else:
        with pytest.raises(ValidationException, match=expected):
            search(shops, *arguments)


def test_a_hash_value_that_no_item_can_have_finds_nothing(shops):
    assert found(shops, (0, 0), "town = :t", {":t": ""}) == []


def test_projections(db):
    keys_only = index(schema={"price": "INLINE_FILTER"}, Projection={"ProjectionType": "KEYS_ONLY"})
    create(db, keys_only, price="N")
    put(db, "a", spot=[1, 1e-7], price=3, title="A")
    assert search(db)["SearchResults"][0]["Item"] == {"pk": {"S": "a"}, "price": {"N": "3"}}
    (result,) = search(db, ProjectionExpression="spot")["SearchResults"]
    assert result["Item"] == {"spot": {"L": [{"N": "1.0"}, {"N": "0.0000001"}]}}
    assert search(db, ProjectionExpression="title")["SearchResults"][0]["Item"] == {}


def test_a_reply_holds_at_most_16_mb():
    create(db := partiql.connect(), index())
    for n in range(41):
        put(db, str(n), spot=[n, 0], text="x" * 399_000)
    assert len(found(db, TopK=40)) == 40
    assert len(found(db, TopK=41, ProjectionExpression="pk")) == 41
    with pytest.raises(ValidationException, match="exceed 16 MB"):
        search(db, TopK=41)


def test_writes_and_sizes_count_four_bytes_a_dimension(db):
    create(db, index(dimensions=1000))
    spot, size = [0.123456789012345] * 1000, len("pk") + 1 + len("spot") + 4000
    consumed = put(db, "a", {"ReturnConsumedCapacity": "INDEXES"}, spot=spot)["ConsumedCapacity"]
    assert consumed["CapacityUnits"] == 4
    assert consumed["VectorIndexes"] == {"near": {"VectorWriteRequestBytes": size}}
    table = db.describe_table(TableName="shops")["Table"]
    assert table["TableSizeBytes"] == table["VectorIndexes"][0]["IndexSizeBytes"] == size
    read = {"TableName": "shops", "Key": {"pk": {"S": "a"}}, "ReturnConsumedCapacity": "TOTAL"}
    assert db.get_item(**read, ConsistentRead=True)["ConsumedCapacity"]["CapacityUnits"] == 1


def test_backups_keep_the_indexes_or_those_that_are_listed(shops):
    arn = shops.create_backup(TableName="shops", BackupName="all")["BackupDetails"]["BackupArn"]
    features = shops.describe_backup(BackupArn=arn)["BackupDescription"]
    assert features["SourceTableFeatureDetails"] == {"VectorIndexes": [index(schema=SCHEMA)]}
    restore = shops.restore_table_from_backup
    restore(BackupArn=arn, TargetTableName="whole")
    assert found(shops, (9, 0), "town = :t", {":t": "Ely"}, TableName="whole") == ["c", "b", "a"]
    bare = restore(BackupArn=arn, TargetTableName="bare", VectorIndexOverride=[])
    assert bare["TableDescription"]["AttributeDefinitions"] == definitions(pk="S")
    with pytest.raises(ValidationException, match="does not match"):
        changed = index(schema=SCHEMA, distance="COSINE")
        restore(BackupArn=arn, TargetTableName="other", VectorIndexOverride=[changed])


def test_a_write_by_another_process_changes_one_row_of_the_matrix(tmp_path, monkeypatch):
    added, add = [], vector_matrix.Matrix.add
    monkeypatch.setattr(
        vector_matrix.Matrix, "add", lambda m, keys, rest: (added.extend(keys), add(m, keys, rest))
    )
    # The other process has no numpy, which only a search needs.
    script = """
import sys; sys.modules["numpy"] = None
import partiql
db = partiql.connect(sys.argv[1])
db.sql("UPDATE shops SET spot = [0, 0] WHERE pk = '7'")
assert next(db.sql("SELECT VALUE pk FROM shops ORDER BY spot <-> [0, 0] LIMIT 1")) == "7"
db.search_vectors(TableName="shops", IndexName="near", TopK=1, SearchVector=[{"N": "1"}] * 2)
"""
    with partiql.connect(tmp_path / "shared.db") as db:
        create(db, index())
        db.load("shops", [from_python({"pk": str(n), "spot": [n, 1]})["M"] for n in range(50)])
        assert found(db, TopK=2) == ["0", "1"]
        other = subprocess.run([sys.executable, "-c", script, db.location], capture_output=True)
        assert b'needs the extra "vectors": run pip install numpy' in other.stderr
        assert found(db, TopK=2) == ["7", "0"]
    assert len(added) == 51


def test_a_search_is_recorded_and_lags_in_a_simulation():
    create(db := partiql.connect(), index())
    put(db, "a", spot=[1, 0])
    put(db, "b", spot=[2, 0])
    with db.simulate(lag=60) as simulation:
        put(db, "a", spot=[5, 0])
        put(db, "c", spot=[0, 0])
        assert found(db, TopK=1) == ["a"]
        simulation.settle()
        with db.record() as calls:
            assert found(db) == ["c", "b", "a"]
    assert (calls[0].index, calls[0].access, calls[0].items_returned) == ("near", "search", 3)


def test_boto3_searches(shops):
    response = shops.boto3_client().search_vectors(
        TableName="shops",
        IndexName="near",
        SearchVector=[{"N": "0"}, {"N": "0"}],
        TopK=1,
        SearchConditionExpression="town = :t",
        ExpressionAttributeValues={":t": {"S": "Ely"}},
        ProjectionExpression="pk",
    )
    assert response["SearchResults"] == [{"Item": {"pk": {"S": "a"}}, "Score": 1.0}]
