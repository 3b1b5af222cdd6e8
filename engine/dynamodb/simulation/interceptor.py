"""Where `fail_next`, `simulate` and `record` meet DynamoDB's operations.

While none of them is in use the backend has no interceptor, so they cost nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import RLock
from typing import Any

from partiql.engine.dynamodb.atomic import failure_units
from partiql.engine.dynamodb.operations.registry import find_operation
from partiql.engine.dynamodb.simulation.failures import FailingCall, Failure
from partiql.engine.dynamodb.simulation.simulation import Settings, SimulatedRequest, Simulation
from partiql.engine.dynamodb.simulation.targets import ITEM_OPERATIONS, Trace, find_targets
from partiql.engine.errors import (
    BusyError,
    ConditionalCheckFailedException,
    DuplicateItemException,
    DynamoDBError,
)
from partiql.engine.tables.capacity import Charge
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.reads import Reader
from partiql.engine.tables.writes import Change, Write, index_changes
from partiql.engine.values.model import Item, Json


class _TracedBackend(LocalBackend):
    """The backend as one request sees it. The extended dialect keeps the plain one."""

    def __init__(self, backend: LocalBackend, reader: Reader, trace: Trace) -> None:
        self.__dict__ = vars(backend) | {"reader": reader, "meters": reader.meters}
        self._trace = trace

    def evaluate(self, write: Write) -> Change:
        table, request = write.table, self.reader
        self._trace.writes.add(write.kind)
        try:
            if not isinstance(request, SimulatedRequest):
                return super().evaluate(write)
            old = partial(self._stored, write) if write.return_old_on_failure else None
            request.failing.visit(table.name, table.primary, write.key, old)
            change = super().evaluate(write)
        except (ConditionalCheckFailedException, DuplicateItemException):
            if isinstance(request, SimulatedRequest):
                request.admit(table, write.key, [table.primary], "Write")
            units = failure_units(self, write)
            request.charge(None, Charge(table, table.primary, "write", 0, units))
            raise
        # A global index that lacks capacity holds up the writes that would change it.
        indexes = [table.primary, *(index for index, _, _ in index_changes(change))]
        request.admit(table, write.key, indexes, "Write")
        return change

    def _stored(self, write: Write) -> Item | None:
        return super().evaluate(Write("check", write.table, write.key, write.item)).old


class Interceptor:
    def __init__(self, backend: LocalBackend) -> None:
        self._backend = backend
        self._failures: list[Failure] = []
        self._simulations: list[Simulation] = []
        """Those of the open blocks. Only the innermost, which is the last, applies."""
        self._observers: list[Callable[[Trace], None]] = []
        self._calm = Simulation(Settings(), backend.clock)
        """Disturbs nothing. It applies while only `fail_next` is in use."""
        self._lock = RLock()

    def fail_next(self, *arguments: Any) -> None:
        """They are the fields of a `Failure`."""
        with self._changing():
            self._failures.append(Failure(*arguments))

    def take_unfired(self) -> list[str]:
        """Forget the failures that have struck no call, and describe them."""
        with self._changing():
            unfired = [str(failure) for failure in self._failures if not failure.has_fired]
            self._failures = [failure for failure in self._failures if failure.has_fired]
        return unfired

    def check_fired(self) -> None:
        """A test whose `fail_next` struck no call has not tested what it meant to."""
        __tracebackhide__ = True
        if unfired := self.take_unfired():
            raise AssertionError(f"{' and '.join(unfired)} never fired")

    @contextmanager
    def simulating(self, settings: Settings) -> Iterator[Simulation]:
        simulation = Simulation(settings, self._backend.clock)
        with self._changing():
            for outer in self._simulations:
                outer.settle()
            self._simulations.append(simulation)
        try:
            yield simulation
        finally:
            with self._changing():
                self._simulations.remove(simulation)

    @contextmanager
    def observing(self, observer: Callable[[Trace], None]) -> Iterator[None]:
        with self._changing():
            self._observers.append(observer)
        try:
            yield
        finally:
            with self._changing():
                self._observers.remove(observer)

    @property
    def simulation(self) -> Simulation:
        return next(reversed(self._simulations), self._calm)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            yield
            backend, simulation = self._backend, self.simulation
            is_in_use = self._failures or self._simulations or self._observers
            backend.interceptor = self._call if is_in_use else None
            backend.is_waiting = (
                simulation.delays.is_waiting if simulation.settings.delays else None
            )
            # Chaos spares `db.sql()` and `db.load()`: a test arranges its data with them.
            watches_all = self._simulations and not simulation.settings.chaos
            backend.watcher = simulation.note_commit if watches_all else None

    def _call(self, backend: LocalBackend, operation: str, request: Json) -> Json:
        trace = Trace(operation, request, find_targets(operation, request))
        try:
            if self._failures or self._simulations:
                trace.response = self._disturb(backend, trace)
            else:
                traced = _TracedBackend(backend, Reader([*backend.meters, trace]), trace)
                trace.response = find_operation(operation)(traced, request)
        except DynamoDBError as error:
            trace.error = error.code
            raise
        finally:
            if trace.error != BusyError.__name__:  # It never ran, and the server tries it again.
                for observer in list(self._observers):
                    observer(trace)
        return trace.response

    def _disturb(self, backend: LocalBackend, trace: Trace) -> Json:
        failing = FailingCall(self._failures, trace.operation, trace.targets)
        try:
            failing.start()
            try:
                response = self._run(backend, trace, failing)
            except DynamoDBError as error:
                failing.refused(is_retried=isinstance(error, BusyError))
                raise
            failing.finish()
        finally:
            if self._failures:
                with self._changing():
                    self._failures = [each for each in self._failures if not each.is_spent]
        return response

    def _run(self, backend: LocalBackend, trace: Trace, failing: FailingCall) -> Json:
        simulation, operation = self.simulation, find_operation(trace.operation)
        if trace.operation not in ITEM_OPERATIONS:
            return simulation.run(backend, trace, partial(operation, backend))
        if not trace.targets:
            return operation(backend, trace.request)  # It is malformed.
        simulated = SimulatedRequest(simulation, trace, failing, backend.meters)
        backend = _TracedBackend(backend, simulated, trace)
        if simulation is not self._calm:
            backend.watcher = simulation.note_commit
        return simulated.run(partial(operation, backend, trace.request))
