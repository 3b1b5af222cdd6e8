"""Decoded columns serve later questions, and never outlive the data that they came from."""

import os
import subprocess
import sys
import time

import pytest

import partiql
from partiql.engine.tables.chunks import Chunk

TOTAL = "SELECT VALUE SUM(n) FROM app"


def fill(db, count=10):
    db.sql("CREATE TABLE app (id NUMBER PRIMARY KEY, GLOBAL INDEX by_m (m NUMBER))")
    db.sql("INSERT INTO app SELECT i AS id, 1 AS n, -i AS m FROM range(?) i", [count])


@pytest.fixture
def kept_answer(monkeypatch):
    """Runs a query twice, and makes sure that the second run decodes nothing."""

    def answer(db, text=TOTAL):
        first = list(db.sql(text))
        with monkeypatch.context() as patch:
            patch.delattr(Chunk, "_decode")
            assert list(db.sql(text)) == first
        return first

    return answer


@pytest.mark.parametrize(
    ("write", "total"),
    [
        ("UPDATE app SET n = 5 WHERE id = 1", 14),
        ("UPDATE app SET n = 2", 20),
        ("INSERT INTO app VALUE {'id': 99, 'n': 1, 'm': 0}", 11),
        ("DELETE FROM app WHERE id = 1", 9),
        ("TRUNCATE app", None),
    ],
)
@pytest.mark.parametrize("text", [TOTAL, f"{TOTAL}.by_m"])
def test_a_write_shows_at_once(db, kept_answer, text, write, total):
    fill(db)
    assert kept_answer(db, text) == [10]
    db.sql(write)
    assert list(db.sql(text)) == [total]


def test_a_write_from_another_connection_or_process_shows_at_once(tmp_path, kept_answer):
    path = tmp_path / "app.db"
    with partiql.connect(path) as db, partiql.connect(path) as other:
        fill(db)
        assert kept_answer(db) == [10]
        other.sql("UPDATE app SET n = 2")
        assert kept_answer(db) == [20]
        code = "import partiql, sys; partiql.connect(sys.argv[1]).sql('UPDATE app SET n = 3')"
        subprocess.run([sys.executable, "-c", code, path], check=True)
        assert kept_answer(db) == [30]


def test_a_rollback_shows_at_once(db, kept_answer):
    fill(db)
    assert kept_answer(db) == [10]
    for n in (2, 3):  # The second transaction must not be taken for the first.
        db.sql("BEGIN")
        db.sql("UPDATE app SET n = ?", [n])
        assert list(db.sql(TOTAL)) == list(db.sql(TOTAL)) == [10 * n]
        db.sql("ROLLBACK")
    assert kept_answer(db) == [10]


def test_a_result_that_is_read_after_a_write_leaves_no_old_columns(db):
    fill(db, 3000)
    result = db.sql("SELECT VALUE n FROM app")
    db.sql("UPDATE app SET n = 2 WHERE id = 2999")
    assert sum(result) == 3000
    assert list(db.sql(TOTAL)) == [3001]


def test_a_scan_that_stopped_early_keeps_no_part_of_a_column(db):
    fill(db, 3000)
    with db.sql("SELECT VALUE n FROM app") as result:
        assert next(result) == 1
    assert list(db.sql("SELECT VALUE n FROM app LIMIT 1")) == [1]
    assert list(db.sql(TOTAL)) == [3000]


def test_new_columns_line_up_with_kept_ones_and_cost_the_same(db, kept_answer):
    fill(db, 3000)
    first = db.sql(TOTAL).stats
    later = db.sql(TOTAL).stats
    assert (later.items_read, later.read_units) == (3000, first.read_units)
    assert kept_answer(db, "SELECT VALUE COUNT(*) FROM app WHERE id + m + n = 1") == [3000]
    assert kept_answer(db, "SELECT VALUE COUNT(*) FROM app.by_m WHERE id + m = 0") == [3000]
    assert list(db.sql("SELECT VALUE -m FROM app ORDER BY id DESC")) == list(range(3000))[::-1]


def test_an_index_keeps_its_own_columns(db, kept_answer):
    fill(db)
    db.sql("UPDATE app REMOVE m WHERE id < 4")
    assert (kept_answer(db), kept_answer(db, f"{TOTAL}.by_m")) == ([10], [6])


def test_a_caller_cannot_change_a_kept_value():
    db = partiql.connect()
    fill(db, 1)
    db.sql("UPDATE app SET tags = [{'a': 1}]")
    for _ in range(3):
        (tags,) = db.sql("SELECT VALUE tags FROM app")
        assert tags == [{"a": 1}]
        tags[0]["a"] = 2


def test_a_changed_file_shows_at_once(tmp_path, kept_answer, monkeypatch):
    path, db = tmp_path / "app.csv", partiql.connect(files=True)
    text = f"SELECT VALUE SUM(n) FROM '{tmp_path}/*.csv'"
    for n in range(1, 4):  # These writes may all fall within one tick of the file's clock.
        path.write_text(f"n\n{n}\n")
        assert list(db.sql(text)) == [n]
    time.sleep(0.03)
    real_time = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real_time() + 60 * 10**9)
    assert kept_answer(db, text) == [3]
    before = path.stat()
    path.write_text("n\n4\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` does
    assert kept_answer(db, text) == [4]
    (tmp_path / "more.csv").write_text("n\n1\n")
    assert kept_answer(db, text) == [5]


def test_kept_columns_stay_within_the_budget():
    budget = 100_000
    db = partiql.connect(memory_budget=budget)
    for number in range(6):
        db.sql(f"CREATE TABLE tab{number} (id NUMBER PRIMARY KEY)")
        db.sql(f"INSERT INTO tab{number} SELECT i AS id, 1 AS n FROM range(300) i")
        assert list(db.sql(f"SELECT VALUE SUM(n) FROM tab{number}")) == [300]
        assert 0 < db._workspace.kept.size <= budget


def test_a_warning_names_the_same_item_from_a_scan_and_from_kept_columns(db):
    fill(db, 3000)
    db.sql("UPDATE app SET n = 'x' WHERE id = 2500")
    for _ in range(2):
        result = db.sql("SELECT id FROM app WHERE n * 2 > 1")
        assert result.rowcount == 2999
        assert "in 1 item: id = 2500," in result.warnings[0]


def test_a_scan_of_kept_columns_is_charged_as_the_first_was(db):
    fill(db, 3000)
    first, later = (db.sql(TOTAL).stats for _ in range(2))
    paged = db.sql("SELECT n FROM app LIMIT 5000")
    assert paged.rowcount == first.items_read == later.items_read == 3000
    assert first.read_units == later.read_units == paged.stats.read_units > 1


def test_a_self_join_decodes_its_table_once_and_is_charged_for_both_sides(db, monkeypatch):
    fill(db, 5000)
    decoded, decode = [], Chunk._decode
    text = "SELECT VALUE count(*) FROM app a JOIN (SELECT DISTINCT n FROM app) b ON a.m + 2 = b.n"
    db.profile("app")
    with monkeypatch.context() as patch:
        patch.setattr(Chunk, "_decode", lambda c, p: decoded.extend(c.origins) or decode(c, p))
        first = db.sql(text)
    later = db.sql(text)
    assert list(first) == list(later) == [1]
    assert len(decoded) < 7000
    assert first.stats.items_read == later.stats.items_read == 10_000
    assert first.stats.read_units == later.stats.read_units
