"""What the code asked for, by the line that asked: the reports, the gate on scans, the policy."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Self

import msgspec
import pytest
from msgspec.structs import asdict

from partiql.pytest_plugin.callers import Callers
from partiql.pytest_plugin.databases import Databases, Wrapper
from partiql.pytest_plugin.policy import Permission, permissions, policy
from partiql.recording import RecordedCall

_COSTLIEST = 10
_FINDINGS = "partiql_report"


class Site(msgspec.Struct, frozen=True):
    """Calls of one kind from one line."""

    file: str
    line: int
    operation: str
    table: str | None
    index: str | None
    access: str | None
    advice: str | None
    by_application: bool

    def __str__(self) -> str:
        source = ".".join(filter(None, (self.table, self.index)))
        return f"{self.file}:{self.line}  {self.operation} {source}".rstrip()


class Total(msgspec.Struct):
    calls: int = 0
    items_read: int = 0
    items_returned: int = 0
    read_units: float = 0
    write_units: float = 0

    @classmethod
    def of(cls, call: RecordedCall) -> Self:
        return cls(1, call.items_read, call.items_returned, call.read_units, call.write_units)

    def add(self, other: Self) -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    @property
    def units(self) -> float:
        return self.read_units + self.write_units

    def __str__(self) -> str:
        parts = [_count(self.calls, "call")]
        if self.read_units or not self.write_units:
            parts.append(f"{_count(self.items_read, 'item')} read")
            parts.append(f"{self.items_returned:,} returned")
            parts.append(_count(self.read_units, "read unit"))
        if self.write_units:
            parts.append(_count(self.write_units, "write unit"))
        return ", ".join(parts)


class Report:
    def __init__(self, config: pytest.Config, databases: Databases, callers: Callers) -> None:
        self._config = config
        self._databases = databases
        self._callers = callers
        self._calls: list[tuple[Site, RecordedCall]] = []
        """The calls of the current test, or of the imports."""
        self._may_scan = False
        self._totals: dict[Site, Total] = {}
        self._refused_scans: set[Site] = set()
        self._permissions: set[Permission] = set()
        self._recording = ExitStack()
        config.add_cleanup(self._recording.close)
        self._start_recording()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        self._stop_recording()
        self._may_scan = item.get_closest_marker("partiql_allow_scans") is not None
        self._start_recording()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Wrapper:
        __tracebackhide__ = True
        result = yield
        if self._config.option.partiql_no_scans and (scans := self._scans_to_refuse()):
            lines = (line for site in scans for line in _with_advice(str(site), site))
            pytest.fail("\n".join(["--partiql-no-scans: the application scanned", *lines]), False)
        return result

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._stop_recording()
        options = self._config.option
        if hasattr(self._config, "workeroutput"):
            findings = list(self._totals.items()), self._refused_scans, self._permissions
            self._config.workeroutput[_FINDINGS] = msgspec.json.encode(findings)
            return
        if options.partiql_no_scans and self._refused_scans and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED  # As for a scan during an import.
        if options.partiql_report_json:
            entries = [(site, asdict(site) | asdict(total)) for site, total in self._ranked()]
            scans = [entry for site, entry in entries if site in self._refused_scans]
            report = {"scans": scans, "calls": [entry for _, entry in entries]}
            self._write(options.partiql_report_json, report)
        if options.partiql_policy:
            self._write(options.partiql_policy, policy(self._permissions))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Takes the findings of a worker of pytest-xdist. One that crashed has none."""
        if sent := getattr(node, "workeroutput", {}).get(_FINDINGS):
            shape = tuple[list[tuple[Site, Total]], set[Site], set[Permission]]
            totals, scans, needed = msgspec.json.decode(sent, type=shape)
            for site, total in totals:
                self._totals.setdefault(site, Total()).add(total)
            self._refused_scans |= scans
            self._permissions |= needed

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if lines := list(self._lines()):
            terminalreporter.section("partiql report")
            terminalreporter.write_line("\n".join(lines))

    def _start_recording(self) -> None:
        self._recording.enter_context(self._databases.watching(lambda db: db.record(self._note)))

    def _note(self, call: RecordedCall) -> None:
        file, line, by_application, is_sql = self._callers.find()
        if by_application or not is_sql:
            kind = call.operation, call.table, call.index, call.access, call.advice
            self._calls.append((Site(file, line, *kind, by_application), call))
        if by_application:
            self._permissions.update(permissions(call))

    def _stop_recording(self) -> None:
        """The totals are added only now, because those of a `db.sql()` grow as it is read."""
        self._recording.close()
        self._refused_scans.update(self._scans_to_refuse())
        for site, call in self._calls:
            self._totals.setdefault(site, Total()).add(Total.of(call))
        self._calls.clear()

    def _scans_to_refuse(self) -> list[Site]:
        sites = dict.fromkeys(site for site, _ in self._calls if not self._may_scan)
        return [site for site in sites if site.access == "scan" and site.by_application]

    def _ranked(self) -> list[tuple[Site, Total]]:
        return sorted(self._totals.items(), key=lambda entry: (-entry[1].units, repr(entry[0])))

    def _lines(self) -> Iterator[str]:
        options, ranked = self._config.option, self._ranked()
        if options.partiql_report and not ranked:
            yield "No calls were made."
        elif options.partiql_report:
            scans = [(site, total) for site, total in ranked if site.access == "scan"]
            yield "Scans:" if scans else "No scans."
            for site, total in scans:
                yield from _with_advice(f"{site}: {total}", site)
            if costly := [(site, total) for site, total in ranked[:_COSTLIEST] if total.units]:
                yield "Costliest calls:"
                yield from (f"  {site}: {total}" for site, total in costly)
        if options.partiql_no_scans and self._refused_scans:
            yield "--partiql-no-scans fails this run, since the application scanned:"
            yield from (f"  {site}" for site, _ in ranked if site in self._refused_scans)
        is_gate = options.partiql_no_scans or options.partiql_policy
        if is_gate and not any(site.by_application for site, _ in ranked):
            yield "The application made no calls. Those of test files and fixtures do not count."

    def _write(self, name: str, content: object) -> None:
        path = self._config.invocation_params.dir / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgspec.json.format(msgspec.json.encode(content)) + b"\n")
        except OSError as error:
            pytest.exit(
                f"partiql cannot write {name}: {error.strerror}", pytest.ExitCode.USAGE_ERROR
            )


def _with_advice(text: str, site: Site) -> list[str]:
    return [f"  {text}", *([f"      {site.advice}"] if site.advice else [])]


def _count(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"
