"""`--partiql-chaos`: each test runs under what AWS may do without giving an error."""

import secrets
from typing import Any
from unittest import TestCase
from unittest.mock import patch
from zlib import crc32

import pytest

from partiql.pytest_plugin.databases import Databases, Wrapper

_SEED = "partiql_chaos_seed"


class Chaos:
    """Only the body of a test is disturbed, so what its set-up wrote is there to be read."""

    def __init__(self, config: pytest.Config, databases: Databases, seed: int | None) -> None:
        self._databases = databases
        if hasattr(config, "workerinput"):
            seed = config.workerinput[_SEED]
        self._seed = secrets.randbelow(1_000_000) if seed is None else seed

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Gives the seed to a worker of pytest-xdist."""
        node.workerinput[_SEED] = self._seed

    def pytest_report_header(self) -> str:
        return f"partiql: chaos with seed {self._seed}"

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(
            f"partiql: chaos with seed {self._seed}; repeat it with --partiql-chaos={self._seed}"
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        # With a seed of its own, a test fares the same alone, in any order and on any worker.
        seed = crc32(f"{self._seed} {item.nodeid}".encode(errors="replace"))
        chaos = self._databases.watching(lambda db: db.simulate(chaos=True, seed=seed))
        case: Any = getattr(item, "instance", None)
        if not isinstance(case, TestCase):
            with chaos:
                return (yield)
        # pytest counts unittest's setUp and tearDown as part of the call.
        with patch.object(case, "_callTestMethod", chaos(case._callTestMethod)):  # type: ignore[attr-defined]
            return (yield)
