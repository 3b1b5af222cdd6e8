"""The manual's examples run, and what it lists is complete."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import partiql
from partiql.engine.dynamodb.operations.registry import OPERATIONS

ROOT = Path(__file__).parent.parent
PAGES = {
    path.name: path.read_text("utf-8") for path in [*ROOT.glob("docs/*.md"), ROOT / "README.md"]
}
FORMS = re.findall(r"^\| `(.+?)` \| (DynamoDB|extension) \|", PAGES["language.md"], re.M)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.M | re.S)


def run_script(db, script):
    for statement in filter(str.strip, script.split(";")):
        db.sql(statement)
    return db


@pytest.fixture
def example():
    return run_script(partiql.connect(), blocks("language.md", "sql")[0])


@pytest.mark.parametrize(("statement", "dialect"), FORMS)
def test_each_form_runs_and_is_marked_right(example, statement, dialect):
    params = [["ann"] if "IN ?" in statement else "ann"] * statement.count("?")
    result = example.sql(statement.replace("\\|", "|"), params or {"id": "ann"})
    assert result.rowcount > 0
    assert (result.plan.refusal() is None) == (dialect == "DynamoDB")


def test_the_ddl_and_explain_examples(example):
    assert run_script(example, blocks("language.md", "sql")[1]).table_names() == [
        "orders",
        "people",
    ]
    statement, shown = re.search(r"^> (.+?)\n(.+?)```", PAGES["language.md"], re.M | re.S).groups()
    assert [row["plan"] for row in example.sql(statement)] == shown.splitlines()


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
@pytest.mark.parametrize("page", ["README.md", "python.md", "files.md", "vectors.md"])
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "".join(blocks(page, "python"))
    assert "assert " in code
    exec(code, {})


def test_the_vector_ddl_example():
    db = run_script(partiql.connect(), "CREATE TABLE docs (id STRING PRIMARY KEY)")
    assert run_script(db, blocks("vectors.md", "sql")[0]).schema("docs").vector_indexes == ()


def test_every_operation_is_documented():
    assert set(OPERATIONS) <= set(re.findall(r"\w+", PAGES["differences.md"]))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = folder / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_recipe_examples_run():
    def output(*command):
        return subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout.decode()

    script = output(Path(sys.executable).with_name("partiql"), "examples/recipes.sql")
    assert all(word in script for word in ("肉じゃが", "KeyLookup app", "Query app", "Scan app"))
    fans = output(sys.executable, "examples/recipes.py").splitlines()[-1]
    assert fans.endswith("[{'pk': 'users#1'}, {'pk': 'users#2'}]")
