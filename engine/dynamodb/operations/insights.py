"""Contributor Insights of a table or a global index. Its state is kept, but nothing is measured.

The replies are those that the ack-api-quirks catalogue recorded.
"""

import time
from collections.abc import Iterator
from itertools import islice

from partiql.engine.dynamodb.descriptions import find_table, moment
from partiql.engine.dynamodb.settings import index_settings, is_waiting, with_index_settings
from partiql.engine.dynamodb.shapes import (
    NAME,
    check_request,
    control_request,
    enum,
    integer,
    required,
    text,
)
from partiql.engine.errors import ResourceNotFoundException
from partiql.engine.tables.catalog import NOT_FOUND, save_table
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Index, Table
from partiql.engine.values.model import Json

_INSIGHTS = "ContributorInsights"
"""In the settings of a table or an index: whether it is enabled, its mode, and the last change."""
_STATUS, _MODE = "ContributorInsightsStatus", "ContributorInsightsMode"
_ALL_KEYS = "ACCESSED_AND_THROTTLED_KEYS"
_MOST_LISTED = 100

_SUBJECT = {"TableName": required(NAME), "IndexName": NAME}
UPDATE_CONTRIBUTOR_INSIGHTS = control_request(
    **_SUBJECT,
    ContributorInsightsAction=required(enum("ENABLE", "DISABLE")),
    ContributorInsightsMode=enum(_ALL_KEYS, "THROTTLED_KEYS"),
)
DESCRIBE_CONTRIBUTOR_INSIGHTS = control_request(**_SUBJECT)
LIST_CONTRIBUTOR_INSIGHTS = control_request(
    TableName=NAME, NextToken=text(), MaxResults=integer(0, _MOST_LISTED)
)


def update_contributor_insights(backend: LocalBackend, request: Json) -> Json:
    request = check_request(UPDATE_CONTRIBUTOR_INSIGHTS, request)
    enabled = request["ContributorInsightsAction"] == "ENABLE"

    def update() -> Json:
        table, index = _find(backend, request)
        old = _state(table, index)
        mode = request.get(_MODE, _ALL_KEYS) if enabled else old.get("Mode")
        if (enabled, mode) == (old.get("Enabled", False), old.get("Mode")):
            return _summary(backend, table, index)
        state = {"Enabled": enabled, "Mode": mode, "Changed": time.time()}
        table = with_index_settings(table, index, ContributorInsights=state)
        save_table(backend.store, table)
        return _summary(backend, table, index) | {_STATUS: "ENABLING" if enabled else "DISABLING"}

    return backend.atomically(update)


def describe_contributor_insights(backend: LocalBackend, request: Json) -> Json:
    table, index = _find(backend, check_request(DESCRIBE_CONTRIBUTOR_INSIGHTS, request))
    description = _summary(backend, table, index)
    if state := _state(table, index):
        description["LastUpdateDateTime"] = moment(state["Changed"])
        if state["Enabled"]:
            description["ContributorInsightsRuleList"] = _rules(table, index, state)
    return description


def list_contributor_insights(backend: LocalBackend, request: Json) -> Json:
    request = check_request(LIST_CONTRIBUTOR_INSIGHTS, request)
    limit, start = request.get("MaxResults") or _MOST_LISTED, request.get("NextToken", "")
    with backend.snapshot() as view:
        names = [request["TableName"]] if "TableName" in request else view.table_names()
        summaries = (each for name in names for each in _enabled(view, find_table(view, name)))
        found = list(islice((each for each in summaries if _position(each) > start), limit + 1))
    response: Json = {"ContributorInsightsSummaries": found[:limit]}
    if len(found) > limit:
        response["NextToken"] = _position(found[limit - 1])
    return response


def _find(backend: LocalBackend, request: Json) -> tuple[Table, Index]:
    table = find_table(backend, request["TableName"])
    if (name := request.get("IndexName")) is None:
        return table, table.primary
    if (index := table.index(name)) is None or index.local:
        raise ResourceNotFoundException(
            f"{NOT_FOUND}: Index: {name} not found for table: {table.name}"
        )
    return table, index


def _state(table: Table, index: Index) -> Json:
    state: Json = index_settings(table, index).get(_INSIGHTS, {})
    return state


def _summary(backend: LocalBackend, table: Table, index: Index) -> Json:
    state = _state(table, index)
    verb = "ENABL" if state.get("Enabled") else "DISABL"
    status = verb + ("ING" if is_waiting(backend, state.get("Changed")) else "ED")
    summary = {
        "TableName": table.name,
        "IndexName": index.name,
        _STATUS: status,
        _MODE: state.get("Mode"),
    }
    return {member: value for member, value in summary.items() if value}


def _enabled(backend: LocalBackend, table: Table) -> Iterator[Json]:
    for index in sorted((table.primary, *table.indexes), key=lambda index: index.name or ""):
        if _state(table, index).get("Enabled"):
            yield _summary(backend, table, index)


def _position(summary: Json) -> str:
    """A space sorts before every character of a name, so a table comes before its indexes."""
    return f"{summary['TableName']} {summary.get('IndexName', '')}"


def _rules(table: Table, index: Index, state: Json) -> list[str]:
    """The partition and sort keys each have a rule for accesses (C) and for throttling (T)."""
    subject = "-".join(filter(None, (table.name, index.name)))
    return [
        f"DynamoDBContributorInsights-{key}{kind}-{subject}-{int(state['Changed'] * 1000)}"
        for key in (("PK", "SK") if index.sort else ("PK",))
        for kind in ("CT" if state["Mode"] == _ALL_KEYS else "T")
    ]
