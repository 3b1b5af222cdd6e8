"""Four typical bugs that pass on any emulator and fail on AWS, each beside its fix.

pytest examples/test_chaos.py                    # all eight tests pass
pytest examples/test_chaos.py --partiql-chaos    # the four with a bug fail
pytest examples/test_chaos.py --partiql-report   # lists the scans, and an index that avoids one
"""

import time

import boto3
import pytest
from boto3.dynamodb.conditions import Attr, Key

pytestmark = pytest.mark.usefixtures("partiql_boto3")

ORDERS = [{"customer": "ann", "number": n, "state": "open"} for n in range(20)]


def orders():
    return boto3.resource("dynamodb").Table("orders")


def all_pages(read, **request):
    while True:
        page = read(**request)
        yield from page["Items"]
        if "LastEvaluatedKey" not in page:
            return
        request["ExclusiveStartKey"] = page["LastEvaluatedKey"]


@pytest.fixture(scope="module", autouse=True)
def shop(partiql_seed):
    partiql_seed.sql(
        "CREATE TABLE orders (customer STRING, number NUMBER, state STRING,"
        " PRIMARY KEY (customer, number), GLOBAL INDEX by_state (state))"
    )
    for order in ORDERS:
        orders().put_item(Item=order)
    for customer in "bob", "cat", "dan", "eve", "fay", "gus", "hal", "ivy":
        orders().put_item(Item={"customer": customer, "number": 0, "state": "sent", "post": "air"})


# 1. A page may end anywhere, and may even be empty.


def history_with_bug(customer):
    return orders().query(KeyConditionExpression=Key("customer").eq(customer))["Items"]


def history(customer):
    return list(all_pages(orders().query, KeyConditionExpression=Key("customer").eq(customer)))


@pytest.mark.parametrize("function", [history_with_bug, history])
def test_a_customers_history(function):
    assert function("ann") == ORDERS


# 2. A batch may succeed and still leave some of its entries undone.


def cancel_with_bug(keys):
    deletes = [{"DeleteRequest": {"Key": key}} for key in keys]
    boto3.resource("dynamodb").batch_write_item(RequestItems={"orders": deletes})


def cancel(keys):
    with orders().batch_writer() as batch:  # It sends UnprocessedItems again.
        for key in keys:
            batch.delete_item(Key=key)


@pytest.mark.parametrize("function", [cancel_with_bug, cancel])
def test_cancelling_orders(function, partiql_db):
    function([{"customer": "ann", "number": order["number"]} for order in ORDERS])
    assert list(partiql_db.sql("SELECT * FROM orders WHERE customer = 'ann'")) == []


# 3. A scan has no order.


def air_mail_with_bug():
    found = all_pages(orders().scan, FilterExpression=Attr("post").eq("air"))
    return [order["customer"] for order in found]


def air_mail():
    return sorted(air_mail_with_bug())


@pytest.mark.parametrize("function", [air_mail_with_bug, air_mail])
def test_customers_by_name(function):
    assert function() == ["bob", "cat", "dan", "eve", "fay", "gus", "hal", "ivy"]


# 4. A global index shows a write only after a while.


def held_orders():
    request = {"IndexName": "by_state", "KeyConditionExpression": Key("state").eq("held")}
    return list(all_pages(orders().query, **request))


def hold_with_bug(order):
    orders().put_item(Item=order | {"state": "held"})
    return held_orders()


def hold(order):
    orders().put_item(Item=order | {"state": "held"})
    deadline = time.monotonic() + 10
    while not (held := held_orders()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return held


@pytest.mark.parametrize("function", [hold_with_bug, hold])
def test_holding_an_order(function):
    assert function(ORDERS[0]) == [ORDERS[0] | {"state": "held"}]
