"""Transactions where one of two databases is remote."""

import pytest

import partiql
from partiql import ValidationException


def count(db, table):
    return next(iter(db.sql(f"SELECT count(*) AS n FROM {table}")))["n"]


def test_a_transaction_refuses_to_write_to_an_attached_remote_database(app, remote):
    delete = "DELETE FROM prod.app WHERE pk = 'a' AND sk = 1"
    with partiql.connect() as db:
        db.attach("prod", remote)
        with db.transaction(), pytest.raises(ValidationException, match="attached remote"):
            db.sql(delete)
        assert count(remote, "app") == 60
        db.sql(delete)
        assert count(remote, "app") == 59


def test_a_temporary_table_costs_no_capacity(app, remote):
    made = remote.sql("CREATE TEMP TABLE kept AS SELECT * FROM app").stats
    assert made.read_units > 0 and (made.items_written, made.write_units) == (60, 0)
    for text in ["SELECT sk FROM kept"] * 2 + ["SELECT * FROM kept", "UPDATE kept SET n = 1"]:
        assert (result := remote.sql(text)).rowcount == 60
        assert (result.stats.read_units, result.stats.write_units) == (0, 0)
    preview = remote.preview("DELETE FROM kept")
    assert len(list(preview.changes())) == 60 and preview.stats.write_units == 0


@pytest.mark.parametrize(("end", "left"), [("COMMIT", 0), ("ROLLBACK", 30)])
def test_a_remote_transaction_may_write_to_a_temporary_table_instead(app, remote, end, left):
    remote.sql("CREATE TEMP TABLE kept AS SELECT * FROM app WHERE pk = 'a'")
    remote.sql("BEGIN")
    remote.sql("DELETE FROM kept")
    with pytest.raises(ValidationException, match="writes to one database"):
        remote.sql("DELETE FROM app WHERE pk = 'a' AND sk = 1")
    remote.sql(end)
    assert (count(remote, "kept"), count(remote, "app")) == (left, 60)
