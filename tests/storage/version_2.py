"""The database of `version_1.py`, and what format version 2 adds to it.

`python -m tests.storage.version_2` wrote `version_2.db`, which likewise stays as it is.
"""

from pathlib import Path

import partiql
from tests.storage import version_1

PATH = Path(__file__).with_suffix(".db")
INDEX = {
    "IndexName": "nearby",
    "VectorAttribute": {"AttributeName": "spot"},
    "Dimensions": 2,
    "DistanceFunction": "EUCLIDEAN",
    "Projection": {"ProjectionType": "INCLUDE", "NonKeyAttributes": ["title"]},
    "SearchSchema": [
        {"AttributeName": "price", "SearchSchemaElementType": "INLINE_FILTER"},
        {"AttributeName": "zone", "SearchSchemaElementType": "HASH"},
    ],
}
TYPES = [{"AttributeName": name, "AttributeType": "N"} for name in ("price", "zone")]


def add_index(db, table):
    db.update_table(
        TableName=table, AttributeDefinitions=TYPES, VectorIndexUpdates=[{"Create": INDEX}]
    )


def add_shop(db, name, spot, price=1):
    item = {"pk": name, "sk": 1, "zone": 7, "price": price, "spot": spot, "title": name.upper()}
    db.sql("INSERT INTO shops VALUE ?", [item])


def fill(db):
    version_1.fill(db)
    db.sql("CREATE TABLE shops (pk STRING, sk NUMBER, PRIMARY KEY (pk, sk))")
    add_shop(db, "a", [3, 4])
    add_index(db, "shops")
    add_shop(db, "b", [0, -0.5])
    add_shop(db, "c", [0, 0], price=100)
    db.create_backup(TableName="shops", BackupName="with-vectors")


if __name__ == "__main__":
    with version_1.clock_at(version_1.WRITTEN_AT), partiql.connect() as database:
        fill(database)
        database.save(PATH)
