"""Place an order in one transaction, with the classic API and then with PartiQL.

The customer must exist, the product must go from IN_STOCK to SOLD, and the order must be new.
The calls are those of boto3's client: put `boto3.client("dynamodb")` for `db` to run them on AWS.
"""

from collections.abc import Callable

import partiql

STEPS = ("customer", "product", "order")


def order_with_classic_api(db: partiql.Database, customer: str, product: str, order: str) -> None:
    customer_exists = {
        "TableName": "customers",
        "Key": {"id": {"S": customer}},
        "ConditionExpression": "attribute_exists(id)",
    }
    sell_product = {
        "TableName": "products",
        "Key": {"id": {"S": product}},
        "UpdateExpression": "SET #status = :sold",
        "ConditionExpression": "#status = :in_stock",
        "ExpressionAttributeNames": {"#status": "status"},
        "ExpressionAttributeValues": {":sold": {"S": "SOLD"}, ":in_stock": {"S": "IN_STOCK"}},
    }
    add_order = {
        "TableName": "orders",
        "Item": {"id": {"S": order}, "customer": {"S": customer}, "product": {"S": product}},
        "ConditionExpression": "attribute_not_exists(id)",
    }
    db.transact_write_items(
        TransactItems=[
            {"ConditionCheck": customer_exists},
            {"Update": sell_product},
            {"Put": add_order},
        ]
    )


def order_with_partiql(db: partiql.Database, customer: str, product: str, order: str) -> None:
    statements = {
        "EXISTS(SELECT * FROM customers WHERE id = ? AND name IS NOT MISSING)": [customer],
        "UPDATE products SET status = 'SOLD' WHERE id = ? AND status = 'IN_STOCK'": [product],
        "INSERT INTO orders VALUE {'id': ?, 'customer': ?, 'product': ?}": [
            order,
            customer,
            product,
        ],
    }
    db.execute_transaction(
        TransactStatements=[
            {"Statement": text, "Parameters": [{"S": value} for value in values]}
            for text, values in statements.items()
        ]
    )


def open_shop() -> partiql.Database:
    db = partiql.connect()
    for table in "customers", "products", "orders":
        db.sql(f"CREATE TABLE {table} (id STRING PRIMARY KEY)")
    db.sql("INSERT INTO customers VALUE {'id': 'c1', 'name': 'Corner Cafe'}")
    db.sql("INSERT INTO products VALUE {'id': 'p1', 'status': 'IN_STOCK'}")
    return db


def order_twice(place_order: Callable[[partiql.Database, str, str, str], None]) -> None:
    with open_shop() as db:
        place_order(db, "c1", "p1", "o1")
        (product,) = db.sql("SELECT status FROM products WHERE id = 'p1'")
        print(f"  order o1 placed; the product is {product['status']}")
        try:
            place_order(db, "c1", "p1", "o1")
        except db.exceptions.TransactionCanceledException as error:
            print("  the second attempt is cancelled:")
            for step, reason in zip(STEPS, error.response["CancellationReasons"], strict=True):
                print(f"    {step}: {reason['Code']}  {reason.get('Message', '')}".rstrip())


if __name__ == "__main__":
    print("TransactWriteItems")
    order_twice(order_with_classic_api)
    print("ExecuteTransaction")
    order_twice(order_with_partiql)
