"""`fail_next` and `simulate`: each thing that AWS may do, and the rules that it keeps meanwhile."""

import time
from unittest.mock import patch

import pytest

import partiql
from partiql import (
    DynamoDBError,
    OutcomeUnknownError,
    ProvisionedThroughputExceededException,
    ResourceInUseException,
    ResourceNotFoundException,
    ThrottlingException,
    TransactionCanceledException,
    TransactionConflictException,
    ValidationException,
)

T = {"TableName": "orders"}
BY_STATE = {
    **T,
    "IndexName": "by_state",
    "KeyConditionExpression": "st = :s",
    "ExpressionAttributeValues": {":s": {"S": "open"}},
}
SCAN = "SELECT * FROM orders"


def key(pk, sk=0):
    return {"pk": {"S": str(pk)}, "sk": {"N": str(sk)}}


def item(pk, sk=0, state="open"):
    return {**key(pk, sk), "st": {"S": state}}


def keys_of(items):
    return [(each["pk"]["S"], int(each["sk"]["N"])) for each in items]


def puts(numbers):
    return {"orders": [{"PutRequest": {"Item": item(n)}} for n in numbers]}


def add_one(pk):
    values = {":n": {"N": "1"}}
    return {
        **T,
        "Key": key(pk),
        "UpdateExpression": "ADD n :n",
        "ExpressionAttributeValues": values,
    }


def pages(db, operation, **request):
    found = []
    while True:
        found.append((response := db.call(operation, request))["Items"])
        if "NextToken" in response:
            request["NextToken"] = response["NextToken"]
        elif "LastEvaluatedKey" in response and operation != "ExecuteStatement":
            assert response["LastEvaluatedKey"] != request.get("ExclusiveStartKey")
            request["ExclusiveStartKey"] = response["LastEvaluatedKey"]
        else:
            return found


def read_all(db, operation, **request):
    return keys_of(each for page in pages(db, operation, **request) for each in page)


def outcome(db, operation, request):
    try:
        return db.call(operation, request)
    except DynamoDBError as error:
        return error.code


@pytest.fixture
def db(request):
    is_on_file = getattr(request, "param", None) == "file"
    with partiql.connect(request.getfixturevalue("tmp_path") / "db" if is_on_file else None) as db:
        db.sql("CREATE TABLE orders (pk STRING, sk NUMBER, PRIMARY KEY (pk, sk))")
        db.sql("CREATE INDEX by_state ON orders (st STRING)")
        yield db


@pytest.fixture
def filled(db):
    db.load("orders", [item(pk, sk) for pk in "abcdefgh" for sk in range(4)])
    return db


def provisioned(db, table_units=2, index_units=100):
    def units(n):
        return {"ProvisionedThroughput": {"ReadCapacityUnits": n, "WriteCapacityUnits": n}}

    updates = [{"Update": {"IndexName": "by_state", **units(index_units)}}]
    db.update_table(
        **T, BillingMode="PROVISIONED", **units(table_units), GlobalSecondaryIndexUpdates=updates
    )


def test_fail_next_fails_the_named_calls_and_then_leaves_no_trace(db):
    db.sql("CREATE TABLE other (pk STRING PRIMARY KEY)")
    db.fail_next("PutItem", "ProvisionedThroughputExceededException", times=2, table="orders")
    db.put_item(TableName="other", Item=key("a"))
    for _ in range(2):
        assert db.get_item(**T, Key=key("a")) == {}
        with pytest.raises(ProvisionedThroughputExceededException) as caught:
            db.put_item(**T, Item=key("a"))
    (reason,) = caught.value.response["ThrottlingReasons"]
    assert reason["reason"] == "TableWriteProvisionedThroughputExceeded"
    db.put_item(**T, Item=key("a"))
    assert db._backend.interceptor is None


