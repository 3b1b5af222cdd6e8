"""The shell's safeguards reach the databases that ATTACH opens."""

from pathlib import Path

import pytest


@pytest.fixture
def attach(orders):
    return f"ATTACH '{orders.location}' AS prod;\n"


@pytest.mark.parametrize("write", ["DELETE FROM prod.orders", "TRUNCATE prod.orders"])
def test_no_option_is_got_round_by_attaching(run, shop, orders, attach, write):
    assert "ReadOnlyError" in run(shop, "--read-only", "-c", attach + write).err
    assert "Would delete 10 items in prod.orders." in run("--dry-run", "-c", attach + write).out
    assert "--max-units" in run("-y", "--max-units", "0.5", "-c", attach + write).err
    if "://" in orders.location:
        assert "Delete 10 items in prod.orders?" in run("-c", attach + write).err
    assert len(orders.items()) == 10


def test_an_undo_file_restores_every_database(run, shop, keys_in, orders, attach):
    before = orders.items()
    script = "CREATE TEMP TABLE kept AS SELECT * FROM app; DELETE FROM app; DELETE FROM prod.orders"
    assert run(shop, "-y", "--undo-file", "back.sql", "-c", attach + script).status == 0
    assert run(shop, "back.sql").err == "Restored 13 items.\n"
    assert orders.items() == before and len(keys_in(shop)) == 3


def test_a_view_says_how_to_keep_it_and_the_offered_ones_run(run, shop):
    views = [line for line in run(shop, "-c", "SUMMARIZE app").out.splitlines() if "VIEW" in line]
    Path("mine.sql").write_text("\n".join(views))
    assert run(shop, "mine.sql").err.count("lasts for this session") == 1
    done = run(shop, "--init", "mine.sql", "--format", "jsonl", "-c", "SELECT * FROM recipes_info")
    assert (len(done.rows), done.err) == (2, "")


def test_a_dry_run_copies_nothing_and_a_misspelt_name_leaves_no_file(run, shop):
    assert run(shop, "--dry-run", "-c", "COPY app TO 'app.csv'").status == 0
    assert run("-c", "ATTACH 'shpo.db' AS shop; SELECT * FROM shop.app").status == 1
    assert not Path("app.csv").exists() and not Path("shpo.db").exists()


def test_schema_shows_a_view_a_temporary_table_and_an_attached_one(run, shop, orders, attach):
    view = "CREATE VIEW quick (dish) AS SELECT title FROM app WHERE minutes < 45 AND sk = 'info';\n"
    script = f"{attach}{view}CREATE TEMP TABLE kept AS SELECT * FROM app;\n.schema "
    assert run(shop, "-c", script + "quick").out == view
    assert run(shop, "-c", script).out.endswith(");\n" + view)
    assert run(shop, "-c", script + "kept temp.kept").out == "CREATE TEMP TABLE kept;\n" * 2
    assert run(shop, "-c", script + "prod.orders").out == run(orders.location, "-c", ".schema").out


def test_a_read_only_database_refuses_without_a_question(run, shop, orders):
    script = f"ATTACH '{orders.location}' AS prod (READ_ONLY); DELETE FROM prod.orders"
    told = run(shop, "-c", script).err
    assert "ReadOnlyError" in told and "Delete 10 items" not in told


@pytest.mark.parametrize("orders", ["remote"], indirect=True)
def test_a_read_only_attachment_spares_no_question_about_another_database(run, orders):
    orders.db.sql("CREATE INDEX by_total ON orders (total NUMBER)")
    script = f"ATTACH '{orders.location}' AS prod (READ_ONLY); DROP INDEX by_total ON orders"
    assert "Run DROP INDEX by_total ON orders?" in run(orders.location, "-c", script).err
    assert orders.db.schema("orders").indexes


def test_tables_shows_no_key_for_a_temporary_table(run, shop):
    script = "CREATE TEMP TABLE kept AS SELECT * FROM app;\n.tables kept"
    rows = run(shop, "--format", "jsonl", "-c", script).rows
    assert rows == [{"name": "kept", "key": "(none)", "items": 3}]


def test_copy_gives_its_count(run, orders):
    all_rows = "COPY orders TO 'all.json' (format => 'dynamodb-json')"
    assert run(orders.location, "-c", all_rows).err == "10 rows copied\n"
    one = ".timer on\nCOPY (SELECT id FROM orders WHERE id = 1) TO 'one.csv'"
    assert run(orders.location, "-c", one).err.startswith("1 row copied · ")


@pytest.mark.parametrize("orders", ["remote"], indirect=True)
@pytest.mark.parametrize(
    "definition",
    [
        "ALTER TABLE prod.orders SET (ttl = 'expires')",
        "CREATE INDEX by_total ON prod.orders (total NUMBER)",
        "CREATE TABLE prod.more (id STRING PRIMARY KEY)",
    ],
)
def test_a_dry_run_leaves_out_a_definition_in_an_attached_database(run, orders, attach, definition):
    outcome = run("--dry-run", "-c", attach + definition)
    assert (outcome.status, outcome.out) == (0, f"Would run {definition}.\n")
    assert orders.db.table_names() == ["orders"] and not orders.db.schema("orders").indexes


@pytest.mark.parametrize("orders", ["remote"], indirect=True)
def test_a_local_definition_needs_no_yes_beside_a_remote_database(run, shop, attach):
    assert run(shop, "-c", attach + "ALTER TABLE app SET (ttl = 'expires')").status == 0


@pytest.mark.parametrize("orders", ["remote"], indirect=True)
def test_a_comment_does_not_hide_an_overwrite_from_the_question(run, orders):
    before = orders.items()
    text = "INSERT INTO orders SELECT * FROM orders ON CONFLICT DO /* all */ UPDATE SET total = 0"
    assert "Insert or update 10 items in orders?" in run(orders.location, "-c", text).err
    assert orders.items() == before
