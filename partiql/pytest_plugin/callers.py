"""Which line made a call, and whether that line is the application's or a test's."""

import re
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import pytest

from partiql.database import Database

_TEST_FOLDERS = {"test", "tests"}
_INSTALLED = re.compile(r"\b(site|dist)-packages[/\\]")


class Caller(NamedTuple):
    file: str
    line: int
    is_application: bool
    is_sql: bool = False
    """Whether the call is a `db.sql()`, which under `strict` looks like an ExecuteStatement."""


class Callers:
    def __init__(self, config: pytest.Config) -> None:
        self._root = config.rootpath
        self._test_patterns = ["conftest.py", *config.getini("python_files")]
        self._test_files: set[str] = set()
        """The files that hold a test or a fixture, whatever their names."""
        self._stand_in = Caller("(import)", 0, False)
        self._describe = cache(self._describe_file)

    def find(self) -> Caller:
        """The innermost line on the stack that is the project's own.

        A call that came over HTTP has none. It goes by its test, and is the application's if it
        came during the test's body.
        """
        frame: FrameType | None = sys._getframe()
        is_sql = False
        while frame:
            code, module = frame.f_code, frame.f_globals.get("__name__", "")
            is_sql = is_sql or code is Database.sql.__code__
            if found := self._describe(code.co_filename, module.partition(".")[0]):
                name, is_test = found
                is_test = is_test or code.co_filename in self._test_files
                return Caller(name, frame.f_lineno, not is_test, is_sql)
            frame = frame.f_back
        return self._stand_in

    def pytest_runtest_logstart(self, location: tuple[str, int | None, str]) -> None:
        self._stand_in = Caller(location[0], (location[1] or 0) + 1, False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Any:
        if isinstance(item, pytest.Function):
            self._test_files.add(str(item.path))
        self._stand_in = self._stand_in._replace(is_application=True)
        try:
            return (yield)
        finally:
            self._stand_in = self._stand_in._replace(is_application=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> None:
        if code := getattr(fixturedef.func, "__code__", None):
            self._test_files.add(code.co_filename)

    def _describe_file(self, file: str, package: str) -> tuple[str, bool] | None:
        """Its short name, and whether its name shows it to be for tests. None for a library's."""
        path, root = Path(file), self._root
        if package in ("partiql", "__main__") or file.startswith("<"):
            return None
        if installed := _INSTALLED.search(file):
            # tox installs the project itself, whose source is then still in the project's folder.
            names = f"{package}.py", f"{package}/__init__.py"
            is_projects = any((at / name).exists() for at in (root, root / "src") for name in names)
            return (file[installed.end() :], False) if is_projects else None
        if path.is_relative_to(sysconfig.get_path("stdlib")):
            return None
        is_inside = path.is_relative_to(root)
        path = path.relative_to(root) if is_inside else path
        is_in_test_folder = is_inside and not _TEST_FOLDERS.isdisjoint(path.parts)
        return str(path), is_in_test_folder or any(map(path.match, self._test_patterns))
