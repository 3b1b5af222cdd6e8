"""ExecuteStatement."""

from partiql.engine.dynamodb.partiql.dialect import Checked
from partiql.engine.dynamodb.partiql.paging import Pager
from partiql.engine.dynamodb.partiql.prepare import PARAMETERS, STATEMENT, check_parameters, prepare
from partiql.engine.dynamodb.partiql.read_plan import ReadPlan, plan_read
from partiql.engine.dynamodb.partiql.write_plan import check_returning, plan_write, returned_rows
from partiql.engine.dynamodb.shapes import (
    FLAG,
    RETURN_CAPACITY,
    RETURN_ON_FAILURE,
    check_request,
    integer,
    structure,
    text,
)
from partiql.engine.errors import DynamoDBError, ResourceNotFoundException, ValidationException
from partiql.engine.storage.records import decode_record, uncollected
from partiql.engine.tables.capacity import Capacity
from partiql.engine.tables.local import LocalBackend
from partiql.engine.values.model import Args, Json

EXECUTE_STATEMENT = structure(
    Statement=STATEMENT,
    Parameters=PARAMETERS,
    Limit=integer(1),
    ReturnConsumedCapacity=RETURN_CAPACITY,
    ReturnValuesOnConditionCheckFailure=RETURN_ON_FAILURE,
    ConsistentRead=FLAG,
    NextToken=text(1, 32768),
)
_PAGE_MEMBERS = frozenset(("Limit", "NextToken", "ReturnConsumedCapacity"))


def execute_statement(backend: LocalBackend, request: Json) -> Json:
    check_request(EXECUTE_STATEMENT, request)
    written = request["Statement"]
    parameters = check_parameters(written, request.get("Parameters"))
    template, statement, args = prepare(backend, written, parameters)
    try:
        if statement.kind != "SELECT":
            return backend.atomically(lambda: _write(backend, statement, args, request))
        if _PAGE_MEMBERS.isdisjoint(request) and (found := _get(backend, statement.plan, args)):
            return found
        with backend.snapshot:
            pager = Pager(backend.store, plan_read(backend, statement), args, request)
            return uncollected(pager.page)
    except DynamoDBError as error:
        template.relocate(error, written)
        raise


def _get(backend: LocalBackend, plan: ReadPlan | None, args: Args) -> Json | None:
    """The response, if the plan of last time is one plain get and still fits its table."""
    if plan is None or (key := plan.whole_key(args)) is None:
        return None
    try:
        table, record = backend.get(plan.table.name, key)
    except (ResourceNotFoundException, ValidationException):
        return None  # The pager has PartiQL's words for it.
    if table.primary.space != plan.index.space:
        return None
    if record is None:
        return {"Items": []}
    item = decode_record(record)[1]
    return {"Items": [plan.project(item) if plan.project else item]}


def _write(backend: LocalBackend, statement: Checked, args: Args, request: Json) -> Json:
    check_returning(statement.kind, statement.returning)
    plan = plan_write(backend, statement)
    write = plan.write(plan.subject(args), args)
    write.return_old_on_failure = request.get("ReturnValuesOnConditionCheckFailure") == "ALL_OLD"
    change = backend.apply(backend.evaluate(write))
    response: Json = {"Items": returned_rows(statement.returning, statement.actions, change)}
    if capacity := Capacity.if_wanted(request):
        capacity.charge_write(change)
        (response["ConsumedCapacity"],) = capacity.report(request)
    return response
