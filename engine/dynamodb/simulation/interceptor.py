"""Where `fail_next`, `simulate` and `record` meet DynamoDB's operations.

While none of them is in use the backend has no interceptor, so they cost nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import RLock

from msgspec import Struct

from partiql.engine.dynamodb.atomic import failure_units
from partiql.engine.dynamodb.operations.registry import OPERATIONS, find_operation
from partiql.engine.dynamodb.simulation.faults import (
    ERROR_CLASSES,
    LOST_REPLY,
    cancel_for_conflict,
    service_error,
)
from partiql.engine.dynamodb.simulation.simulation import Settings, SimulatedRequest, Simulation
from partiql.engine.dynamodb.simulation.targets import (
    ITEM_OPERATIONS,
    TRANSACTIONS,
    Target,
    find_targets,
)
from partiql.engine.errors import (
    ConditionalCheckFailedException,
    DuplicateItemException,
    DynamoDBError,
    TransactionCanceledException,
)
from partiql.engine.tables.capacity import Charge
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.writes import Change, Kind, Write, index_changes
from partiql.engine.values.model import Json
from partiql.grammar.syntax_errors import near_miss

_CANCELED = TransactionCanceledException.__name__


class Trace(Struct):
    """What one call asked for, did and got."""

    operation: str
    request: Json
    targets: list[Target]
    charges: list[Charge] = []
    writes: set[Kind] = set()
    response: Json = {}
    error: DynamoDBError | None = None

    def charge(self, charge: Charge) -> None:
        self.charges.append(charge)


class _Failure(Struct, eq=False):
    operation: str
    code: str
    times: int
    table: str | None
    applied: bool


class _RequestBackend(LocalBackend):
    """The backend as one request sees it. The extended dialect keeps the plain one."""

    def __init__(self, backend: LocalBackend, request: SimulatedRequest, trace: Trace) -> None:
        vars(self).update(vars(backend))
        self.reader = self._request = request
        self.meters = request.meters
        self._trace = trace

    def evaluate(self, write: Write) -> Change:
        table = write.table
        self._trace.writes.add(write.kind)
        try:
            change = super().evaluate(write)
        except (ConditionalCheckFailedException, DuplicateItemException):
            self._request.admit(table, write.key, [table.primary], "Write")
            units = failure_units(self, write)
            self.reader.charge(None, Charge(table, table.primary, "write", 0, units))
            raise
        # A global index that lacks capacity holds up the writes that would change it.
        indexes = [table.primary, *(index for index, _, _ in index_changes(change))]
        self._request.admit(table, write.key, indexes, "Write")
        return change


class Interceptor:
    def __init__(self, backend: LocalBackend) -> None:
        self._backend = backend
        self._failures: list[_Failure] = []
        self._simulations: list[Simulation] = []
        """Those of the open blocks. Only the innermost, which is the last, applies."""
        self._observers: list[Callable[[Trace], None]] = []
        self._calm = Simulation(Settings())
        """Disturbs nothing. It applies while only `fail_next` or `record` is in use."""
        self._lock = RLock()

    def fail_next(
        self, operation: str, code: str, times: int, table: str | None, applied: bool
    ) -> None:
        for name, known, what in (
            (operation, OPERATIONS, "an operation"),
            (code, ERROR_CLASSES, "an error code"),
        ):
            if name not in known:
                close = near_miss(str(name), known)
                hint = f". Did you mean {close}?" if close else ""
                raise ValueError(f"{name!r} is not {what} of DynamoDB{hint}")
        if code == _CANCELED and (operation not in TRANSACTIONS or applied):
            raise ValueError("Only a transaction can be canceled, and then it is not applied")
        if type(times) is not int or times < 1:
            raise ValueError(f"times must be a whole number above 0: got {times!r}")
        with self._changing():
            applied = applied or code == LOST_REPLY
            self._failures.append(_Failure(operation, code, times, table, applied))

    @contextmanager
    def simulating(self, settings: Settings) -> Iterator[Simulation]:
        simulation = Simulation(settings)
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
            self._fail_if_due(trace, applied=False)
            trace.response = self._run(backend, trace)
            self._fail_if_due(trace, applied=True)
        except DynamoDBError as error:
            trace.error = error
            raise
        finally:
            for observer in list(self._observers):
                observer(trace)
            trace.error = None  # Its traceback leads back to this frame.
        return trace.response

    def _run(self, backend: LocalBackend, trace: Trace) -> Json:
        name, request, simulation = trace.operation, trace.request, self.simulation
        operation = find_operation(name)
        if name not in ITEM_OPERATIONS:
            table = trace.targets[0].table if trace.targets else ""
            return simulation.run(name, request, table, partial(operation, backend))
        if not trace.targets:
            return operation(backend, request)  # It is malformed.
        simulated = SimulatedRequest(simulation, name, trace.targets, [*backend.meters, trace])
        backend = _RequestBackend(backend, simulated, trace)
        if simulation is not self._calm:
            backend.watcher = simulation.note_commit
        return simulated.run(partial(operation, backend, request))

    def _fail_if_due(self, trace: Trace, applied: bool) -> None:
        if not self._failures:
            return
        tables = [target.table for target in trace.targets]
        with self._changing():
            due = (f for f in self._failures if f.table is None or f.table in tables)
            failure = next((f for f in due if f.operation == trace.operation), None)
            if failure is None or failure.applied != applied:
                return
            failure.times -= 1
            if not failure.times:
                self._failures.remove(failure)
        position = tables.index(failure.table) if failure.table else 0
        if failure.code == _CANCELED:
            cancel_for_conflict(len(tables) or 1, position)
        raise service_error(failure.code, trace.targets[position] if tables else None)
