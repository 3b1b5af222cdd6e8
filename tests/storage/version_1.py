"""A database that uses every part of the file format.

`python -m tests.storage.version_1` wrote `version_1.db`. That file stands for users' files, so a
later format gets a file of its own and this one stays as it is.
"""

from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import partiql

PATH = Path(__file__).with_suffix(".db")
WRITTEN_AT = 1_750_000_000
TAGS = [{"Key": "team", "Value": "shop"}]


def item(pk, sk, **more):
    return {"pk": {"S": pk}, "sk": {"N": sk}, **more}


ITEMS = [
    item("a", "-" + "9" * 38, code={"B": b"\xff"}, kind={"S": "x"}),
    item("a", "-0.5", code={"B": b"\0\0"}, expires={"N": str(WRITTEN_AT + 60)}),
    item("a", "0", code={"B": b"\0"}, kind={"S": "x"}),
    item(
        "b\0\U0001f600",
        "12.25",
        binary={"B": b"\0\1"},
        flag={"BOOL": True},
        nothing={"NULL": True},
        list={"L": [{"N": "1"}, {"S": ""}]},
        map={"M": {"é": {"L": []}}},
        strings={"SS": ["a", "b"]},
        numbers={"NS": ["1", "2.5"]},
        binaries={"BS": [b"a", b"b"]},
    ),
]
TRANSACTION = {
    "ClientRequestToken": "token-1",
    "TransactItems": [
        {
            "Put": {
                "TableName": "app",
                "Item": ITEMS[-1],
                "ConditionExpression": "attribute_not_exists(pk)",
            }
        }
    ],
}


@contextmanager
def clock_at(seconds):
    """Tokens and stream records expire."""
    with patch("time.time", lambda: float(seconds)), patch("time.time_ns", lambda: seconds * 10**9):
        yield


def key_schema(*names):
    return [
        {"AttributeName": name, "KeyType": role}
        for name, role in zip(names, ["HASH", "RANGE"], strict=False)
    ]


def fill(db):
    types = {"pk": "S", "sk": "N", "code": "B", "kind": "S"}
    db.create_table(
        TableName="app",
        AttributeDefinitions=[{"AttributeName": n, "AttributeType": t} for n, t in types.items()],
        KeySchema=key_schema("pk", "sk"),
        LocalSecondaryIndexes=[
            {
                "IndexName": "by_code",
                "KeySchema": key_schema("pk", "code"),
                "Projection": {"ProjectionType": "KEYS_ONLY"},
            }
        ],
        GlobalSecondaryIndexes=[
            {
                "IndexName": "by_kind",
                "KeySchema": key_schema("kind"),
                "Projection": {"ProjectionType": "ALL"},
            }
        ],
        StreamSpecification={"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"},
        BillingMode="PAY_PER_REQUEST",
        Tags=TAGS,
    )
    db.update_time_to_live(
        TableName="app", TimeToLiveSpecification={"Enabled": True, "AttributeName": "expires"}
    )
    db.load("app", ITEMS[:-1])
    db.create_backup(TableName="app", BackupName="early")
    db.transact_write_items(**TRANSACTION)


if __name__ == "__main__":
    with clock_at(WRITTEN_AT), partiql.connect() as database:
        fill(database)
        database.save(PATH)
