"""The manual's examples run, and what it lists is complete."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import partiql
from partiql.engine.dynamodb.requests import OPERATIONS

ROOT = Path(__file__).parent.parent
PAGES = {
    path.name: path.read_text("utf-8") for path in [*ROOT.glob("docs/*.md"), *ROOT.glob("*.md")]
}
FORMS = re.findall(r"^\| `(.+?)` \| (DynamoDB|extension) \|", PAGES["language.md"], re.M)

RESULTS = re.findall(r"^ *- `(.+)` → (.+)", PAGES["language.md"], re.M)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.M | re.S)


def run_script(db, script):
    for statement in filter(str.strip, script.split(";")):
        db.sql(statement)
    return db


def run(command, folder, stdin=""):
    """Runs an installed program, given as a line of the manual."""
    program, *arguments = shlex.split(command)
    command = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.run(command, cwd=folder, input=stdin, capture_output=True, encoding="utf-8")


def output(command, folder, stdin=""):
    """What a program prints. It may count the items that it wrote, but not warn or fail."""
    done = run(command, folder, stdin)
    complaints = re.sub(r"(?m)^[\d,]+ items (inserted|upserted|updated|deleted)\n", "", done.stderr)
    assert (done.returncode, complaints) == (0, ""), done.stdout
    return done.stdout


@pytest.fixture
def example():
    return run_script(partiql.connect(), blocks("language.md", "sql")[0])


@pytest.mark.parametrize(("statement", "dialect"), FORMS)
def test_each_form_runs_and_is_marked_right(example, statement, dialect):
    params = [["ann"] if "IN ?" in statement else "ann"] * statement.count("?")
    result = example.sql(statement.replace("\\|", "|"), params or {"id": "ann"})
    assert result.rowcount > 0
    assert (result.plan.refusal() is None) == (dialect == "DynamoDB")


def outcome(db, statement):
    """What a statement does, in the words of the examples in language.md."""
    try:
        result = db.sql(statement)
        values = sorted(str(value) for row in result for value in row.values())
    except partiql.ValidationException:
        return "refused"
    if not statement.startswith("SELECT"):
        return f"writes {result.rowcount} item{'s' * (result.rowcount != 1)}"
    return ", ".join(values + ["with a warning"] * bool(result.warnings))


@pytest.mark.parametrize(("statement", "shown"), RESULTS)
def test_each_example_of_a_rule_gives_what_is_shown(example, clock, statement, shown):
    assert outcome(example, statement) == shown


def test_the_ddl_and_explain_examples(example):
    run_script(example, blocks("language.md", "sql")[1])
    assert example.table_names() == ["orders", "people", "tasks"]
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
    folder = ROOT if (ROOT / page).exists() else ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = folder / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_readmes_shell_example(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    commands = blocks("README.md", "sh")[1].splitlines()
    script, summary, query = (output(command, tmp_path) for command in commands)
    assert blocks("README.md", "text")[0] in summary
    assert all(word in script for word in ("肉じゃが", "KeyLookup app", "Query app", "Scan app"))
    assert re.findall(r"│ (\S+) +│ +(\d+) │", query) == [("親子丼", "20"), ("Shakshuka", "25")]


def test_the_readme_counts_the_behaviour_cases():
    suites = (ROOT / "tests/conformance/cases").glob("*.json")
    count = sum(len(json.loads(path.read_bytes())["cases"]) for path in suites)
    assert count > int(re.search(r"passes over (\d+) \[behaviour cases\]", PAGES["README.md"])[1])


def test_the_readmes_test_example(tmp_path):
    (tmp_path / "test_pets.py").write_text(blocks("README.md", "python")[0], "utf-8")
    assert "1 passed" in output("pytest -q --partiql-chaos", tmp_path)


def test_the_tutorial(tmp_path):
    """Does what each block tells the reader to do, and looks for what it says they will see."""
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", PAGES["tutorial.md"], re.M | re.S):
        first, *rest = text.splitlines()
        if language == "sql":
            output("partiql recipes.db", tmp_path, text)
        elif language == "text":
            statement, shown = text.removeprefix("> ").split(";\n", 1)
            assert output("partiql recipes.db", tmp_path, statement) == shown
        elif language == "python":
            (tmp_path / first.removeprefix("# ")).write_text(text, "utf-8")
        elif language == "diff":
            old, new = ("".join(re.findall(rf"^[{sign}](.*\n)", text, re.M)) for sign in "-+")
            service = tmp_path / "service.py"
            service.write_text(service.read_text("utf-8").replace(old, new), "utf-8")
        else:
            done = run(first.removeprefix("$ "), tmp_path)
            assert all(line in done.stdout for line in rest), done.stdout
            assert done.returncode == ("failed" in text)
    assert first == "$ pytest -q --partiql-chaos"


def test_the_recipe_example_in_python():
    fans = output("python examples/recipes.py", ROOT).splitlines()[-1]
    assert fans.endswith("[{'pk': 'users#1'}, {'pk': 'users#2'}]")