@pytest.mark.parametrize(
    ("operation", "request_"),
    [
        ("ExecuteStatement", {"Statement": 'SELECT * FROM orders."by_state"'}),
        ("BatchExecuteStatement", {"Statements": [{"Statement": "?"}, {"Statement": SCAN}]}),
        ("BatchWriteItem", {"RequestItems": puts([1])}),
        ("TransactWriteItems", {"TransactItems": [{"Update": add_one("a")}]}),
        ("DescribeTable", {"TableName": "arn:aws:dynamodb:us-east-1:123456789012:table/orders"}),
    ],
)
def test_fail_next_finds_the_table_of_any_request(db, operation, request_):
    db.fail_next(operation, "InternalServerError", table="other")
    db.fail_next(operation, "ExpiredTokenException", table="orders")
    assert outcome(db, operation, request_) == "ExpiredTokenException"
    assert isinstance(outcome(db, operation, request_), dict)


def test_a_failure_can_come_after_the_write(db):
    db.fail_next("UpdateItem", partiql.InternalServerError, applied=True)
    db.fail_next("UpdateItem", "OutcomeUnknownError")
    codes = [outcome(db, "UpdateItem", add_one("a")) for _ in range(3)]
    assert codes == ["InternalServerError", "OutcomeUnknownError", {}]
    assert db.get_item(**T, Key=key("a"))["Item"]["n"] == {"N": "3"}


def test_fail_next_lets_some_calls_pass_first(db):
    db.fail_next("UpdateItem", "ThrottlingException", after=2, times=2)
    db.fail_next("UpdateItem", "InternalServerError", after=3)
    codes = [outcome(db, "UpdateItem", add_one("a")) for _ in range(6)]
    assert codes == [{}, {}, *["ThrottlingException"] * 2, "InternalServerError", {}]


@pytest.mark.parametrize("named", [key("b"), {"pk": "b", "sk": 0.0}, {"pk": "b"}], ids=str)
def test_fail_next_fails_one_key(filled, named):
    def statement(pk):
        return {"Statement": "UPDATE orders SET n = 1 WHERE pk = ? AND sk = 0"} | {
            "Parameters": [{"S": pk}]
        }

    for operation, request in [
        ("GetItem", lambda pk: {**T, "Key": key(pk)}),
        ("PutItem", lambda pk: {**T, "Item": item(pk)}),
        ("ExecuteStatement", statement),
        ("BatchWriteItem", lambda pk: {"RequestItems": puts(["new", pk])}),
    ]:
        filled.fail_next(operation, "InternalServerError", key=named)
        failed = [outcome(filled, operation, request(pk)) for pk in ("a", "bb", "b", "b")]
        assert [code == "InternalServerError" for code in failed] == [False, False, True, False]


def test_a_failing_key_is_reported_as_its_operation_reports_one_entry(filled):
    filled.fail_next("BatchWriteItem", "ProvisionedThroughputExceededException", key={"pk": "2"})
    assert filled.batch_write_item(RequestItems=puts(range(4)))["UnprocessedItems"] == puts([2])
    filled.fail_next("Query", "InternalServerError", key={"st": "open"})
    assert outcome(filled, "Query", BY_STATE) == "InternalServerError"
    filled.fail_next("TransactWriteItems", "TransactionCanceledException", key=key("b"))
    with pytest.raises(TransactionCanceledException, match=r"\[None, TransactionConflict, None]"):
        filled.transact_write_items(TransactItems=[{"Update": add_one(pk)} for pk in "abc"])


