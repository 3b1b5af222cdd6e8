import pytest

import partiql


@pytest.mark.parametrize(
    "write",
    [
        "UPDATE app SET state = 'done', n = NULL WHERE n > 20",
        "UPDATE app SET n = 0 WHERE id = 3",
        "DELETE FROM app WHERE n < 120",
        "UPSERT INTO app (id, n) VALUES (1, 1), (1, 2), (500, 3)",
        "INSERT INTO app (id) VALUES (1), (500) ON CONFLICT DO UPDATE SET n = 0",
        "CREATE TABLE other AS SELECT * FROM app",
    ],
)
def test_a_preview_foretells_the_changes_and_the_capacity_of_its_write(write):
    db = partiql.connect()
    db.sql("CREATE TABLE app (id NUMBER PRIMARY KEY, GLOBAL INDEX by_state (state STRING))")
    items = [{"id": n, "n": n, "state": "open", "text": "x" * 10 * n} for n in range(150)]
    db.sql("INSERT INTO app VALUE ?", [items])
    preview, made = db.preview(write), []
    first, foretold = preview.changes(1), list(preview.changes())
    stats = db.sql(write, on_write=lambda table, old, new: made.append((old, new))).stats
    assert foretold == made and first == made[:1]
    assert preview.stats.write_units == stats.write_units > 0
    assert preview.stats.read_units == stats.read_units
