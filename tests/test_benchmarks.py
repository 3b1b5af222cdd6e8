"""The benchmarks still run, and their sides agree. Times are never checked."""

from dataclasses import replace

import pytest

from benchmarks import growth, questions, targets, wide
from benchmarks.baseline import CHECKOUT
from benchmarks.contest import Arena
from benchmarks.data import Dataset
from benchmarks.features import QUERY, UPDATE
from benchmarks.measure import WrongAnswerError
from benchmarks.options import Options

TINY = Options(items=(100,), rounds=1)


@pytest.mark.parametrize("suite", [wide.run_features, wide.run_shapes, growth.run])
def test_a_suite_runs(suite, capsys):
    suite(TINY)
    assert "x |" in capsys.readouterr().out


def test_every_target_is_measured_beside_another_checkout(capsys):
    targets.run(replace(TINY, baseline=str(CHECKOUT), dynalite="not-installed"))
    rows = capsys.readouterr().out.splitlines()[5:]
    unmeasured = [row for row in rows if "x |" not in row]
    assert len(rows) == 25
    assert all("dynalite" in row or "pip install duckdb" in row for row in unmeasured)


@pytest.mark.parametrize(
    "broken",
    [
        replace(QUERY, statement=f"{QUERY.statement} AND paid = true"),
        replace(UPDATE, statement=UPDATE.statement.replace("price", "cost")),
    ],
    ids=["read", "write"],
)
def test_a_wrong_answer_stops_the_run(broken):
    with Arena(Dataset(100)) as arena, pytest.raises(WrongAnswerError):
        list(arena.compare(broken, 1, high=[arena.sql]))


def test_the_questions_get_the_answers_of_sqlite_and_duckdb(tmp_path):
    assert dict(questions.measure(tmp_path, 2000, rounds=1)).keys() == questions.QUESTIONS.keys()
