"""Scans of a table in memory follow its writes."""

from collections import Counter
from random import Random

import pytest

import partiql
from tests.storage.helpers import elsewhere

CONDITIONS = {
    "kind = 'k3'": lambda row: row.get("kind") == "k3",
    "kind <> 'k3'": lambda row: row.get("kind") != "k3",
    "n BETWEEN 10 AND 30": lambda row: 10 <= row["n"] <= 30,
    "n > 90 OR kind IS MISSING": lambda row: row["n"] > 90 or "kind" not in row,
    "m.n < 50 AND kind = 'k1'": lambda row: row["m"]["n"] < 50 and row.get("kind") == "k1",
}


def new_row(pick, id):
    row = {"id": id, "n": pick.randrange(100), "m": {"n": pick.randrange(100)}, "pad": "." * 300}
    return row | ({"kind": f"k{pick.randrange(5)}"} if pick.random() < 0.9 else {})


def filled(count):
    db, pick = partiql.connect(), Random(0)
    db.sql("CREATE TABLE app (id NUMBER PRIMARY KEY)")
    rows = {id: new_row(pick, id) for id in range(0, 2 * count, 2)}
    db.sql("INSERT INTO app VALUE ?", [list(rows.values())])
    return db, rows


def paged(db, statement, limit):
    page = db.execute_statement(statement, Limit=limit)
    items = page["Items"]
    while "NextToken" in page:
        page = db.execute_statement(statement, Limit=limit, NextToken=page["NextToken"])
        items += page["Items"]
    return list(map(partiql.item_to_python, items))


def check(db, model, pick):
    rows = [model[id] for id in sorted(model)]
    for text, test in CONDITIONS.items():
        expected = list(filter(test, rows))
        statement = f"SELECT * FROM app WHERE {text}"
        assert list(db.sql(statement)) == expected
        assert paged(db, statement, pick.choice([256, 301, 10_000])) == expected
    totals = Counter()
    for row in rows:
        totals[row.get("kind")] += row["n"]
    assert dict(db.sql("SELECT VALUE [kind, SUM(n)] FROM app GROUP BY kind")) == totals
    top = db.sql("SELECT * FROM app ORDER BY n DESC, m.n LIMIT 7 OFFSET 2")
    assert list(top) == sorted(rows, key=lambda row: (-row["n"], row["m"]["n"]))[2:9]


def change(db, model, pick):
    low = pick.randrange(-50, 1400)
    if pick.random() < 0.3:
        high = low + pick.choice([1, 300])
        db.sql("DELETE FROM app WHERE id BETWEEN ? AND ?", [low, high])
        return {id: row for id, row in model.items() if not low <= id <= high}
    rows = {id: new_row(pick, id) for id in range(low, low + pick.choice([1, 1, 200]))}
    db.sql("UPSERT INTO app VALUE ?", [list(rows.values())])
    return model | rows


@pytest.mark.parametrize("seed", range(2))
def test_scans_follow_writes_rollbacks_and_other_threads(seed):
    (db, model), pick = filled(600), Random(seed)
    for _ in range(8):
        check(db, model, pick)
        db.sql("BEGIN")
        changed = change(db, change(db, model, pick), pick)
        check(db, changed, pick)
        elsewhere(check, db, model, pick)
        ending = pick.choice(["COMMIT", "COMMIT", "ROLLBACK"])
        db.sql(ending)
        model = changed if ending == "COMMIT" else model


@pytest.mark.parametrize("order", ["x", "x DESC", "x NULLS FIRST", "x DESC NULLS LAST"])
def test_the_first_rows_are_those_of_the_whole_order(db, order):
    pick = Random(order)
    db.sql("CREATE TABLE app (id NUMBER PRIMARY KEY)")
    rows = [{"id": id, "x": pick.choice([id % 97, f"s{id % 89}", -id / 4])} for id in range(3000)]
    rows += [{"id": 3000}, {"id": 3001, "x": None}, {"id": 3002, "x": True}, {"id": 3003, "x": []}]
    db.sql("INSERT INTO app VALUE ?", [rows])
    statement = f"SELECT * FROM app ORDER BY {order}"
    assert list(db.sql(f"{statement} LIMIT 40")) == list(db.sql(statement))[:40]


@pytest.mark.parametrize("key_type", ["NUMBER", "STRING"])
def test_a_point_read_follows_its_table_through_drop_and_create(db, key_type):
    def both(id):
        found = db.execute_statement("SELECT * FROM app WHERE id = ?", [id])["Items"]
        assert db.get_item(TableName="app", Key={"id": id}).get("Item") == (found or [None])[0]
        return found

    db.sql("CREATE TABLE app (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO app VALUE {'id': 1}")
    assert both({"N": "1"}) == both({"N": "1"}) == [{"id": {"N": "1"}}]
    db.sql("DROP TABLE app")
    with pytest.raises(partiql.ResourceNotFoundException):
        both({"N": "1"})
    with pytest.raises(partiql.ResourceNotFoundException):
        db.get_item(TableName="app", Key={"id": {"N": "1"}})
    db.sql(f"CREATE TABLE app (id {key_type} PRIMARY KEY)")
    assert both({key_type[0]: "1"}) == []
