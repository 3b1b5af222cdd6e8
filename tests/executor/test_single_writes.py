"""A repeated write of one item opens no transaction, but still meets the table as it is now."""

import pytest

import partiql

INSERT = "INSERT INTO app VALUE ?"
UPDATE = "UPDATE app SET n = ? WHERE id = ? RETURNING ALL NEW *"


@pytest.fixture(params=["memory", "file"])
def db(request, tmp_path):
    with partiql.connect(tmp_path / "app.db" if request.param == "file" else None) as db:
        db.sql("CREATE TABLE app (id STRING PRIMARY KEY)")
        for key in "ab":
            assert db.sql(INSERT, [{"id": key}]).rowcount == 1
            assert list(db.sql(UPDATE, [0, key])) == [{"id": key, "n": 0}]
        yield db


def test_a_new_index_is_kept_up_and_enforced(db):
    db.sql("CREATE INDEX by_n ON app (n NUMBER)")
    db.sql(UPDATE, [1, "a"])
    db.sql(INSERT, [{"id": "c", "n": 1}])
    assert list(db.sql("SELECT VALUE id FROM app.by_n WHERE n = 1")) == ["a", "c"]
    with pytest.raises(partiql.ValidationException, match="Index Key"):
        db.sql(UPDATE, ["text", "a"])
    db.sql("DROP INDEX by_n ON app")
    assert db.sql(UPDATE, ["text", "a"]).rowcount == 1


def test_a_table_that_was_made_again_has_its_own_key(db):
    db.sql("DROP TABLE app")
    with pytest.raises(partiql.ResourceNotFoundException):
        db.sql(INSERT, [{"id": "a"}])
    db.sql("CREATE TABLE app (id NUMBER PRIMARY KEY)")
    db.sql(INSERT, [{"id": 1}])
    assert list(db.sql(UPDATE, [2, 1])) == [{"id": 1, "n": 2}]


def test_a_list_of_items_is_still_all_or_nothing(db):
    with pytest.raises(partiql.DuplicateItemException):
        db.sql(INSERT, [[{"id": "c"}, {"id": "a"}]])
    assert list(db.sql("SELECT VALUE id FROM app")) == ["a", "b"]


def test_a_listener_that_raises_still_undoes_the_write(db):
    with pytest.raises(ZeroDivisionError):
        db.sql(INSERT, [{"id": "c"}], on_write=lambda *_: 1 / 0)
    assert list(db.sql("SELECT VALUE id FROM app")) == ["a", "b"]


def test_a_repeated_write_is_still_stopped_by_a_slip_in_its_own_item(db):
    text = "UPDATE app SET total = n * 2 WHERE id = ?"
    db.sql(text, ["a"])
    db.sql("UPSERT INTO app VALUE {'id': 'a', 'n': 1, 'Total': 5}")
    with pytest.raises(partiql.ValidationException, match=r"Did you mean Total\?"):
        db.sql(text, ["a"])
    db.sql("DROP TABLE app")
    with pytest.raises(partiql.ResourceNotFoundException):
        db.sql(text, ["a"])
