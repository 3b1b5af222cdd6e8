"""Real sessions of pytest and unittest, on the suites in `suites/` and on the chaos example."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import blocks

EXAMPLE = Path(__file__).parents[2] / "examples" / "test_chaos.py"
XDIST = ["-p", "xdist.plugin", "-n", "2"]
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


@pytest.mark.parametrize("options", [[], [*XDIST, "-n", "1"]], ids=["plain", "xdist"])
def test_the_setting_covers_imports_and_every_scope(run, other_service, options):
    output = run("whole_run", "-o", f"partiql_allow={other_service.url}", *options)
    assert tally(output) == "20 passed", output
    assert other_service.keys == ["partiql"]


def test_without_the_setting_the_tests_that_ask_are_covered(run):
    output = run("some_tests")
    assert tally(output) == "2 failed, 17 passed, 1 error", output
    assert output.count("An on_change callback raised this.") == 3
    for name in (
        "FAILED .*::test_in_a_test",
        "FAILED .*::test_over_http",
        "ERROR .*::test_in_set_up",
    ):
        assert re.search(f"{name} - LookupError", output), output


def test_unittest_runs_a_decorated_class_by_itself(run):
    output = run("some_tests", "test_decorated", module="unittest")
    assert "Ran 2 tests" in output and output.endswith("OK\n"), output


def test_the_examples_bugs_pass_plainly_and_the_report_finds_its_scan(run):
    output = run(EXAMPLE, "--partiql-report")
    assert tally(output) == "8 passed", output
    lines = EXAMPLE.read_text("utf-8").splitlines()
    line = lines.index("        page = read(**request)") + 1
    scans, costliest = output.split("Scans:\n")[1].split("Costliest calls:\n")
    scan, advice = scans.splitlines()
    assert scan.startswith(f"  test_chaos.py:{line}  Scan orders: 2 calls, 56 items read, 16 ret")
    assert "CREATE INDEX by_post ON orders (post STRING)" in advice
    assert "write units" in costliest.splitlines()[0]


def test_the_examples_bugs_fail_under_chaos_and_the_seed_repeats_the_run(run):
    def reasons(output):
        return sorted(re.findall("^E .*|.* Scan orders: .*", output, re.M))

    first = run(EXAMPLE, "-q", "--partiql-report", "--partiql-chaos", "test_chaos.py", *XDIST)
    assert (failures(first), tally(first)) == (BUGS, "4 failed, 4 passed"), first
    again = run(EXAMPLE, "-q", "--partiql-report", re.search(r"--partiql-chaos=\d+", first)[0])
    assert reasons(again) == reasons(first) and "Scans:" in first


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
    assert tally(output) == "5 passed", output


def test_without_boto3_only_the_tests_that_need_it_fail(run):
    output = run("no_boto3", "-q")
    assert tally(output) == "1 passed, 1 error"
    assert "pip install boto3" in output
