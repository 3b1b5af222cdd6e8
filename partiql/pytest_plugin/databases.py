"""Which database is in use at each moment of a pytest run, and when boto3 is intercepted.

Imports, and fixtures of a scope wider than one test, work on the seed. What such a fixture wrote
is undone when it ends. A test and its own fixtures work on a copy of the seed.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from threading import RLock
from typing import Any

import pytest

from partiql.database import Database, connect
from partiql.pytest_plugin.layers import Layers, copy_missing_tables, replay_changes

__tracebackhide__ = True

Wrapper = Generator[None, Any, Any]


class Databases:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._run, self._test = ExitStack(), ExitStack()
        config.add_cleanup(self._run.close)
        config.add_cleanup(self._test.close)
        self._lock = RLock()
        self._callback_errors: list[BaseException] = []
        self._watchers: list[Callable[[Any], None]] = []
        self._intercepted_fixtures: set[tuple[object, str]] = set()
        self._layers = Layers()
        self._own_seeds: dict[object, Database] = {}
        """What the user's own `partiql_seed` fixtures returned, by their definitions."""
        self._seed = self.first_seed = self._adopt(self._run.enter_context(connect()))
        self._test_db: Database | None = None
        self._is_in_test = False
        self._wide_fixtures_running = 0
        self._open_blocks = 0

    def for_test(self) -> Database:
        """The current test's database. It is copied as late as possible, to hold all set-up."""
        with self._lock:
            if self._test_db is None:
                copy = self._test.enter_context(self._seed.copy(callbacks=True))
                self._test_db = self._adopt(copy)
            return self._test_db

    def intercept_whole_run(self) -> None:
        self._run.enter_context(self._intercepting())

    def intercept_test(self, db: Database) -> AbstractContextManager[None]:
        """From here on the test's database wins over any block that a wider fixture keeps open."""
        from partiql.sdk import check_local

        check_local(db)
        self._test_db, self._is_in_test = db, True
        # For a test that asked for `partiql_boto3` late, with getfixturevalue.
        self._test.enter_context(self._intercepting())
        return self._intercepting(outermost=False)

    def plan(self, items: Sequence[pytest.Item]) -> None:
        """A fixture is intercepted if any test that shares it is, whichever of them runs first."""
        for item in filter(_is_intercepted, items):
            names = _fixture_names(item)
            self._intercepted_fixtures.update((n, name) for n in item.listchain() for name in names)

    @contextmanager
    def watching(self, start: Callable[[Database], AbstractContextManager[Any]]) -> Iterator[None]:
        """Enter `start(db)` for each database that is in use or comes into use during the block,
        including those that the user gives to `intercept_boto3`."""
        seen: set[Database] = set()
        with ExitStack() as stack:

            def watch(db: object) -> None:
                if isinstance(db, Database) and db not in seen and not db.is_remote:
                    seen.add(db)
                    stack.enter_context(start(db))

            watcher_lists = [self._watchers]
            in_use: list[object] = [*self._seeds(), self._test_db]
            if find_spec("boto3"):
                from partiql.botocore_adapter import interception

                watcher_lists.append(interception.observers)
                in_use += interception.intercepted_databases()
            for db in in_use:
                watch(db)
            for watchers in watcher_lists:
                watchers.append(watch)
                stack.callback(watchers.remove, watch)
            yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        self._seed = self._seed_of(item)
        self._is_in_test = True
        if _is_intercepted(item):
            self._test.enter_context(self._intercepting())
        return (yield from self._failing_with_callbacks())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Wrapper:
        result = yield from self._failing_with_callbacks()
        for db in self._test_db, self._seed:
            if db and (interceptor := vars(db).get("_interceptor")):
                interceptor.check_fired()
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        try:
            return (yield from self._failing_with_callbacks())
        finally:
            self._is_in_test, self._test_db, self._seed = False, None, self.first_seed
            self._test.close()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: pytest.FixtureRequest) -> Wrapper:
        is_wide = request.scope != "function"
        with self._wide_fixture(fixturedef, request) if is_wide else nullcontext():
            value = yield
        if isinstance(value, Database):
            if fixturedef.argname == "partiql_seed" and value is not self._seed:
                return self._use_own_seed(fixturedef, value)
            if fixturedef.argname == "partiql_db" and value is not self._test_db:
                self._test_db = self._adopt(value)
        return value

    @contextmanager
    def _wide_fixture(self, fixturedef: Any, request: pytest.FixtureRequest) -> Iterator[None]:
        """Runs a fixture's set-up on the seed, and arranges the same for its tear-down."""
        is_planned = (request.node, fixturedef.argname) in self._intercepted_fixtures
        is_intercepted = is_planned or self._open_blocks > 0
        seed = self._seed
        layer = self._layers.add(seed)
        tear_down = ExitStack()

        def start_tear_down() -> None:
            if seed in self._seeds():
                tear_down.enter_context(self._on_seed(seed, is_intercepted))
                tear_down.enter_context(self._layers.tearing_down(layer))
            else:  # The fixture's seed came from a module's own `partiql_seed`, which has ended.
                tear_down.enter_context(self._on_seed(self.first_seed, is_intercepted))

        # Finalizers run last to first, so these two enclose the fixture's own.
        fixturedef.addfinalizer(tear_down.close)
        try:
            with self._on_seed(seed, is_intercepted), self._layers.setting_up(layer):
                yield
        finally:
            fixturedef.addfinalizer(start_tear_down)
            # The test asked for this fixture late, with getfixturevalue.
            if self._test_db is not None:
                replay_changes(layer.before, layer.after, self._test_db)
            if request.scope == "session" and "partiql_seed" not in fixturedef.argnames:
                # The fixture runs only once, though the tests that share it may have different
                # seeds.
                for other in self._seeds() - {seed}:
                    self._layers.repeat(layer, other)

    @contextmanager
    def _on_seed(self, seed: Database, is_intercepted: bool) -> Iterator[None]:
        previous, self._seed = self._seed, seed
        self._wide_fixtures_running += 1
        try:
            with self._intercepting() if is_intercepted else nullcontext():
                yield
        finally:
            self._wide_fixtures_running -= 1
            if self._seed is seed:
                self._seed = previous

    def _use_own_seed(self, fixturedef: Any, seed: Database) -> Database:
        if seed.location is not None:
            # The tests' set-up must not write to the user's file.
            seed = seed.copy(callbacks=True)
            fixturedef.cached_result = (seed, *fixturedef.cached_result[1:])
        copy_missing_tables(self._seed, seed)
        self._seed = self._own_seeds[fixturedef] = self._adopt(seed)
        fixturedef.addfinalizer(partial(self._own_seeds.pop, fixturedef))
        return seed

    def _seeds(self) -> set[Database]:
        return {self.first_seed, *self._own_seeds.values()}

    def _seed_of(self, item: Any) -> Database:
        overrides = item._fixtureinfo.name2fixturedefs if _fixture_names(item) else {}
        for definition in reversed(overrides.get("partiql_seed", ())):
            if definition in self._own_seeds:
                return self._own_seeds[definition]
        return self.first_seed

    def _adopt(self, db: Database) -> Database:
        if not db.is_remote:
            db.on_callback_error = self._callback_errors.append
        for watch in self._watchers:
            watch(db)
        return db

    def _current(self) -> Database:
        is_tests_turn = self._is_in_test and not self._wide_fixtures_running
        return self.for_test() if is_tests_turn else self._seed

    @contextmanager
    def _intercepting(self, outermost: bool = True) -> Iterator[None]:
        from partiql.botocore_adapter.interception import intercepting, parse_allowed

        try:
            allowed = parse_allowed(self._config.getini("partiql_allow"))
        except ValueError as error:
            raise pytest.UsageError(f"partiql_allow: {error}") from None
        self._open_blocks += 1
        try:
            with intercepting(self._current, allowed, outermost):
                yield
        finally:
            self._open_blocks -= 1

    def _failing_with_callbacks(self) -> Wrapper:
        """The write that a callback follows has succeeded, so its error waits until here."""
        try:
            return (yield)
        except KeyboardInterrupt:
            self._callback_errors.clear()
            raise
        finally:
            errors, self._callback_errors[:] = self._callback_errors[:], []
            if errors:
                more = f" {len(errors) - 1} more followed." if len(errors) > 1 else ""
                errors[0].add_note(f"An on_change callback raised this.{more}")
                raise errors[0]


def _fixture_names(item: pytest.Item) -> Sequence[str]:
    return getattr(item, "fixturenames", ())


def _is_intercepted(item: pytest.Item) -> bool:
    """Without boto3 the fixture itself says what to install, and other tests still run."""
    return "partiql_boto3" in _fixture_names(item) and find_spec("boto3") is not None
