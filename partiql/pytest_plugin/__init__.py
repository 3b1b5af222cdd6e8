"""Fixtures and options for testing code that uses DynamoDB.

pytest loads this on every run, so the rest of the plugin, the engine and boto3 are imported only
by a run that uses them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar, cast

import pytest

if TYPE_CHECKING:
    from partiql.database import Database
    from partiql.pytest_plugin.callers import Callers
    from partiql.pytest_plugin.databases import Databases

T = TypeVar("T")

_CHAOS = "--partiql-chaos"
_ANY_SEED = "random"
_KINDS = "pages,batches,order,lag"
_REPORTS = ("partiql_report", "partiql_report_json", "partiql_no_scans", "partiql_policy")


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
        "--partiql-chaos-kinds",
        metavar="KIND,...",
        help=f"run under only these kinds of chaos: {_KINDS}",
    )
    group.addoption(
        "--partiql-report",
        action="store_true",
        help="end with the scans and the costliest calls, by the line that made them",
    )
    group.addoption(
        "--partiql-report-json",
        metavar="FILE",
        help="write the calls of each line, and their costs, as JSON",
    )
    group.addoption(
        "--partiql-no-scans", action="store_true", help="fail if the application scans a table"
    )
    group.addoption(
        "--partiql-policy",
        metavar="FILE",
        help="write the least IAM policy that allows the application's calls",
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
        _start_report(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"partiql_no_chaos: spare this test {_CHAOS}")
    config.addinivalue_line("markers", "partiql_allow_scans: spare this test --partiql-no-scans")
    seed, kinds = config.getoption("partiql_chaos"), config.getoption("partiql_chaos_kinds")
    if seed is not None or kinds is not None:
        from partiql.pytest_plugin.chaos import KINDS, Chaos

        if seed not in (None, _ANY_SEED) and not seed.isdecimal():
            raise pytest.UsageError(f"{_CHAOS} takes a whole number as its seed, not {seed!r}")
        chosen = [kind.strip() for kind in (_KINDS if kinds is None else kinds).split(",")]
        if unknown := [kind for kind in chosen if kind not in KINDS]:
            raise pytest.UsageError(f"{unknown[0]!r} is not a kind of chaos. There are: {_KINDS}")
        given = None if seed in (None, _ANY_SEED) else int(seed)
        _plugin(Chaos, config, _databases(config), _callers(config), given, chosen)
    _start_report(config, config.option)


def pytest_collection_finish(session: pytest.Session) -> None:
    ours = {"partiql_seed", "partiql_db", "partiql_boto3"}
    if any(ours.intersection(getattr(item, "fixturenames", ())) for item in session.items):
        _databases(session.config).plan(session.items)


def _start_report(config: pytest.Config, options: object) -> None:
    if any(getattr(options, name, None) for name in _REPORTS):
        from partiql.pytest_plugin.report import Report

        _plugin(Report, config, _databases(config), _callers(config))


def _databases(config: pytest.Config) -> Databases:
    from partiql.pytest_plugin.databases import Databases

    return _plugin(Databases, config)


def _callers(config: pytest.Config) -> Callers:
    from partiql.pytest_plugin.callers import Callers

    return _plugin(Callers, config)


def _plugin(kind: Callable[..., T], config: pytest.Config, *arguments: object) -> T:
    """The run's one object of this class, which is made and registered when first wanted."""
    name = f"partiql-{kind.__name__.lower()}"
    plugin: Any = config.pluginmanager.get_plugin(name)
    if plugin is None:
        config.pluginmanager.register(plugin := kind(config, *arguments), name)
    return cast(T, plugin)
