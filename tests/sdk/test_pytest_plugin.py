"""Real sessions of pytest and unittest, on the suites in `suites/` and on the chaos example."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import blocks

EXAMPLE = Path(__file__).parents[2] / "examples" / "test_chaos.py"
XDIST = ["-p", "xdist.plugin", "-n", "1"]
# The last four change what pytest prints: it adds colour, or keeps its summary lines whole.
UNSET = re.compile(r"(AWS_(ACCESS|SECRET|DEFAULT)|PYTEST_).*|CI|BUILD_NUMBER|PY_COLORS|FORCE_COLOR")
BUGS = {"history_with_bug", "cancel_with_bug", "air_mail_with_bug", "hold_with_bug"}


@pytest.fixture
def run(tmp_path):
    """Runs a module on a copy of a suite, with no AWS keys and a profile that does not exist."""

    def run(suite, *arguments, module="pytest"):
        folder = tmp_path / "suite"
        if suite is EXAMPLE:
            folder.mkdir(exist_ok=True)
            shutil.copy(suite, folder)
        else:
            shutil.copytree(Path(__file__).with_name("suites") / suite, folder, dirs_exist_ok=True)
        environment = {k: v for k, v in os.environ.items() if not UNSET.fullmatch(k)}
        environment |= {"AWS_PROFILE": "missing", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        plugin = (
            ["-p", "partiql.pytest_plugin", "--tb=short", "-Werror"] if module == "pytest" else []
        )
        return subprocess.run(
            [sys.executable, "-m", module, *plugin, *arguments],
            cwd=folder,
            env=environment | {"COLUMNS": "200"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        ).stdout

    return run


def tally(output):
    return re.search(r"(\d+ \w+(, )?)+(?= in [\d.]+s)", output.splitlines()[-1])[0]


def failures(output):
    return set(re.findall(r"^FAILED .*?\[(\w+)\]", output, re.M))


def test_the_setting_covers_imports_and_every_scope(run, other_service):
    output = run("whole_run", "-o", f"partiql_allow={other_service.url}")
    assert tally(output) == "20 passed", output
    assert other_service.keys == ["partiql"]


def test_without_the_setting_the_tests_that_ask_are_covered(run):
    output = run("some_tests")
    assert tally(output) == "4 failed, 17 passed, 1 error", output
    assert output.count("An on_change callback raised this.") == 4
    assert "AssertionError: fail_next('Query', 'ThrottlingException') never fired" in output
    for name in (
        "FAILED .*::test_in_a_test",
        "FAILED .*::test_over_http",
        "ERROR .*::test_in_set_up",
    ):
        assert re.search(f"{name} - LookupError", output), output


def test_unittest_runs_a_decorated_class_by_itself(run):
    output = run("some_tests", "test_decorated", module="unittest")
    assert "Ran 2 tests" in output and output.endswith("OK\n"), output


def line_of(comment):
    lines = (Path(__file__).with_name("suites") / "gates/shop.py").read_text("utf-8").splitlines()
    return next(f"shop.py:{n}" for n, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))


def test_chaos_names_the_line_behind_each_failure_and_not_the_correct_ones(run):
    output = run("gates", "--partiql-chaos")
    assert tally(output) == "5 failed, 3 passed", output
    stale = f"GetItem at {line_of('stale')} was served stale"
    assert len(re.findall(f"-+ partiql chaos -+\n{stale}\n  less likely: ", output)) == 3
    assert output.splitlines()[-5:-1] == [
        "partiql: failures that no disturbed call explains: 1",
        "partiql: the lines behind the failures, most first:",
        f"    3  {stale}",
        f"    1  ExecuteStatement at {line_of('one page')} was given a short page",
    ]


def test_the_gate_the_reports_and_the_policy_tell_the_application_from_its_tests(run, tmp_path):
    files = "--partiql-report-json=out/calls.json", "--partiql-policy=policy.json"
    options = "--partiql-report", "--partiql-no-scans", "--partiql-chaos-kinds=batches"
    output = run("gates", *files, *options)
    assert (
        tally(output) == "1 failed, 7 passed" and "FAILED tests/test_shop.py::test_names" in output
    )
    assert re.search(r"repeat it with --partiql-chaos=\d+ --partiql-chaos-kinds=batches", output)
    assert f"the application scanned:\n  {line_of('scan')}  Scan pets\n" in output
    assert "  tests/helpers.py:5  Scan owners: 1 call, 1 item read, 1 returned" in output
    report = json.loads((tmp_path / "suite/out/calls.json").read_bytes())
    assert [f"{scan['file']}:{scan['line']}" for scan in report["scans"]] == [line_of("scan")]
    of_tests = {call["operation"] for call in report["calls"] if not call["by_application"]}
    assert of_tests == {"UpdateTable", "Scan", "DescribeTable"}
    statements = json.loads((tmp_path / "suite/policy.json").read_bytes())["Statement"]
    assert {
        each["Resource"].removeprefix("arn:aws:dynamodb:*:*:table/"): " ".join(each["Action"])
        for each in statements
    } == {
        "*": "dynamodb:DescribeLimits",
        "owners": "dynamodb:BatchWriteItem dynamodb:PartiQLDelete dynamodb:PutItem",
        "pets": "dynamodb:ConditionCheckItem dynamodb:GetItem dynamodb:PutItem dynamodb:Scan",
        "pets/index/by_kind": "dynamodb:PartiQLSelect",
        "pets/stream/*": "dynamodb:DescribeStream dynamodb:GetRecords dynamodb:GetShardIterator",
    }


def test_the_examples_bugs_fail_under_chaos_and_the_seed_repeats_the_run(run):
    def reasons(output):
        return sorted(re.findall("^E .*|.* Scan orders: .*", output, re.M))

    first = run(EXAMPLE, "-q", "--partiql-report", "--partiql-chaos", "test_chaos.py", *XDIST)
    assert (failures(first), tally(first)) == (BUGS, "4 failed, 4 passed"), first
    again = run(EXAMPLE, "-q", "--partiql-report", re.search(r"--partiql-chaos=\d+", first)[0])
    assert reasons(again) == reasons(first)
    assert "CREATE INDEX by_post ON orders (post STRING)" in first
    blamed = re.findall(r"^    1  \w+ at test_chaos.py:\d+ (.*)", first, re.M)
    assert len(set(blamed)) == len(blamed) == 4, first


def test_chaos_reaches_unittest_and_the_users_own_blocks_but_not_set_up(run):
    output = run("chaos", "--partiql-chaos=7")
    assert tally(output) == "4 passed", output


def test_the_manuals_examples(run, tmp_path):
    page = tmp_path / "page"
    page.mkdir()
    for number, code in enumerate(blocks("testing.md", "python")):
        # Last to first, since the first example seeds the whole session.
        (page / f"test_{9 - number}.py").write_text(code, "utf-8")
    output = run(page)
    assert tally(output) == "6 passed", output


def test_without_boto3_only_the_tests_that_need_it_fail(run):
    output = run("no_boto3", "-q", "--partiql-chaos")
    assert "chaos disturbed no call" in output
    assert tally(output) == "1 passed, 1 error"
    assert "pip install boto3" in output
