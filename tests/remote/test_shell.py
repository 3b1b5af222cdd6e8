"""The shell's safeguards on a remote database."""

import re
from contextlib import closing

import pytest

from tests.remote.proxy import altered, refuse, throttle
from tests.shell.pseudo_terminal import Terminal

pytestmark = pytest.mark.usefixtures("app")

large = altered(lambda answer: answer.body["Table"].update(TableSizeBytes=4096 * 10**6))


@pytest.mark.parametrize(
    ("statement", "question"),
    [
        ("DELETE FROM app WHERE pk = 'a'", "Delete 30 items in app?"),
        ("/* all */ update app SET n = 1", "Update 60 items in app?"),
        ("UPSERT INTO app (pk, sk) VALUES ('a', 1), ('a', 2)", "Upsert 2 items in app?"),
        ("DROP INDEX by_kind ON app", "Run DROP INDEX by_kind ON app?"),
        ("DROP TABLE app", "Drop table app and its 60 items?"),
    ],
)
def test_a_script_needs_yes_to_destroy_much(run, served, traffic, statement, question):
    refused = run(served, "-c", statement)
    assert refused.status == 1 and question in refused.err and "--yes" in refused.err
    assert set(traffic.operations()) <= {"GetItem", "BatchGetItem", "Query", "Scan"}
    assert run(served, "-c", statement, "--yes").status == 0
    assert set(traffic.operations()) - {"GetItem", "BatchGetItem", "Query", "Scan"}


def test_one_item_needs_no_yes_and_the_footer_has_the_units(run, served):
    script = ".timer on\nDELETE FROM app WHERE pk = 'a' AND sk = 1; SELECT * FROM app LIMIT 1"
    done = run(served, stdin=script)
    assert done.status == 0 and "3 WCU" in done.err and "1 RCU" in done.err


def test_skipped_items_are_reported_in_a_script_too(run, served, traffic, backend):
    traffic.after("Query", lambda: backend.sql("UPDATE app SET n = 1"))
    done = run(served, "-y", "-c", "DELETE FROM app WHERE pk = 'a' AND sk < 3 AND n = 0")
    assert done.status == 0 and "Skipped 3 items" in done.err


def test_a_scan_is_announced_with_its_cost_and_a_way_round(run, proxy, traffic):
    proxy.inject("DescribeTable", then=large)
    text = "SELECT COUNT(*) FROM app WHERE kind = 'k1'"
    scanned = run(proxy.url, "-c", text)
    assert "4,096 MB, 1,000,000 read units" in scanned.err and '"app"."by_kind"' in scanned.err
    assert set(traffic.operations()) == {"Scan"}
    assert run(proxy.url, "-c", text, "--eventual") == (0, scanned.out, "")
    assert "roughly 60 items" in run(proxy.url, "-c", "DROP TABLE app").err
    assert set(traffic.operations()) == {"Query"}


def test_the_options_reach_the_database(run, served, traffic):
    assert "ReadOnlyError" in run(served, "--read-only", "-c", "DELETE FROM app").err
    assert "(nobody)" in run(served, "--profile", "nobody", "-c", ".tables").err
    assert run("export", served, "app", "app.jsonl", "--max-rcu", "7").status == 0
    assert traffic.sent("Scan")[0]["Limit"] == 7
    assert run(served, "--max-wcu", "0").status == 2


def test_credentials_in_a_url_reach_no_message(run, served):
    url = served.replace("//", "//ann:hunter2@")
    for attempt in (
        run(stdin=f".echo on\n.open {url}?x"),
        run(stdin=f".opne {url}"),
        run("shop.db", url),
        run(f"--url={url}"),
        run("copy", "--url", url),
        run("export", "shop.db", "app", "out.json", url),
    ):
        assert attempt.status and "hunter2" not in attempt.err


def test_the_prompt_shows_the_place_asks_and_keeps_no_secret(proxy, traffic, tmp_path, app):
    with closing(Terminal(tmp_path, AWS_EC2_METADATA_DISABLED="true")) as terminal:
        terminal.run(f".open {proxy.url.replace('//', '//ann:hunter2@')}")
        assert terminal.cursor_line == f"{proxy.url}>"
        terminal.send("SELECT * FROM app WHERE nam")
        terminal.wait_for("string")
        terminal.send("\x03")
        assert traffic.operations() == ["ListTables", "Scan"]
        terminal.enter("DELETE FROM app WHERE pk = 'a';")
        terminal.answer("Delete 30 items in app?", "n\r")

        proxy.inject("UpdateItem", *[None] * 5, then=throttle)
        terminal.enter("UPDATE app SET n = n + 1;")
        terminal.answer("Update 60 items in app?", "y\r")
        terminal.wait_until(lambda: app("SUM(n)") == 5)
        terminal.send("\x03")
        terminal.wait_for("Interrupted. Items written: 5 of 60")
    history = (tmp_path / ".local/state/partiql/history").read_text()
    assert "DELETE FROM app" in history and "hunter2" not in history
    assert app("COUNT(*)") == 60


def test_the_prompt_asks_before_a_large_scan_and_shows_progress(proxy, traffic, tmp_path):
    proxy.inject("DescribeTable", then=large)
    options = proxy.url, "--max-wcu", "20"
    with closing(Terminal(tmp_path, *options, AWS_EC2_METADATA_DISABLED="true")) as terminal:
        terminal.run("SELECT * FROM app LIMIT 1;")
        traffic.operations()
        terminal.enter("SELECT COUNT(*) FROM app WHERE kind = 'k1';")
        terminal.answer("Scan app?", "n\r")
        terminal.wait_for("Cancelled")
        assert "Scan" not in traffic.operations()
        terminal.enter("UPDATE app SET n = 1 WHERE pk = 'a';")
        terminal.answer("Update 30 items in app?", "y\r")
        terminal.wait_until(lambda: re.search(r"of 30 items · \d+/s · 0:0\d left", terminal.text))