def test_a_failed_condition_carries_the_item_when_asked(filled):
    code, old = (
        "ConditionalCheckFailedException",
        {"ReturnValuesOnConditionCheckFailure": "ALL_OLD"},
    )
    update = {"Statement": "UPDATE orders SET n = 1 WHERE pk = 'a' AND sk = 0"}
    for operation, request, expected in [
        ("UpdateItem", add_one("a") | old, item("a")),
        ("UpdateItem", add_one("a"), None),
        ("UpdateItem", add_one("absent") | old, None),
        ("ExecuteStatement", update | old, item("a")),
    ]:
        filled.fail_next(operation, code)
        with pytest.raises(partiql.ConditionalCheckFailedException) as caught:
            filled.call(operation, request)
        assert caught.value.response.get("Item") == expected
    filled.fail_next("TransactWriteItems", code, key=key("b"))
    with pytest.raises(TransactionCanceledException) as caught:
        filled.transact_write_items(TransactItems=[{"Update": add_one(pk) | old} for pk in "ab"])
    first, second = caught.value.response["CancellationReasons"]
    assert (first["Code"], second["Code"]) == ("None", "ConditionalCheckFailed")
    assert second["Item"] == item("b") == filled.get_item(**T, Key=key("b"))["Item"]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda db: db.fail_next("put_item", "ThrottlingException"), "Did you mean PutItem"),
        (lambda db: db.fail_next("PutItem", "Throttling"), "not an error code"),
        (lambda db: db.fail_next("PutItem", "TransactionCanceledException"), "Only a transaction"),
        (lambda db: db.fail_next("PutItem", "ThrottlingException", times=0), "above 0"),
        (lambda db: db.fail_next("PutItem", "ThrottlingException", after=-1), "0 or more"),
        (lambda db: db.fail_next("PutItem", "ThrottlingException", key="a"), "must be a map"),
        (lambda db: db.fail_next("PutItem", "ThrottlingException", key={"pk": {"Z": 1}}), "key"),
        (lambda db: db.fail_next("Scan", "ThrottlingException", key={"pk": "a"}), "names no key"),
        (lambda db: db.pass_time(float("nan")), "seconds must be"),
        (lambda db: db.simulate(throttle=20), "throttle"),
        (lambda db: db.simulate(lag=float("nan")), "lag"),
        (lambda db: db.simulate(lagg=1), "There are: throttle"),
    ],
)
def test_mistakes_are_refused_at_once(mistake, words):
    with pytest.raises((ValueError, TypeError), match=words):
        mistake(partiql.connect())


def test_shares_follow_the_seed_and_only_a_lost_reply_hides_a_write(db):
    def run(seed, pk):
        with db.simulate(throttle=0.2, errors=0.2, conflicts=0.2, lost_replies=0.2, seed=seed):
            return [outcome(db, "UpdateItem", add_one(pk)) or "ok" for _ in range(60)]

    first = run(7, "a")
    assert first == run(7, "b") != run(8, "c")
    assert set(first) == {
        *("ok", "OutcomeUnknownError", "InternalServerError", "TransactionConflictException"),
        "ProvisionedThroughputExceededException",
    }
    applied = first.count("ok") + first.count("OutcomeUnknownError")
    assert db.get_item(**T, Key=key("a"))["Item"]["n"] == {"N": str(applied)}


def test_conflicts_cancel_transactions_but_spare_reads_and_committed_tokens(filled):
    db, updates = filled, [{"Update": add_one(pk)} for pk in "ab"]
    again = {"TransactItems": updates, "ClientRequestToken": "t", "ReturnConsumedCapacity": "TOTAL"}
    update = "UPDATE orders SET n = 9 WHERE pk = 'a' AND sk = 0"
    with db.simulate(lost_replies=1), pytest.raises(OutcomeUnknownError):
        db.transact_write_items(**again)
    with db.simulate(conflicts=1):
        db.transact_write_items(**again)
        with pytest.raises(TransactionCanceledException) as caught:
            db.transact_write_items(TransactItems=updates)
        codes = sorted(each["Code"] for each in caught.value.response["CancellationReasons"])
        assert codes == ["None", "TransactionConflict"]
        with pytest.raises(TransactionCanceledException):
            db.transact_get_items(TransactItems=[{"Get": {**T, "Key": key("a")}}])
        with pytest.raises(TransactionCanceledException):
            db.execute_transaction(TransactStatements=[{"Statement": update}])
        with pytest.raises(TransactionConflictException):
            db.execute_statement(update)
        (entry,) = db.batch_execute_statement(Statements=[{"Statement": update}])["Responses"]
        assert entry["Error"]["Code"] == "TransactionConflict"
        assert db.get_item(**T, Key=key("a"))["Item"]["n"] == {"N": "1"}


