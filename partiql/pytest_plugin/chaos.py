"""`--partiql-chaos`: each test runs under what AWS may do without giving an error, and a failure
names the lines whose calls were disturbed."""

import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import TestCase
from unittest.mock import patch
from zlib import crc32

import pytest

from partiql.database import Database
from partiql.engine.dynamodb.simulation.traces import Disturbance, Trace
from partiql.pytest_plugin.callers import Callers
from partiql.pytest_plugin.databases import Databases, Wrapper

KINDS = {"pages": "short_pages", "batches": "unprocessed", "order": "shuffle", "lag": "lag"}
"""Each kind of chaos, and the setting of `simulate` that gives it."""

_SEED = "partiql_chaos_seed"
_LIKELY, _POSSIBLE, _UNLIKELY, _CLEARED = range(4)
_WORDING: dict[Disturbance, tuple[str, int]] = {
    "pages": ("was given a short page", _CLEARED),
    "batches": ("had entries left unprocessed", _CLEARED),
    "lag": ("was served stale", _UNLIKELY),  # The code may have used the first answer too.
    "order": ("was answered in another order", _POSSIBLE),
    "last_page": ("was given a page token after its last item", _UNLIKELY),
}
"""For each disturbance, its words, and how likely a cause it stays if the code followed the call
up. Nothing shows whether the code sorted shuffled items."""
_TOKENS = ("NextToken", "LastEvaluatedKey", "NextShardIterator")


class _Suspects:
    """The disturbed calls of one test, and how likely each line is to be behind a failure.

    Correct code meets chaos too. So a line becomes unlikely if the code made the call that a
    disturbance asks for: it read the next page, sent the entries again, or repeated the read.
    """

    def __init__(self, callers: Callers) -> None:
        self._callers = callers
        self.disturbed_calls = 0
        self._ranks: dict[str, int] = {}
        self._awaited: dict[str, tuple[str, Disturbance, str]] = {}
        """By line, the follow-up that correct code would make: its operation, the disturbance that
        asks for it, and some text of its request, such as the page token."""

    def note(self, trace: Trace) -> None:
        for line, (operation, kind, text) in list(self._awaited.items()):
            if operation == trace.operation and text in repr(trace.request):
                self._awaited.pop(line, None)
            elif kind == "lag" and trace.writes:  # What was read may now have been written back.
                self._give_up(line)
        if not trace.disturbances or trace.error:
            return
        self.disturbed_calls += 1
        caller = self._callers.find()
        for kind in sorted(trace.disturbances):
            wording, rank = _WORDING[kind]
            line = f"{trace.operation} at {caller.file}:{caller.line} {wording}"
            self._give_up(line)
            self._ranks.setdefault(line, rank)
            if kind in ("pages", "batches", "lag"):
                self._awaited[line] = trace.operation, kind, _follow_up_text(kind, trace)

    def lines(self) -> tuple[list[str], list[str]]:
        """The lines that are likeliest to be behind a failure, and the other disturbed lines."""
        ranks = self._ranks | dict.fromkeys(self._awaited, _LIKELY)
        best = min([_UNLIKELY, *ranks.values()])
        ranked = sorted(ranks, key=ranks.__getitem__)
        return [x for x in ranked if ranks[x] == best], [x for x in ranked if ranks[x] != best]

    def _give_up(self, line: str) -> None:
        if self._awaited.pop(line, None):
            self._ranks[line] = _LIKELY


def _follow_up_text(kind: Disturbance, trace: Trace) -> str:
    """What the request of a correct follow-up must hold: the page token, an unprocessed entry, or
    for a stale read the same request again."""
    response = trace.response
    if kind == "pages":
        return repr(next(filter(None, map(response.get, _TOKENS)), ""))
    if kind == "batches":
        left = response.get("UnprocessedItems") or response.get("UnprocessedKeys")
        for entries in (left or {}).values():
            return repr((entries["Keys"] if isinstance(entries, dict) else entries)[0])
    return repr(trace.request)


class Chaos:
    """Only the body of a test is disturbed, so what its set-up wrote is there to be read."""

    def __init__(
        self,
        config: pytest.Config,
        databases: Databases,
        callers: Callers,
        seed: int | None,
        kinds: list[str],
    ) -> None:
        self._databases = databases
        self._callers = callers
        if hasattr(config, "workerinput"):
            seed = config.workerinput[_SEED]
        self._seed = secrets.randbelow(1_000_000) if seed is None else seed
        self._kinds = kinds
        self._suspects = _Suspects(callers)
        self._disturbed_calls = self._unexplained = 0
        self._failures: Counter[str] = Counter()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Gives the seed to a worker of pytest-xdist."""
        node.workerinput[_SEED] = self._seed

    def pytest_report_header(self) -> str:
        return f"partiql: chaos with seed {self._seed}"

    def pytest_runtest_logstart(self) -> None:
        self._suspects = _Suspects(self._callers)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        if item.get_closest_marker("partiql_no_chaos"):
            return (yield)
        # With a seed of its own, a test fares the same alone, in any order and on any worker.
        seed = crc32(f"{self._seed} {item.nodeid}".encode(errors="replace"))
        spared = {setting: 0 for kind, setting in KINDS.items() if kind not in self._kinds}

        @contextmanager
        def disturb(db: Database) -> Iterator[None]:
            observing = db._interceptor.observing(self._suspects.note)
            with db.simulate(chaos=True, seed=seed, **spared), observing:
                yield

        chaos = self._databases.watching(disturb)
        case: Any = getattr(item, "instance", None)
        if not isinstance(case, TestCase):
            with chaos:
                return (yield)
        # pytest counts unittest's setUp and tearDown as part of the call.
        with patch.object(case, "_callTestMethod", chaos(case._callTestMethod)):  # type: ignore[attr-defined]
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Wrapper:
        """The findings travel on the report, which pytest-xdist sends on with its attributes."""
        report = yield
        suspects = self._suspects
        lines, others = suspects.lines() if report.failed else ([], [])
        report.partiql_chaos, suspects.disturbed_calls = (suspects.disturbed_calls, lines), 0
        text = "\n".join([*lines, *(f"  less likely: {line}" for line in others)])
        if text and hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("partiql chaos", text)
        elif text:
            report.sections.append(("partiql chaos", text))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        disturbed_calls, lines = getattr(report, "partiql_chaos", (0, []))
        self._disturbed_calls += disturbed_calls
        self._failures.update(lines)
        self._unexplained += report.failed and not lines

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Wrapper:
        """It follows pytest's list of failures, which may be long."""
        yield
        write, options = terminalreporter.write_line, f"--partiql-chaos={self._seed}"
        if set(self._kinds) != set(KINDS):
            options += f" --partiql-chaos-kinds={','.join(self._kinds)}"
        write(f"partiql: chaos with seed {self._seed}; repeat it with {options}")
        if not self._disturbed_calls:
            write(
                "partiql: chaos disturbed no call, so this run shows nothing about AWS", yellow=True
            )
        elif self._unexplained:
            write(f"partiql: failures that no disturbed call explains: {self._unexplained}")
        if self._failures:
            write("partiql: the lines behind the failures, most first:")
        for line, count in sorted(self._failures.items(), key=lambda pair: (-pair[1], pair[0])):
            write(f"{count:5}  {line}", red=True)
