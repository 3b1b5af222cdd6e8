"""`db.sql(strict=True)`: a statement in DynamoDB's own dialect, with the results of `db.sql()`."""

from __future__ import annotations

from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement
from partiql.engine.dynamodb.partiql.plans import DryRun, returned_rows
from partiql.engine.execution import Execution
from partiql.engine.executor.operators import Batches
from partiql.engine.executor.row_shapes import NO_ROWS, RowShape
from partiql.engine.expressions.paths import flat_name
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Json


def accepted(run: Execution) -> DryRun:
    """What DynamoDB would do with the request. If DynamoDB would refuse it, so does this."""
    verdict = run.dry_run()
    if verdict.refusal:
        raise verdict.refusal
    return verdict


def start_strictly(run: Execution) -> tuple[str, RowShape, Batches]:
    """The statement's kind, the shape of its rows, and the rows, which do the work when taken."""
    verdict = accepted(run)
    statement = verdict.statement
    assert statement
    # ExecuteStatement does not say what it changed, so we write the item ourselves where we can.
    if verdict.write and (run.backend.is_exact or run.on_write):
        batches = _written(run, statement, verdict.write)
    else:
        batches = _forwarded(run, statement)
    return str(statement.kind), _shape(run, statement), batches


def _shape(run: Execution, statement: ValidatedStatement) -> RowShape:
    if statement.columns:
        return RowShape(columns=tuple(map(flat_name, statement.columns)))
    if not (statement.kind == "SELECT" or statement.returning):
        return NO_ROWS
    table = run.backend.describe(statement.table)
    index = table.index(statement.index) if statement.index else None
    is_whole = not statement.returning or statement.returning.scope == "ALL"
    keys = table.entry_key_names(index or table.primary) if is_whole else ()
    return RowShape(open_columns=True, key_names=keys)


def _written(run: Execution, statement: ValidatedStatement, write: Write) -> Batches:
    change = run.backend.write(write, run.stats, needs_old=True)
    run.unscanned = [change.old] if change.old else None
    if run.on_write and change.new is not change.old:
        run.on_write(change.table.name, change.old, change.new)
    yield list(zip(returned_rows(statement.returning, statement.actions, change)))


def _forwarded(run: Execution, statement: ValidatedStatement) -> Batches:
    """Sends the statement as an ExecuteStatement request, once for each of its pages."""
    is_select, stats = statement.kind == "SELECT", run.stats
    request: Json = {"Statement": run.request.statement_text, "ReturnConsumedCapacity": "TOTAL"}
    if run.request.parameters:
        request["Parameters"] = run.request.parameters
    if is_select and statement.index is None:
        request["ConsistentRead"] = True
    while True:
        response = run.backend.call("ExecuteStatement", request)
        units = response.get("ConsumedCapacity", {}).get("CapacityUnits", 0.0)
        if is_select:
            stats.read_units += units
        else:
            stats.write_units += units
            stats.items_written = 1
        items = response.get("Items", [])
        # `a.b` comes back as `b`, so such rows would lead to a false warning that no item has `a`.
        are_names_kept = not (any(items) and any(path.steps for path in statement.columns))
        if items and is_select and are_names_kept:
            run.unscanned = run.unscanned or items
        yield list(zip(items))
        if not response.get("NextToken"):
            return
        request = {**request, "NextToken": response["NextToken"]}
