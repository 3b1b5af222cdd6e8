"""`--partiql-report`: the scans and the costliest calls of a run, by the line that made them."""

import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Self

import msgspec
import pytest

from partiql.pytest_plugin.databases import Databases, Wrapper
from partiql.recording import Call

_COSTLIEST = 10
_TOTALS = "partiql_report"


class Site(msgspec.Struct, frozen=True, order=True):
    """Calls of one kind from one line."""

    file: str
    line: int
    operation: str
    source: str
    """The table, or `table.index`."""
    is_scan: bool
    advice: str

    @classmethod
    def of(cls, call: Call, file: str, line: int) -> Self:
        source = ".".join(filter(None, (call.table, call.index)))
        return cls(file, line, call.operation, source, call.access == "scan", call.advice or "")

    def __str__(self) -> str:
        return f"{self.file}:{self.line}  {self.operation} {self.source}".rstrip()


class Total(msgspec.Struct):
    calls: int = 0
    items_read: int = 0
    items_returned: int = 0
    read_units: float = 0
    write_units: float = 0

    @classmethod
    def of(cls, call: Call) -> Self:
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
    def __init__(self, config: pytest.Config, databases: Databases) -> None:
        self._config = config
        self._databases = databases
        self._totals: dict[Site, Total] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        # A call that came over HTTP has no line of the user's, so it goes by its test.
        test = str(item.path), (item.location[1] or 0) + 1
        calls: list[tuple[Call, tuple[str, int]]] = []

        def note(call: Call) -> None:
            calls.append((call, _users_line() or test))

        try:
            with self._databases.watching(lambda db: db.record(on_call=note)):
                return (yield)
        finally:
            # Only now, because the figures of a `db.sql()` grow as its rows are read.
            for call, (file, line) in calls:
                self._add(Site.of(call, self._shorten(file), line), Total.of(call))

    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_TOTALS] = msgspec.to_builtins(list(self._totals.items()))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Takes the totals of a worker of pytest-xdist. One that crashed has none."""
        sent = getattr(node, "workeroutput", {}).get(_TOTALS, [])
        for site, total in msgspec.convert(sent, list[tuple[Site, Total]]):
            self._add(site, total)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("partiql report")
        for line in self._lines():
            terminalreporter.write_line(line)

    def _add(self, site: Site, total: Total) -> None:
        self._totals.setdefault(site, Total()).add(total)

    def _lines(self) -> Iterator[str]:
        if not self._totals:
            yield "No calls were made."
            return
        ranked = sorted(self._totals.items(), key=lambda entry: (-entry[1].units, entry[0]))
        scans = [(site, total) for site, total in ranked if site.is_scan]
        yield "Scans:" if scans else "No scans."
        for site, total in scans:
            yield f"  {site}: {total}"
            if site.advice:
                yield f"      {site.advice}"
        if costly := [(site, total) for site, total in ranked[:_COSTLIEST] if total.units]:
            yield "Costliest calls:"
            yield from (f"  {site}: {total}" for site, total in costly)

    def _shorten(self, file: str) -> str:
        path, root = Path(file), self._config.rootpath
        return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _users_line() -> tuple[str, int] | None:
    """The innermost line on the stack that is not in partiql, a library or pytest's launcher."""
    frame: FrameType | None = sys._getframe()
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("partiql", "__main__") and _is_users(frame.f_code.co_filename):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


@cache
def _is_users(file: str) -> bool:
    path = Path(file)
    return not (
        file.startswith("<")
        or {"site-packages", "dist-packages"}.intersection(path.parts)
        or path.is_relative_to(sysconfig.get_path("stdlib"))
    )


def _count(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"