def test_a_batch_processes_at_least_one_entry_and_hands_back_the_others(db):
    with db.simulate(unprocessed=1):
        left = puts(range(5))
        for done in range(1, 6):
            left = db.batch_write_item(RequestItems=left)["UnprocessedItems"]
            assert (db.scan(**T)["Count"], len(left.get("orders", []))) == (done, 5 - done)
        left, found = {"orders": {"Keys": [*map(key, range(5))], "ConsistentRead": True}}, []
        while left:
            assert left["orders"]["ConsistentRead"]
            response = db.batch_get_item(RequestItems=left)
            (got,), left = response["Responses"]["orders"], response["UnprocessedKeys"]
            found.append(got)
        assert sorted(keys_of(found)) == [(str(n), 0) for n in range(5)]
        gets = [{"Statement": f"{SCAN} WHERE pk = '{n}' AND sk = 0"} for n in range(3)]
        entries = db.batch_execute_statement(Statements=gets)["Responses"]
        codes = sorted(entry.get("Error", {}).get("Code", "") for entry in entries)
        assert codes == ["", *["ProvisionedThroughputExceeded"] * 2]
        with pytest.raises(ValidationException, match="duplicates"):
            db.batch_write_item(RequestItems=puts([8, 8]))


def test_capacity_runs_out_and_builds_up(db):
    provisioned(db)
    with db.simulate(capacity=True):
        left = db.batch_write_item(RequestItems=puts(range(5)))["UnprocessedItems"]
        assert left == puts(range(2, 5))
        for operation, request in (
            ("BatchWriteItem", {"RequestItems": left}),
            ("TransactWriteItems", {"TransactItems": [{"Update": add_one("a")}]}),
            ("ExecuteStatement", {"Statement": "INSERT INTO orders VALUE {'pk': 'a', 'sk': 0}"}),
        ):
            assert outcome(db, operation, request) == "ProvisionedThroughputExceededException"
        reads = [outcome(db, "GetItem", {**T, "Key": key("z")}) for _ in range(5)]
        assert reads == [{}] * 4 + ["ProvisionedThroughputExceededException"]
        assert db.query(**BY_STATE)["Count"] == 2
        db.pass_time(10)
        assert db.batch_write_item(RequestItems=puts(range(20)))["UnprocessedItems"] == {}


def test_a_starved_index_holds_up_only_the_writes_that_change_it(db):
    provisioned(db, table_units=100, index_units=1)
    with db.simulate(capacity=True):
        db.put_item(**T, Item=item("a"))
        with pytest.raises(ProvisionedThroughputExceededException, match="global secondary"):
            db.put_item(**T, Item=item("b"))
        db.put_item(**T, Item=key("b"))


def test_an_on_demand_table_is_limited_only_by_its_maximum(db):
    with db.simulate(capacity=True):
        assert db.batch_write_item(RequestItems=puts(range(25)))["UnprocessedItems"] == {}
        db.update_table(**T, OnDemandThroughput={"MaxWriteRequestUnits": 1})
        db.put_item(**T, Item=key("a"))
        with pytest.raises(ThrottlingException):
            db.put_item(**T, Item=key("b"))


