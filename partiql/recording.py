"""What `db.record()` lists: each call with its access path, the items it read and its cost."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from partiql.engine.dynamodb.expressions.parameters import read_clauses
from partiql.engine.dynamodb.simulation.traces import Target, Trace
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


class RecordedCall(Struct, eq=False):
    """One operation of DynamoDB, or one `db.sql()`, whose figures grow as its rows are read."""

    operation: str
    request: Json
    _stats: Stats
    error: str | None = None
    table: str | None = None
    """If there are several: the first, or for `db.sql()` the one read in the costliest way."""
    index: str | None = None
    access: str | None = None
    """`get`, `query`, `scan`, `search`, `put`, `update`, `delete`, or `write` for a mix."""
    advice: str | None = None
    """For a scan: the index or the rewrite that would avoid it."""
    targets: Sequence[Target] = ()
    """The tables and indexes that it names: one for each entry of a batch or transaction."""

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


def describe_operation(trace: Trace, preview: Callable[..., Preview]) -> RecordedCall:
    """`preview` is the database's, whose planner gives the advice for a scan."""
    stats = Stats(items_returned=count_items(trace.response))
    for charge in trace.charges:
        stats.charge(charge)
    call = RecordedCall(trace.operation, trace.request, stats, trace.error, targets=trace.targets)
    if trace.targets:
        call.table, call.index = trace.targets[0].table or None, trace.targets[0].index
    accesses = {charge.access for charge in trace.charges}
    if kinds := (trace.writes - {"check"}):
        call.access = kinds.pop() if len(kinds) == 1 else "write"
    else:
        call.access = next((access for access in _COSTLIEST_FIRST if access in accesses), None)
    if call.access == "scan":
        with suppress(DynamoDBError):
            plan = preview(*_as_statement(call)).plan
            call.advice = " ".join(plan.advice(classic=call.operation == "Scan")) or None
    return call


def record_statement(
    recorders: list[Callable[[RecordedCall], None]], text: str, run: Callable[[], Result]
) -> Result:
    """Run a `db.sql()`, and give each recorder its call, also if the statement is refused."""
    call = RecordedCall("sql", {"Statement": text}, Stats())
    try:
        result = run()
        call._stats = result.stats
        if not result.kind.startswith("EXPLAIN") and (paths := result.plan.access_paths):
            path = min(paths, key=lambda path: _COSTLIEST_FIRST.index(path.kind))
            call.table, call.index = path.table, path.index
            call.access = _WRITES.get(result.kind, "get") if path.kind == "get" else path.kind
        if call.access == "scan":
            call.advice = " ".join(result.plan.advice()) or None
        return result
    except DynamoDBError as error:
        call.error = error.code
        raise
    finally:
        for record in list(recorders):
            record(call)


def count_items(response: Json) -> int:
    if "Count" in response or "Items" in response:
        return int(response.get("Count") or len(response.get("Items", ())))
    entries = response.get("SearchResults") or response.get("Responses", [response])
    if isinstance(entries, dict):
        return sum(map(len, entries.values()))
    return sum("Item" in entry for entry in entries)


def _as_statement(call: RecordedCall) -> tuple[str, list[Any]]:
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
