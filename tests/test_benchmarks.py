"""The benchmarks still run, and their sides agree. Times are never checked."""

from dataclasses import replace

import pytest

from benchmarks import boto3_test, bulk, file_store, growth, targets, wide
from benchmarks.contest import Arena
from benchmarks.data import Dataset
from benchmarks.features import QUERY, UPDATE
from benchmarks.measure import WrongAnswerError
from benchmarks.options import Options

TINY = Options(items=(100,), rounds=1)


@pytest.mark.parametrize("suite", [file_store, boto3_test, wide, growth], ids=lambda s: s.__name__)
def test_a_suite_runs(suite, capsys):
    suite.run(TINY)
    assert "x |" in capsys.readouterr().out


def test_whole_commands_run_beside_another_checkout(capsys):
    bulk.run(replace(TINY, baseline=str(bulk.CHECKOUT)))
    assert capsys.readouterr().out.count("x |") == 3


def test_the_targets_run():
    assert list(targets.in_process(Dataset(100), TINY))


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