@pytest.mark.parametrize("db", ["memory", "file"], indirect=True)
def test_eventual_reads_show_the_past_and_consistent_ones_the_present(db):
    db.load("orders", [item("a"), item("b"), item("c")])
    past, present = [("a", 0), ("b", 0), ("c", 0)], [("b", 0), ("c", 0), ("d", 0)]
    with db.simulate(lag=100):
        db.delete_item(**T, Key=key("a"))
        db.sql("UPDATE orders SET st = 'done' WHERE pk = 'b' AND sk = 0")
        db.put_item(**T, Item=item("d"))
        for limit in 1, 2, 100:
            assert read_all(db, "Scan", **T, Limit=limit) == past
            assert (
                read_all(db, "Query", **BY_STATE, Limit=limit, ScanIndexForward=False) == past[::-1]
            )
        assert read_all(db, "ExecuteStatement", Statement=SCAN) == past
        assert db.get_item(**T, Key=key("b"))["Item"] == item("b")
        assert db.execute_statement(f"{SCAN} WHERE pk = 'd' AND sk = 0")["Items"] == []
        assert read_all(db, "Scan", **T, ConsistentRead=True) == present
        assert db.transact_get_items(TransactItems=[{"Get": {**T, "Key": key("a")}}]) == {
            "Responses": [{}]
        }
        assert [row["pk"] for row in db.sql("SELECT pk FROM orders WHERE st = 'open'")] == [
            "c",
            "d",
        ]
        db.pass_time(60)
        db.put_item(**T, Item=item("d", state="done"))
        db.pass_time(60)
        assert read_all(db, "Query", **BY_STATE) == [("c", 0), ("d", 0)]
    assert read_all(db, "Query", **BY_STATE) == [("c", 0)]


def test_lag_never_shows_what_was_not_committed(db):
    with db.simulate(lag=100):
        with pytest.raises(ZeroDivisionError), db.transaction():
            db.put_item(**T, Item=item("a"))
            db.pass_time(50)
            db.put_item(**T, Item=item("a", state="done"))
            raise ZeroDivisionError
        db.pass_time(60)
        assert db.get_item(**T, Key=key("a")) == {}


READS = {
    "scan": ("Scan", T),
    "scan with a limit": ("Scan", {**T, "Limit": 5}),
    "segment": ("Scan", {**T, "Segment": 0, "TotalSegments": 2}),
    "index": ("Query", BY_STATE),
    "index backwards": ("Query", {**BY_STATE, "ScanIndexForward": False}),
    "statement": ("ExecuteStatement", {"Statement": SCAN}),
    "branches": (
        "ExecuteStatement",
        {"Statement": f"{SCAN} WHERE pk IN {[*'0123456789abcdefgh']}"},
    ),
}


@pytest.mark.parametrize("name", READS)
def test_short_and_shuffled_pages_still_give_every_item_once(filled, name):
    operation, request = READS[name]
    plain, page_count = (
        read_all(filled, operation, **request),
        len(pages(filled, operation, **request)),
    )
    with filled.simulate(short_pages=True, seed=1):
        assert read_all(filled, operation, **request) == plain
        assert len(pages(filled, operation, **request)) > page_count
    orders = []
    for seed in 1, 2, 1:
        with filled.simulate(short_pages=True, shuffle=True, lag=1, seed=seed):
            orders.append(read_all(filled, operation, **request))
        assert orders[-1] != plain and sorted(orders[-1]) == sorted(plain)
    assert orders[0] == orders[2] != orders[1]


@pytest.mark.parametrize("db", ["memory", "file"], indirect=True)
def test_a_shuffle_keeps_sort_keys_in_order_and_tokens_outlive_their_items(filled):
    seen, start = [], {}
    with filled.simulate(shuffle=True, short_pages=True):
        while start is not None:
            response = filled.scan(**T, **start)
            for pk, sk in keys_of(response["Items"]):
                seen.append((pk, sk))
                filled.delete_item(**T, Key=key(pk, sk))
            last = response.get("LastEvaluatedKey")
            start = last and {"ExclusiveStartKey": last}
    assert [sk for _, sk in seen] == [0, 1, 2, 3] * 8 and len(set(seen)) == 32


def test_some_pages_are_empty(filled):
    with filled.simulate(short_pages=True, seed=1):
        assert any([] in pages(filled, "Scan", **T) for _ in range(10))


