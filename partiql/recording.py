"""What `db.record()` lists: each call with its access path, the items it read and its cost."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from partiql.engine.dynamodb.expressions.parameters import read_clauses
from partiql.engine.dynamodb.simulation.targets import Target, Trace
from partiql.engine.errors import DynamoDBError
from partiql.engine.explain import Preview
from partiql.engine.tables.backend import Stats
from partiql.engine.values.model import Json
from partiql.engine.values.plain import to_python
from partiql.engine.values.validation import check_value
from partiql.grammar.printer import to_sql
from partiql.result import Result

_WRITES = {"INSERT": "put", "UPSERT": "put", "UPDATE": "update", "DELETE": "delete"}
_COSTLIEST_FIRST = ("scan", "search", "query", "get", "put")
_SHOWN = (
    *("operation", "table", "index", "access", "items_read", "items_returned"),
    *("read_units", "write_units", "error"),
)


class Call:
    """One operation of DynamoDB, or one `db.sql()`, whose figures grow as its rows are read."""

    table: str | None = None
    """Of several, the one with the costliest access path, or else the first."""
    index: str | None = None
    access: str | None = None
    """`get`, `query`, `scan`, `search`, `put`, `update`, `delete`, or `write` for a mix."""
    advice: str | None = None
    """For a scan: the index or the rewrite that would avoid it."""
    targets: Sequence[Target] = ()
    """The tables and indexes that it names: one for each entry of a batch or transaction."""

    def __init__(self, operation: str, request: Json, stats: Stats, error: str | None) -> None:
        self.operation = operation
        self.request = request
        self.error = error
        self._stats = stats

    @property
    def items_read(self) -> int:
        return self._stats.items_read

    @property
    def items_returned(self) -> int:
        return self._stats.items_returned

    @property
    def read_units(self) -> float:
        return self._stats.read_units

    @property
    def write_units(self) -> float:
        return self._stats.write_units

    @property
    def source(self) -> str:
        """The table, or `table.index`."""
        return ".".join(filter(None, (self.table, self.index)))

    def as_dict(self) -> Json:
        return {name: getattr(self, name) for name in (*_SHOWN, "advice", "request")}

    def __repr__(self) -> str:
        values = ((name, getattr(self, name)) for name in _SHOWN)
        return f"Call({', '.join(f'{name}={value!r}' for name, value in values if value)})"


class Recorder:
    def __init__(
        self,
        preview: Callable[[str, list[Any]], Preview],
        on_call: Callable[[Call], object] | None,
    ) -> None:
        self.calls: list[Call] = []
        self._preview = preview
        self._on_call = on_call

    def add_operation(self, trace: Trace) -> None:
        stats = Stats(items_returned=count_items(trace.response))
        for charge in trace.charges:
            stats.charge(charge)
        call = Call(trace.operation, trace.request, stats, trace.error)
        call.targets = trace.targets
        if trace.targets:
            call.table, call.index = trace.targets[0].table or None, trace.targets[0].index
        accesses = {charge.access for charge in trace.charges}
        if kinds := (trace.writes - {"check"}):
            call.access = kinds.pop() if len(kinds) == 1 else "write"
        else:
            call.access = next((access for access in _COSTLIEST_FIRST if access in accesses), None)
        if call.access == "scan":
            with suppress(DynamoDBError):
                plan = self._preview(*_as_statement(call)).plan
                call.advice = " ".join(plan.advice(classic=call.operation == "Scan")) or None
        self._add(call)

    def add_statement(self, text: str, outcome: Result | DynamoDBError) -> None:
        if isinstance(outcome, DynamoDBError):
            self._add(Call("sql", {"Statement": text}, Stats(), outcome.code))
            return
        call = Call("sql", {"Statement": text}, outcome.stats, None)
        paths = [] if outcome.kind.startswith("EXPLAIN") else outcome.plan.access_paths
        if paths:
            path = min(paths, key=lambda path: _COSTLIEST_FIRST.index(path.kind))
            call.access, call.table, call.index = path.kind, path.table, path.index
        if call.access == "scan":
            call.advice = " ".join(outcome.plan.advice()) or None
        elif call.access == "get":
            call.access = _WRITES.get(outcome.kind, "get")
        self._add(call)

    def _add(self, call: Call) -> None:
        self.calls.append(call)
        if self._on_call:
            self._on_call(call)


def record_statement(recorders: list[Recorder], text: str, run: Callable[[], Result]) -> Result:
    try:
        result = run()
    except DynamoDBError as error:
        for recorder in list(recorders):
            recorder.add_statement(text, error)
        raise
    for recorder in list(recorders):
        recorder.add_statement(text, result)
    return result


def count_items(response: Json) -> int:
    if "Count" in response or "Items" in response:
        return int(response.get("Count") or len(response.get("Items", ())))
    entries = response.get("SearchResults") or response.get("Responses", [response])
    if isinstance(entries, dict):
        return sum(map(len, entries.values()))
    return sum("Item" in entry for entry in entries)


def _as_statement(call: Call) -> tuple[str, list[Any]]:
    """A scan as the SELECT that the planner can give advice on."""
    request = call.request
    if "Statement" in request:
        values = request.get("Parameters") or []
        return request["Statement"], [to_python(check_value(value)[0]) for value in values]
    source = ".".join(f'"{name}"' for name in (call.table, call.index) if name)
    clauses = read_clauses(request)
    condition = clauses.condition and clauses.condition.condition
    where = f" WHERE {to_sql(condition, clauses.args)}" if condition else ""
    return f"SELECT * FROM {source}{where}", []
