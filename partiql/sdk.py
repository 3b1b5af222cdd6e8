"""`intercept_boto3`: sends the DynamoDB calls of code that makes its own boto3 clients to a
database in this process. It is a `with` block, and a decorator of functions and classes."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial, wraps
from typing import Any, TypeVar, cast, overload

from partiql.botocore_adapter.interception import (
    NetworkBlockedError,
    Origin,
    intercepting,
    parse_allowed,
)
from partiql.database import Database, connect

__all__ = ["NetworkBlockedError", "intercept_boto3"]

__tracebackhide__ = True  # pytest leaves these wrappers out of its tracebacks.

Decorated = TypeVar("Decorated", bound=Callable[..., Any])
OpenScope = Callable[..., AbstractContextManager[object]]
"""Given the arguments of a call, the block in which to run it."""

_DATABASE = "_partiql_database"
# unittest's own methods that run a user's code. When one returns, its test or class is over.
_UNITTEST_RUNNERS = ("run", "debug", "doClassCleanups")
_XUNIT_METHODS = ("setup_class", "teardown_class", "setup_method", "teardown_method")


class Interception:
    """What `intercept_boto3()` returns."""

    def __init__(self, db: Database | None, allowed: frozenset[Origin]) -> None:
        self._db = db
        self._allowed = allowed
        self._entered: list[ExitStack] = []

    def __enter__(self) -> Database:
        stack = ExitStack()
        db = stack.enter_context(self._block())
        self._entered.append(stack)
        return db

    def __exit__(self, *raised: Any) -> None:
        self._entered.pop().__exit__(*raised or (None, None, None))

    start, stop = __enter__, __exit__  # The names that moto's and unittest's mocks have.

    def __call__(self, target: Decorated) -> Decorated:
        if isinstance(target, type):
            _ClassInterception(self._db, self._allowed).decorate(target)
            return target
        if not (inspect.isfunction(target) or inspect.ismethod(target)):
            raise TypeError(
                f"intercept_boto3 decorates a function or a class, not {target!r}. "
                "Put it below other decorators, such as pytest.fixture."
            )
        return cast(Decorated, _wrap(target, lambda *_: self._block()))

    @contextmanager
    def _block(self) -> Iterator[Database]:
        with (
            connect() if self._db is None else nullcontext(self._db) as db,
            _checked(db) if self._db is None else nullcontext(),
            intercepting(lambda: db, self._allowed),
        ):
            yield db


@overload
def intercept_boto3(db: Database | None = None, allow: Iterable[str] = ()) -> Interception: ...
@overload
def intercept_boto3(db: Decorated) -> Decorated: ...
def intercept_boto3(db: Any = None, allow: Iterable[str] = ()) -> Any:
    """Send the DynamoDB calls of every botocore client, old or new, in any thread, to `db`.

    Use it as a `with` block, or decorate a function, a coroutine or a class. Without `db`, each
    block, call or test gets a new database. Meanwhile botocore looks up no credentials, and sends
    nothing except to the endpoints whose URLs are in `allow`.
    """
    allowed = parse_allowed(allow)
    if db is not None and not isinstance(db, Database):
        # The decorator was written without brackets, as `@intercept_boto3`.
        return Interception(None, allowed)(db)
    if db is not None:
        check_local(db)
    return Interception(db, allowed)


@contextmanager
def _checked(db: Database) -> Iterator[None]:
    """At its end, raises for an `on_change` callback that failed or a `fail_next` that did not."""
    errors: list[BaseException] = []
    db.on_callback_error = errors.append
    try:
        yield
    finally:
        if errors:
            errors[0].add_note("An on_change callback raised this.")
            raise errors[0]
    if interceptor := vars(db).get("_interceptor"):
        interceptor.check_fired()


def check_local(db: Database) -> None:
    """A remote database uses boto3 itself, so it would be sent its own calls."""
    if db.is_remote:
        raise ValueError("intercept_boto3() needs a database in memory or on file")


class _ClassInterception:
    """Covers every method of a class and of its subclasses.

    pytest and unittest make an instance for each test. So what class methods such as `setUpClass`
    write goes to a database of the class, and each instance works on its own copy of that.
    """

    def __init__(self, db: Database | None, allowed: frozenset[Origin]) -> None:
        self._db = db
        self._allowed = allowed
        self._open_blocks = 0

    def decorate(self, cls: Any) -> None:
        self._wrap_methods(cls)
        inherited = inspect.getattr_static(cls, "__init_subclass__")

        def init_subclass(subclass: type, /, **options: Any) -> None:
            inherited.__get__(None, subclass)(**options)
            self._wrap_methods(subclass)

        cls.__init_subclass__ = classmethod(init_subclass)
        if pytest := sys.modules.get("pytest"):
            self._cover_fixtures(cls, pytest)

    def _wrap_methods(self, cls: type) -> None:
        for name in dir(cls):
            owner = next(base for base in cls.__mro__ if name in vars(base))
            is_unittests = owner.__module__.startswith("unittest.")
            if name.startswith("__") or (is_unittests and name not in _UNITTEST_RUNNERS):
                continue
            member = vars(owner)[name]
            scope: OpenScope = self._last_block if is_unittests else self._block
            if name.startswith("test") and self._db is None:
                scope = self._test_block
            if isinstance(member, staticmethod):
                scope = partial(self._block, cls)
            kind = type(member) if isinstance(member, classmethod | staticmethod) else None
            function = member.__func__ if kind else member
            if inspect.isfunction(function):
                wrapper = (_wrap_xunit if name in _XUNIT_METHODS else _wrap)(function, scope)
                setattr(cls, name, kind(wrapper) if kind else wrapper)

    def _cover_fixtures(self, cls: Any, pytest: Any) -> None:
        """pytest turns a class's fixtures into objects that cannot be wrapped. So add two that
        keep a block open round them. pytest runs these first, since their names sort first."""

        def for_class(_: Any, request: Any) -> Iterator[None]:
            with self._last_block(request.cls):
                yield

        def for_test(_: Any, request: Any) -> Iterator[None]:
            with self._block(request.instance or request.cls):
                yield

        # pytest 9 wants a class method here, which older versions do not take.
        method = classmethod(for_class) if pytest.version_tuple >= (9,) else for_class
        cls.__partiql_class__ = pytest.fixture(scope="class", autouse=True)(method)
        cls.__partiql_test__ = pytest.fixture(autouse=True)(for_test)

    @contextmanager
    def _block(self, owner: Any, *_: Any) -> Iterator[None]:
        if isinstance(owner, type) and self._open_blocks:
            yield  # A test that calls a class method stays on its own database.
            return
        db = self._db or _database_of(owner)
        self._open_blocks += 1
        try:
            with intercepting(lambda: db, self._allowed):
                yield
        finally:
            self._open_blocks -= 1

    @contextmanager
    def _test_block(self, owner: Any, *_: Any) -> Iterator[None]:
        with self._block(owner), _checked(_database_of(owner)):
            yield

    @contextmanager
    def _last_block(self, owner: Any, *_: Any) -> Iterator[None]:
        """Drops the database at its end, so a test or class that is run again starts afresh."""
        try:
            with self._block(owner):
                yield
        finally:
            if _DATABASE in vars(owner):
                delattr(owner, _DATABASE)


def _database_of(owner: Any) -> Database:
    if _DATABASE not in vars(owner):
        is_class = isinstance(owner, type)
        setattr(owner, _DATABASE, connect() if is_class else _database_of(type(owner)).copy())
    db: Database = vars(owner)[_DATABASE]
    return db


def _wrap(function: Any, scope: OpenScope) -> Any:
    """A function of the same kind, whose body runs from start to end inside the scope."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with scope(*args):
            return function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with scope(*args):
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        with scope(*args):
            return (yield from function(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        with scope(*args):
            async for value in function(*args, **kwargs):
                yield value

    for is_of_kind, wrapper in (
        (inspect.iscoroutinefunction, coroutine),
        (inspect.isgeneratorfunction, generator),
        (inspect.isasyncgenfunction, async_generator),
    ):
        if is_of_kind(function):
            return wraps(function)(wrapper)
    return wraps(function)(call)


def _wrap_xunit(function: Any, scope: OpenScope) -> Any:
    """pytest decides what to pass to these by counting the parameters of the wrapper itself."""

    @wraps(function)
    def call(owner: Any, method: Any = None) -> Any:
        with scope(owner):
            return function(*(owner, method)[: function.__code__.co_argcount])

    return call