@pytest.mark.parametrize("seed", range(5))
def test_chaos_surely_trips_the_first_try_and_lets_the_second_through(db, seed):
    both = [("0", 0), ("1", 0)]
    with db.simulate(chaos=True, lag=100, seed=seed):
        left = db.batch_write_item(RequestItems=puts(range(2)))["UnprocessedItems"]
        assert db.batch_write_item(RequestItems=left)["UnprocessedItems"] == {} != left
        assert read_all(db, "Query", **BY_STATE) == []
        assert sorted(read_all(db, "Query", **BY_STATE)) == both
        assert db.scan(**T)["Count"] == 1
        assert read_all(db, "Scan", **T) == both[::-1]
        left = db.batch_write_item(RequestItems=puts(range(25)))["UnprocessedItems"]
        assert db.batch_write_item(RequestItems=left)["UnprocessedItems"] == {} != left
        db.sql("INSERT INTO orders VALUE {'pk': 'arranged', 'sk': 0}")
        assert "Item" in db.get_item(**T, Key=key("arranged"))


def test_under_chaos_real_time_ends_no_lag(db):
    with db.simulate(chaos=True):
        for pk in "ab":
            db.put_item(**T, Item=item(pk))
        with patch("time.monotonic", return_value=time.monotonic() + 3600):
            assert db.get_item(**T, Key=key("a")) == {}
        db.pass_time(0.5)
        assert "Item" in db.get_item(**T, Key=key("b"))


def test_a_batch_get_comes_in_another_order(filled):
    for seed in range(5):
        with filled.simulate(shuffle=True, seed=seed):
            response = filled.batch_get_item(
                RequestItems={"orders": {"Keys": [key("a"), key("b")]}}
            )
        assert keys_of(response["Responses"]["orders"]) == [("b", 0), ("a", 0)]


def test_tables_indexes_and_backups_take_their_time(db):
    new = {"TableName": "new"}
    definition = {
        **new,
        "KeySchema": [{"AttributeName": "pk", "KeyType": "HASH"}],
        "AttributeDefinitions": [{"AttributeName": "pk", "AttributeType": "S"}],
        "BillingMode": "PAY_PER_REQUEST",
    }
    index = {
        "IndexName": "by_state",
        "KeySchema": [{"AttributeName": "st", "KeyType": "HASH"}],
        "Projection": {"ProjectionType": "ALL"},
    }
    with db.simulate(delays=100) as simulation:
        assert db.create_table(**definition)["TableDescription"]["TableStatus"] == "CREATING"
        with pytest.raises(ResourceNotFoundException):
            db.put_item(**new, Item=key("a"))
        with pytest.raises(ResourceInUseException):
            db.delete_table(**new)
        assert outcome(db, "CreateBackup", new | {"BackupName": "copy"}) == "TableNotFoundException"
        db.pass_time(100)
        assert db.describe_table(**new)["Table"]["TableStatus"] == "ACTIVE"

        db.update_table(
            **new,
            AttributeDefinitions=[{"AttributeName": "st", "AttributeType": "S"}],
            GlobalSecondaryIndexUpdates=[{"Create": index}],
        )
        db.put_item(**new, Item=item("a"))
        for statuses in ("UPDATING", "CREATING", False), ("ACTIVE", "CREATING", True):
            table = db.describe_table(**new)["Table"]
            (described,) = table["GlobalSecondaryIndexes"]
            shown = table["TableStatus"], described["IndexStatus"], described["Backfilling"]
            assert shown == statuses
            with pytest.raises(ValidationException, match="backfilling"):
                db.query(**BY_STATE | new)
            assert outcome(db, "DeleteTable", new) == "ResourceInUseException"
            db.pass_time(50 if statuses[0] == "UPDATING" else 0)
        simulation.settle()
        assert db.query(**BY_STATE | new)["Count"] == 1

        backup = db.create_backup(**new, BackupName="copy")["BackupDetails"]
        assert backup["BackupStatus"] == "CREATING"
        assert (
            outcome(db, "DeleteBackup", {"BackupArn": backup["BackupArn"]})
            == "BackupInUseException"
        )

        db.pass_time(100)
        db.restore_table_from_backup(TargetTableName="again", BackupArn=backup["BackupArn"])
        with pytest.raises(DynamoDBError, match="being used to restore"):
            db.delete_backup(BackupArn=backup["BackupArn"])

        db.delete_table(**new)
        assert db.describe_table(**new)["Table"]["TableStatus"] == "DELETING"
        assert outcome(db, "CreateTable", definition) == "ResourceInUseException"
        db.pass_time(100)
        assert outcome(db, "DescribeTable", new) == "ResourceNotFoundException"