def test_an_import_is_checked_whole_before_the_first_write(run, served, traffic, tmp_path):
    lines = [f'{{"pk": "c", "sk": {sk}}}' for sk in range(500)]
    (tmp_path / "app.jsonl").write_text("\n".join([*lines, '{"pk": "c"}']))
    refused = run("import", served, "app.jsonl")
    assert refused.status == 1 and "line 501" in refused.err
    assert traffic.operations() == []


def test_an_overwriting_import_needs_replace_and_a_yes(run, served, tmp_path, app):
    (tmp_path / "app.csv").write_text("PK,SK,N\na,1,7\nc,1,7\n")
    assert "1 item of app would be overwritten" in run("import", served, "app.csv").err
    assert "Overwrite 1 item in app?" in run("import", served, "app.csv", "--replace").err
    assert "Overwrite 1 item in app?" in run(served, "-c", ".import app.csv --replace").err
    assert app("SUM(n)") == 0
    assert run("import", served, "app.csv", "--replace", "--yes").status == 0
    assert app("[COUNT(*), SUM(n)]") == [61, 14]


def test_an_import_creates_tables_as_defined(run, served, tmp_path, backend):
    (tmp_path / "pets.json").write_text(
        '{"TableName": "pets", "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],'
        ' "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "N"}],'
        ' "ProvisionedThroughput": {"ReadCapacityUnits": 3, "WriteCapacityUnits": 4}}'
    )
    (tmp_path / "seed.csv").write_text("id,name\n1,Rex\n")
    assert run("import", served, "pets.json", "seed.csv").status == 0
    assert run("import", served, "seed.csv", "--key", "name").status == 0
    described = backend.describe_table(TableName="pets")["Table"]
    assert described["ProvisionedThroughput"]["WriteCapacityUnits"] == 4
    for table in ("pets", "seed"):
        assert list(backend.sql(f"SELECT * FROM {table}")) == [{"id": 1, "name": "Rex"}]


def test_a_copy_there_and_back_keeps_schema_and_items(run, served, traffic, backend):
    backend.sql("UPDATE app SET all_kinds = [x'00', <<1.5, 2>>, {'a': NULL}] WHERE sk = 1")
    before = run(served, "-c", ".schema", "-c", "SELECT * FROM app ORDER BY pk, sk")
    assert run("copy", served, "shop.db", "app") == (0, "", "Copied 60 items of app.\n")
    backend.sql("DROP TABLE app")
    assert run("copy", "shop.db", served, "app").status == 0
    assert run(served, "-c", ".schema", "-c", "SELECT * FROM app ORDER BY pk, sk") == before
    assert len(traffic.sent("BatchWriteItem")) == 3


def test_a_copy_overwrites_nothing_unasked(run, served, backend, app, tmp_path):
    run("copy", served, "shop.db", "app")
    backend.sql("UPDATE app SET n = 1")
    assert "--replace" in run("copy", served, "shop.db", "app").err
    assert "60 items of app would be" in run("copy", "shop.db", served, "app").err
    assert "--yes" in run("copy", "shop.db", served, "app", "--replace").err
    assert app("SUM(n)") == 60
    assert run("copy", "shop.db", served, "app", "--replace", "--yes").status == 0
    assert app("SUM(n)") == 0
    backend.sql("DROP INDEX by_kind ON app")
    assert "other keys or indexes" in run("copy", "shop.db", served, "app").err
    assert "no table 'apq'" in run("copy", served, "new.db", "app", "apq").err
    assert not (tmp_path / "new.db").exists()


def test_a_copy_that_stops_says_how_far_it_got(run, proxy, backend, app):
    run("copy", proxy.url, "shop.db", "app")
    backend.sql("DROP TABLE app")
    proxy.inject("BatchWriteItem", None, then=refuse("AccessDeniedException"))
    stopped = run("copy", "shop.db", proxy.url, "app")
    assert stopped.status == 1 and "It stopped in the table app." in stopped.err
    assert f"Items written: {app('COUNT(*)')}." in stopped.err


def test_only_listing_tables_needs_the_permission(run, served, backend, tmp_path):
    backend.fail_next("ListTables", "AccessDeniedException", times=1000)
    (tmp_path / "pets.csv").write_text("id,name\n1,Rex\n")
    for arguments in (
        (served, "-c", "SELECT * FROM app; CREATE TABLE IF NOT EXISTS app (id STRING PRIMARY KEY)"),
        (served, "-c", "DROP TABLE IF EXISTS gone", "--yes"),
        (served, "-c", ".schema app", "-c", ".dump app", "-c", ".export app app.csv"),
        ("import", served, "pets.csv", "--key", "id"),
        ("export", served, "pets", "pets.jsonl"),
        ("copy", served, "shop.db", "app", "pets"),
        ("copy", "shop.db", served, "pets", "--replace", "--yes"),
    ):
        done = run(*arguments)
        assert done.status == 0, done.err
    for arguments in ((served, "-c", "SELECT * FROM apq"), ("export", served, "apq", "apq.csv")):
        assert "no table" in run(*arguments).err
    assert "AccessDeniedException" in run(served, "-c", "SHOW TABLES").err
