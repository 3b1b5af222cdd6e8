"""A file becomes format version 2 with its first vector index, and such a file stays usable."""

import shutil
from contextlib import closing

import apsw
import pytest

import partiql
from partiql.engine.storage import file
from tests.storage import version_1, version_2
from tests.storage.version_2 import add_index, add_shop


def version_of(path):
    with closing(apsw.Connection(str(path))) as connection:
        return connection.pragma("user_version")


def cheap_shops(db, table="shops"):
    results = db.search_vectors(
        TableName=table,
        IndexName="nearby",
        SearchVector=[{"N": "0"}, {"N": "0"}],
        TopK=5,
        SearchConditionExpression="#zone = :zone AND price < :price",
        ExpressionAttributeNames={"#zone": "zone"},
        ExpressionAttributeValues={":zone": {"N": "7"}, ":price": {"N": "50"}},
    )["SearchResults"]
    return [(each["Item"]["title"]["S"], each["Score"]) for each in results]


def test_the_committed_file_is_searched_kept_up_and_restored(path):
    assert version_of(shutil.copy(version_2.PATH, path)) == 2
    with partiql.connect(path) as db:
        assert db.scan(TableName="app")["Items"] == version_1.ITEMS
        assert cheap_shops(db) == [("B", 0.5), ("A", 5)]
        add_shop(db, "d", [1, 0])
        db.sql("DELETE FROM shops WHERE pk = 'b' AND sk = 1")
        assert cheap_shops(db) == [("D", 1), ("A", 5)]
        (backup,) = db.list_backups(TableName="shops")["BackupSummaries"]
        db.restore_table_from_backup(TargetTableName="restored", BackupArn=backup["BackupArn"])
        assert cheap_shops(db, "restored") == [("B", 0.5), ("A", 5)]


@pytest.mark.parametrize("spill_bytes", [file.SPILL_BYTES, 1])
def test_only_a_committed_vector_index_changes_the_version(
    path, tmp_path, monkeypatch, spill_bytes
):
    monkeypatch.setattr(file, "SPILL_BYTES", spill_bytes)
    with partiql.connect(shutil.copy(version_1.PATH, path)) as db:
        db.sql("CREATE TABLE shops (pk STRING, sk NUMBER, PRIMARY KEY (pk, sk))")
        add_shop(db, "a", [3, 4])
        with pytest.raises(KeyError), db.transaction():
            add_index(db, "shops")
            raise KeyError
        db.save(tmp_path / "before.db")
        assert version_of(path) == version_of(tmp_path / "before.db") == 1

        add_index(db, "shops")
        db.copy().save(tmp_path / "after.db")
        assert version_of(path) == version_of(tmp_path / "after.db") == 2
    with partiql.connect(path) as db:
        assert cheap_shops(db) == [("A", 5)]
        assert db.scan(TableName="app")["Items"] == version_1.ITEMS