def test_waiting_periods_and_expiry_follow_the_simulated_clock(db):
    def set_time_to_live(enabled):
        specification = {"Enabled": enabled, "AttributeName": "until"}
        db.update_time_to_live(**T, TimeToLiveSpecification=specification)

    db.put_item(**T, Item={**key("a"), "until": {"N": str(int(time.time()) - 5)}})
    with db.simulate(delays=100):
        set_time_to_live(True)
        assert db.expire() == 0
        db.pass_time(100)
        assert db.expire() == 1
        set_time_to_live(False)
        with pytest.raises(ValidationException):
            set_time_to_live(True)


def test_an_index_may_be_deleted_while_it_backfills_but_no_other_may(db):
    def change(**update):
        definitions = [{"AttributeName": "who", "AttributeType": "S"}]
        request = {"AttributeDefinitions": definitions, "GlobalSecondaryIndexUpdates": [update]}
        return outcome(db, "UpdateTable", T | request)

    named, schema = {"IndexName": "by_who"}, [{"AttributeName": "who", "KeyType": "HASH"}]
    with db.simulate(delays=100):
        change(Create=named | {"KeySchema": schema, "Projection": {"ProjectionType": "ALL"}})
        assert (
            outcome(db, "UpdateTable", T | {"TableClass": "STANDARD"}) == "ResourceInUseException"
        )
        db.pass_time(50)
        assert change(Delete={"IndexName": "by_state"}) == "LimitExceededException"
        indexes = change(Delete=named)["TableDescription"]["GlobalSecondaryIndexes"]
        assert [i["IndexName"] for i in indexes if i["IndexStatus"] != "DELETING"] == ["by_state"]


def test_a_tables_class_changes_twice_in_30_days(db):
    def change(to):
        db.pass_time(86_400)
        return outcome(db, "UpdateTable", T | {"TableClass": to}) != "LimitExceededException"

    cold, usual = "STANDARD_INFREQUENT_ACCESS", "STANDARD"
    with db.simulate(delays=1):
        assert list(map(change, (cold, usual, cold))) == [True, True, False]
        db.pass_time(27 * 86_400)
        assert change(cold)
    assert all(map(change, (usual, cold, usual)))


@pytest.mark.parametrize("frozen_at", [0, 1_800_000_000])
def test_passing_time_moves_expiry_and_tokens_even_on_a_frozen_clock(db, clock, frozen_at):
    clock.seconds, heard = frozen_at, []
    db.update_table(**T, StreamSpecification={"StreamEnabled": True, "StreamViewType": "KEYS_ONLY"})
    db.update_time_to_live(**T, TimeToLiveSpecification={"Enabled": True, "AttributeName": "until"})
    db.on_change("orders", lambda event: heard.extend(r["eventName"] for r in event["Records"]))
    db.put_item(**T, Item={**key("a"), "until": {"N": str(frozen_at + 1000)}})
    for seconds, expired, total in (0, 0, "1"), (590, 0, "1"), (20, 0, "2"), (400, 1, "2"):
        db.pass_time(seconds)
        db.transact_write_items(TransactItems=[{"Update": add_one("b")}], ClientRequestToken="t")
        assert db.copy().expire() == db.expire() == expired
        assert db.get_item(**T, Key=key("b"))["Item"]["n"] == {"N": total}
    assert heard == ["INSERT", "INSERT", "MODIFY", "REMOVE"]


