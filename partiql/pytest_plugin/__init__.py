"""Fixtures and options for testing code that uses DynamoDB.

pytest loads this on every run, so the rest of the plugin, the engine and boto3 are imported only
by a run that uses them.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from partiql.database import Database
    from partiql.pytest_plugin.databases import Databases

_CHAOS = "--partiql-chaos"
_ANY_SEED = "random"
_DATABASES = "partiql-databases"


@pytest.fixture(scope="session")
def partiql_seed(request: pytest.FixtureRequest) -> Database:
    """The database of which each test gets a copy. Fill it in a fixture of a wider scope."""
    return _databases(request.config).first_seed


@pytest.fixture
def partiql_db(request: pytest.FixtureRequest, partiql_seed: Database) -> Database:
    """The test's own database in memory: a copy of `partiql_seed`."""
    return _databases(request.config).for_test()


@pytest.fixture
def partiql_boto3(request: pytest.FixtureRequest, partiql_db: Database) -> Iterator[Database]:
    """`partiql_db`, which every boto3 DynamoDB client and PynamoDB model reaches meanwhile."""
    with _databases(request.config).intercept_test(partiql_db):
        yield partiql_db


@pytest.fixture
def partiql_server(partiql_db: Database) -> Iterator[str]:
    """The URL of a server for `partiql_db` on loopback, for child processes and other SDKs."""
    from partiql.server.listener import serve_in_background

    with serve_in_background(partiql_db) as url:
        yield url


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("partiql", "testing DynamoDB code")
    group.addoption(
        _CHAOS,
        nargs="?",
        const=_ANY_SEED,
        metavar="SEED",
        help="do what AWS may do without an error: lag, short pages, unprocessed entries and "
        f"other orders. {_CHAOS}=SEED repeats a run",
    )
    group.addoption(
        "--partiql-report",
        action="store_true",
        help="end with the scans and the costliest calls, by the line that made them",
    )
    parser.addini(
        "partiql_allow",
        "URLs of the endpoints that boto3 may still reach under partiql_boto3",
        type="args",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    # In `pytest --partiql-chaos tests`, argparse would take the path for a seed.
    for position, (option, following) in enumerate(pairwise(args)):
        if option == _CHAOS and not following.isdecimal() and not following.startswith("-"):
            args[position] = f"{_CHAOS}={_ANY_SEED}"
            early_config.known_args_namespace.file_or_dir.append(following)
    # This runs before any conftest.py is imported, so their imports are covered too.
    if "partiql_boto3" in early_config.getini("usefixtures"):
        _databases(early_config).intercept_whole_run()


def pytest_configure(config: pytest.Config) -> None:
    if (seed := config.getoption("partiql_chaos")) is not None:
        from partiql.pytest_plugin.chaos import Chaos

        if seed != _ANY_SEED and not seed.isdecimal():
            raise pytest.UsageError(f"{_CHAOS} takes a whole number as its seed, not {seed!r}")
        given = None if seed == _ANY_SEED else int(seed)
        config.pluginmanager.register(Chaos(config, _databases(config), given))
    if config.getoption("partiql_report"):
        from partiql.pytest_plugin.report import Report

        config.pluginmanager.register(Report(config, _databases(config)))


def pytest_collection_finish(session: pytest.Session) -> None:
    ours = {"partiql_seed", "partiql_db", "partiql_boto3"}
    if any(ours.intersection(getattr(item, "fixturenames", ())) for item in session.items):
        _databases(session.config).plan(session.items)


def _databases(config: pytest.Config) -> Databases:
    from partiql.pytest_plugin.databases import Databases

    databases = config.pluginmanager.get_plugin(_DATABASES)
    if not isinstance(databases, Databases):
        databases = Databases(config)
        config.pluginmanager.register(databases, _DATABASES)
    return databases
