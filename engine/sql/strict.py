"""A statement in DynamoDB's dialect, through ExecuteStatement and all its pages."""

from __future__ import annotations

from partiql.engine.dynamodb.partiql.dialect import ValidatedStatement
from partiql.engine.errors import DynamoDBError
from partiql.engine.expressions.paths import flat_name
from partiql.engine.sql.context import Selection
from partiql.engine.sql.operators import Batches, Run, Step
from partiql.engine.sql.result import Plan, RowShape
from partiql.engine.sql.verdict import Verdict
from partiql.engine.tables.backend import Backend
from partiql.engine.values.model import Args, Json, Value


class Forward(Step):
    statement: ValidatedStatement
    text: str
    parameters: list[Value]

    def rows(self, run: Run, wanted: int | None = None) -> Batches:
        is_read = self.statement.kind == "SELECT"
        request: Json = {"Statement": self.text, "ReturnConsumedCapacity": "TOTAL"}
        if self.parameters:
            request["Parameters"] = self.parameters
        if is_read and self.statement.index is None:
            request["ConsistentRead"] = True
        while True:
            response = run.source.call("ExecuteStatement", request)
            units = response.get("ConsumedCapacity", {}).get("CapacityUnits", 0.0)
            if is_read:
                run.stats.read_units += units
            else:
                run.stats.write_units += units
                run.stats.items_written = 1
            yield response.get("Items", [])
            if not response.get("NextToken"):
                return
            request = {**request, "NextToken": response["NextToken"]}

    def explain(self, args: Args) -> list[str]:
        return ["ExecuteStatement"]


class StrictPlan(Plan):
    def __init__(self, verdict: Verdict, extended: Plan) -> None:
        self._verdict = verdict
        self._extended = extended

    @property
    def access(self) -> str:
        return self._verdict.action

    def __str__(self) -> str:
        return f"ExecuteStatement {self.access}".strip()

    def refusal(self) -> DynamoDBError | None:
        return self._verdict.refusal

    def advice(self) -> list[str]:
        return self._extended.advice()

    def empty_hint(self) -> str | None:
        return self._extended.empty_hint()


def forward(
    source: Backend, statement: ValidatedStatement, text: str, parameters: list[Value]
) -> Selection:
    step = Forward(statement, text, parameters)
    if statement.columns or not (statement.kind == "SELECT" or statement.returning):
        return Selection(step, RowShape(list(map(flat_name, statement.columns))))
    table = source.describe(statement.table)
    index = table.index(statement.index) if statement.index else None
    return Selection(step, RowShape((), True, table.entry_key_names(index or table.primary)))