def test_a_clock_that_is_frozen_in_the_past_leaves_no_debt_and_no_lag(db):
    provisioned(db)
    with db.simulate(capacity=True, lag=5):
        db.put_item(**T, Item=key("a"))
        with patch("time.monotonic", return_value=0), patch("time.time", return_value=0):
            db.pass_time(5)
            db.put_item(**T, Item=key("b"))
            assert "Item" in db.get_item(**T, Key=key("a"))


def test_a_stream_has_two_shards_and_short_pages(db):
    specification = {"StreamEnabled": True, "StreamViewType": "KEYS_ONLY"}
    table = db.update_table(**T, StreamSpecification=specification)["TableDescription"]
    stream = {"StreamArn": table["LatestStreamArn"]}
    db.batch_write_item(RequestItems=puts(range(20)))

    def read_shard(shard):
        start = {"ShardId": shard["ShardId"], "ShardIteratorType": "TRIM_HORIZON"}
        iterator, found = db.get_shard_iterator(**stream, **start)["ShardIterator"], []
        while iterator and len(found) < 50:
            response = db.get_records(ShardIterator=iterator)
            found.append([record["dynamodb"]["Keys"] for record in response["Records"]])
            iterator = response.get("NextShardIterator")
        return found

    with db.simulate(shuffle=True, short_pages=True, seed=1):
        first = db.describe_stream(**stream, Limit=1)["StreamDescription"]
        rest = db.describe_stream(**stream, ExclusiveStartShardId=first["LastEvaluatedShardId"])
        (parent,), (child,) = first["Shards"], rest["StreamDescription"]["Shards"]
        assert child["ParentShardId"] == parent["ShardId"] and read_shard(parent) == [[]]
        found = read_shard(child)
    assert len(found[0]) < 20 and [k for page in found for k in page] == [*map(key, range(20))]


def test_importing_meets_no_simulated_fault(db, tmp_path):
    (tmp_path / "new.jsonl").write_text('{"pk": "a"}')
    with db.simulate(delays=100, throttle=1):
        assert db.import_files(tmp_path / "new.jsonl", key="pk") == {"new": 1}
        assert db.describe_table(TableName="new")["Table"]["TableStatus"] == "ACTIVE"


def test_the_innermost_block_applies_and_copies_are_spared(db):
    with db.simulate(errors=1):
        with db.simulate(shuffle=True):
            assert db.scan(**T)["Count"] == 0
        assert outcome(db, "Scan", T) == "InternalServerError"
        assert db.copy().scan(**T)["Count"] == 0
    assert db.scan(**T)["Count"] == 0


def test_a_table_is_listed_until_its_deletion_ends():
    with partiql.connect() as db:
        for name in "aaa", "bbb", "ccc":
            db.sql(f"CREATE TABLE {name} (id STRING PRIMARY KEY)")
        pages = db.boto3_client().get_paginator("list_tables").paginate
        with db.simulate(delays=60):
            db.delete_table(TableName="bbb")
            listed = [page["TableNames"] for page in pages(PaginationConfig={"PageSize": 2})]
            assert listed == [["aaa", "bbb"], ["ccc"]]
            db.pass_time(60)
            assert db.list_tables()["TableNames"] == ["aaa", "ccc"]


@pytest.mark.parametrize("service", ["dynamodb", "dynamodbstreams"])
def test_every_error_of_the_service_model_can_be_asked_for(service):
    with partiql.connect() as db:
        for shape in db.boto3_client(service).meta.service_model.error_shapes:
            db.fail_next("TransactGetItems", shape.name)
            with pytest.raises(partiql.DynamoDBError) as raised:
                db.transact_get_items(TransactItems=[])
            assert raised.value.code == shape.name
