"""Sends one request: within the rate limits, again if that is safe, and never a write twice."""

from collections import Counter
from threading import Event

from partiql.engine.errors import (
    DynamoDBError,
    ProvisionedThroughputExceededException,
    ReadOnlyError,
    StorageError,
)
from partiql.engine.statement_cache import lookup
from partiql.engine.values.model import Json
from partiql.grammar.statements import Select
from partiql.remote.endpoint import Endpoint
from partiql.remote.failures import (
    FAILURES,
    Fate,
    ForeignReply,
    fate_of,
    our_error,
    unknown_outcome,
)
from partiql.remote.pacing import Pace, back_off

WITH_UNITS = {"ReturnConsumedCapacity": "TOTAL"}

_ATTEMPTS = {Fate.REFUSED: 1, Fate.THROTTLED: 12, Fate.UNSENT: 3, Fate.LOST: 4}
_READS = ("Get", "BatchGet", "TransactGet", "Query", "Scan", "Describe", "List")
_ON_ITEMS = ("Item", "Items", "Query", "Scan", "Statement", "Transaction")


class Client:
    def __init__(self, endpoint: Endpoint, read_only: bool, reads: Pace, writes: Pace) -> None:
        self.endpoint = endpoint
        self.read_pace = reads
        self.write_pace = writes
        self._read_only = read_only
        self._is_closed = False

    def send(
        self, operation: str, request: Json, stop: Event | None = None, items: int = 1
    ) -> Json:
        """`stop` ends any wait. `items` is how many the request names, to guess its cost."""
        if self._is_closed:
            raise StorageError("The database is closed")
        writes = is_write(operation, request)
        if writes:
            self.check_writable()
        if not is_on_items(operation):
            return self._persist(operation, request, writes, stop)
        pace = self.write_pace if writes else self.read_pace
        pace.take(items, stop)
        response = self._persist(operation, request, writes, stop)
        pace.correct((units_of(response) or items) - items)
        return response

    def check_writable(self) -> None:
        if self._read_only:
            raise ReadOnlyError(f"{self.endpoint.location} is open read-only")

    def close(self) -> None:
        self._is_closed = True
        self.endpoint.close()

    def _persist(self, operation: str, request: Json, writes: bool, stop: Event | None) -> Json:
        failures: Counter[Fate] = Counter()
        while True:
            try:
                return self._send_once(operation, request)
            except FAILURES as failure:
                fate, error = fate_of(failure), our_error(failure, operation, self.endpoint)
            except KeyboardInterrupt as interrupt:
                if writes:
                    interrupt.add_note(f"{operation} was under way, so its outcome is unknown.")
                raise
            if writes and fate is Fate.LOST:
                raise unknown_outcome(operation, error)
            failures[fate] += 1
            if failures[fate] >= _ATTEMPTS[fate]:
                raise error
            back_off(failures.total() - 1, stop)

    def _send_once(self, operation: str, request: Json) -> Json:
        response: Json = self.endpoint.method(operation)(**request)
        if "json" not in response["ResponseMetadata"]["HTTPHeaders"].get("content-type", ""):
            raise ForeignReply(f"{self.endpoint.location} answered, but not as DynamoDB")
        return response


def wait_to_resend(fruitless: int, stop: Event | None) -> None:
    """Before a batch's unprocessed part goes again, after so many replies that did none of it."""
    if fruitless >= _ATTEMPTS[Fate.THROTTLED]:
        raise ProvisionedThroughputExceededException("The endpoint keeps leaving items unprocessed")
    back_off(fruitless, stop)


def units_of(response: Json) -> float:
    consumed = response.get("ConsumedCapacity", [])
    entries = consumed if isinstance(consumed, list) else [consumed]
    return float(sum(entry.get("CapacityUnits", 0) for entry in entries))


def is_on_items(operation: str) -> bool:
    return operation.endswith(_ON_ITEMS)


def is_write(operation: str, request: Json) -> bool:
    """Whatever is not known to be a read counts as a write."""
    if "Execute" not in operation:
        return not operation.startswith(_READS)
    member = "TransactStatements" if operation == "ExecuteTransaction" else "Statements"
    entries = [request] if operation == "ExecuteStatement" else request.get(member)
    return not (isinstance(entries, list | tuple) and all(map(_is_select, entries)))


def _is_select(entry: object) -> bool:
    text = entry.get("Statement") if isinstance(entry, dict) else None
    try:
        return isinstance(text, str) and isinstance(lookup(text)[0].statement, Select)
    except DynamoDBError:
        return False
