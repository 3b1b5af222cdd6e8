"""Runs each of DynamoDB's operations while `fail_next`, `simulate` or `record` is in use.

At other times the backend has no interceptor, so these features cost nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from threading import RLock
from typing import Any, TypeVar

from partiql.engine.dynamodb.operations.registry import find_operation
from partiql.engine.dynamodb.requests import ITEM_OPERATIONS
from partiql.engine.dynamodb.responses import failure_units
from partiql.engine.dynamodb.simulation.faults import FailureInjector, PlannedFailure
from partiql.engine.dynamodb.simulation.simulation import Settings, SimulatedRequest, Simulation
from partiql.engine.dynamodb.simulation.traces import Trace
from partiql.engine.errors import (
    BusyError,
    ConditionalCheckFailedException,
    DuplicateItemException,
    DynamoDBError,
)
from partiql.engine.tables.capacity import Charge, Meter
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.reads import Reader
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Change, Write
from partiql.engine.values.model import Json

T = TypeVar("T")
_FAILED_CONDITIONS = ConditionalCheckFailedException, DuplicateItemException


class Interceptor:
    def __init__(self, backend: LocalBackend) -> None:
        self._backend = backend
        self._failures: list[PlannedFailure] = []
        self._simulations = [Simulation(Settings(), backend.clock)]
        """Only the last applies. The first disturbs nothing, and serves `fail_next` by itself."""
        self._observers: list[Callable[[Trace], None]] = []
        self._lock = RLock()

    def fail_next(self, *arguments: Any) -> None:
        """The arguments are the fields of a `PlannedFailure`."""
        with self._updating():
            self._failures.append(PlannedFailure(*arguments))

    def take_unfired(self) -> list[str]:
        """Forget the planned failures that have failed no call yet, and describe them."""
        with self._updating():
            unfired = [str(failure) for failure in self._failures if not failure.has_fired]
            self._failures = [failure for failure in self._failures if failure.has_fired]
        return unfired

    def check_fired(self) -> None:
        """A test whose `fail_next` failed no call has not tested what it meant to."""
        __tracebackhide__ = True
        if unfired := self.take_unfired():
            raise AssertionError(f"{' and '.join(unfired)} never fired")

    @contextmanager
    def simulating(self, settings: Settings) -> Iterator[Simulation]:
        self._simulations[-1].settle()
        with self._adding(self._simulations, Simulation(settings, self._backend.clock)) as added:
            yield added

    def observing(self, observer: Callable[[Trace], None]) -> AbstractContextManager[object]:
        """For a `with` block in which `observer` is given the trace of each call as it ends."""
        return self._adding(self._observers, observer)

    @contextmanager
    def _adding(self, members: list[T], member: T) -> Iterator[T]:
        with self._updating():
            members.append(member)
        try:
            yield member
        finally:
            with self._updating():
                members.remove(member)

    @contextmanager
    def _updating(self) -> Iterator[None]:
        """After the block, give the backend the hooks that are now needed, and no others."""
        with self._lock:
            yield
            backend, simulation = self._backend, self._simulations[-1]
            settings, is_simulating = simulation.settings, len(self._simulations) > 1
            is_in_use = self._failures or is_simulating or self._observers
            backend.interceptor = self._call if is_in_use else None
            backend.is_waiting = simulation.delays.is_waiting if settings.delays else None
            # Under chaos, `db.sql()` and `db.load()` do not lag, since tests set up data with them.
            watches_all = is_simulating and not settings.chaos
            backend.watcher = simulation.note_commit if watches_all else None

    def _call(self, backend: LocalBackend, operation: str, request: Json) -> Json:
        trace = Trace(operation, request)
        try:
            if self._failures or len(self._simulations) > 1:
                injector = FailureInjector(list(self._failures), trace)
                trace.response = injector.run(partial(self._simulate, backend, trace, injector))
            else:
                traced = _TracedBackend(backend, Reader([*backend.meters, trace]), trace)
                trace.response = find_operation(operation)(traced, request)
        except DynamoDBError as error:
            trace.error = error.code
            raise
        finally:
            if self._failures:
                with self._updating():
                    self._failures = [each for each in self._failures if not each.is_used_up]
            # A call that found the database busy never ran, and the server tries it again.
            if trace.error != BusyError.__name__:
                for observer in list(self._observers):
                    observer(trace)
        return trace.response

    def _simulate(self, backend: LocalBackend, trace: Trace, injector: FailureInjector) -> Json:
        simulation, operation = self._simulations[-1], find_operation(trace.operation)
        if trace.operation not in ITEM_OPERATIONS:
            return simulation.run_control(backend, trace, partial(operation, backend))
        if not trace.targets:
            return operation(backend, trace.request)  # The request is malformed, and is refused.
        request = SimulatedRequest(simulation, trace, injector, backend.meters)
        traced = _TracedBackend(backend, request, trace)
        traced.watcher = simulation.note_commit
        return request.run(partial(operation, traced, trace.request))


class _TracedBackend(LocalBackend):
    """A view of the backend for one request, which reports its reads and writes to the trace."""

    def __init__(self, backend: LocalBackend, reader: Reader, trace: Trace) -> None:
        self.__dict__ = vars(backend).copy()
        self.reader, self.meters = reader, reader.meters
        self._backend, self._trace = backend, trace

    def evaluate(self, write: Write) -> Change:
        self._trace.writes.add(write.kind)
        try:
            if isinstance(self.reader, SimulatedRequest):
                return self.reader.evaluate(write, super().evaluate)
            return super().evaluate(write)
        except _FAILED_CONDITIONS:
            units = failure_units(self._backend, write)  # AWS charges for a failed condition too.
            self.reader.charge(None, Charge(write.table, write.table.primary, "write", 0, units))
            raise

    def write_item(
        self, name: str, make: Callable[[Table], Write], meter: Meter | None, needs_old: bool
    ) -> Change:
        """A write that is only recorded takes the quick way, with the trace as its meter. If its
        condition fails, it is made again in the general way, which charges for the failure."""

        def make_and_note(table: Table) -> Write:
            write = make(table)
            self._trace.writes.add(write.kind)
            return write

        if meter is None and not isinstance(self.reader, SimulatedRequest):
            with suppress(*_FAILED_CONDITIONS):
                return self._backend.write_item(name, make_and_note, self._trace, needs_old)
        return super().write_item(name, make, meter, needs_old)
