"""Kinesis streaming destinations. They are kept and described, but no record is sent to one.

The states and refusals are those that the ack-api-quirks catalogue recorded. The wording for
Enable and Update is known only from emulators.
"""

import time
from collections.abc import Callable

from partiql.engine.dynamodb.descriptions import find_table
from partiql.engine.dynamodb.settings import is_waiting, with_settings
from partiql.engine.dynamodb.shapes import (
    NAME,
    check_request,
    control_request,
    enum,
    required,
    structure,
    text,
)
from partiql.engine.errors import ValidationException, invalid
from partiql.engine.tables.catalog import save_table
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Json

_DESTINATIONS = "KinesisDestinations"
"""In a table's settings: each stream's ARN, with its last change and its configuration."""
_PRECISION = "ApproximateCreationDateTimePrecision"
_ENABLE, _UPDATE = "EnableKinesisStreamingConfiguration", "UpdateKinesisStreamingConfiguration"
_SETTLED = {"ENABLING": "ACTIVE", "UPDATING": "ACTIVE", "DISABLING": "DISABLED"}

_DESTINATION = {"TableName": required(NAME), "StreamArn": required(text(37, 1024))}
_CONFIGURATION = structure(**{_PRECISION: enum("MILLISECOND", "MICROSECOND")})
ENABLE_KINESIS_STREAMING_DESTINATION = DISABLE_KINESIS_STREAMING_DESTINATION = control_request(
    **_DESTINATION, **{_ENABLE: _CONFIGURATION}
)
UPDATE_KINESIS_STREAMING_DESTINATION = control_request(**_DESTINATION, **{_UPDATE: _CONFIGURATION})
DESCRIBE_KINESIS_STREAMING_DESTINATION = control_request(TableName=required(NAME))

_Destinations = dict[str, Json]
"""As DescribeKinesisStreamingDestination gives them, by ARN."""


def enable_kinesis_streaming_destination(backend: LocalBackend, request: Json) -> Json:
    request = check_request(ENABLE_KINESIS_STREAMING_DESTINATION, request)
    configuration = request.get(_ENABLE, {})

    def enable(destinations: _Destinations) -> str | None:
        if any(each["DestinationStatus"] != "DISABLED" for each in destinations.values()):
            raise _wrong_state(
                "EnableKinesisStreamingDestination must be DISABLED or ENABLE_FAILED to perform "
                "ENABLE operation."
            )
        precision: str | None = configuration.get(_PRECISION)
        return precision

    return _change(backend, request, "ENABLING", enable) | {_ENABLE: configuration}


def update_kinesis_streaming_destination(backend: LocalBackend, request: Json) -> Json:
    request = check_request(UPDATE_KINESIS_STREAMING_DESTINATION, request)
    precision: str | None = request.get(_UPDATE, {}).get(_PRECISION)

    def update(destinations: _Destinations) -> str | None:
        if (destination := destinations.get(request["StreamArn"])) is None:
            raise _wrong_state(
                f"No streaming destination with streamArn: {request['StreamArn']} found for table "
                f"with tableName: {request['TableName']}"
            )
        _check_active(destination, "UPDATE")
        if precision in (None, destination.get(_PRECISION, "MILLISECOND")):
            raise invalid(f"{_UPDATE} must give another {_PRECISION} than the current one")
        return precision

    return _change(backend, request, "UPDATING", update) | {_UPDATE: {_PRECISION: precision}}


def disable_kinesis_streaming_destination(backend: LocalBackend, request: Json) -> Json:
    request = check_request(DISABLE_KINESIS_STREAMING_DESTINATION, request)
    if request.get(_ENABLE):
        raise invalid(f"{_ENABLE} cannot be given when a destination is disabled")

    def disable(destinations: _Destinations) -> str | None:
        destination = destinations.get(request["StreamArn"], {})
        _check_active(destination, "DISABLE")
        return destination.get(_PRECISION)

    return _change(backend, request, "DISABLING", disable)


def describe_kinesis_streaming_destination(backend: LocalBackend, request: Json) -> Json:
    name = check_request(DESCRIBE_KINESIS_STREAMING_DESTINATION, request)["TableName"]
    destinations = _destinations(backend, find_table(backend, name))
    return {"TableName": name, "KinesisDataStreamDestinations": list(destinations.values())}


def _change(
    backend: LocalBackend, request: Json, status: str, check: Callable[[_Destinations], str | None]
) -> Json:
    """Start a change of one destination. `check` may refuse it, and gives its new precision."""
    arn = request["StreamArn"]

    def save() -> Json:
        table = find_table(backend, request["TableName"])
        precision = check(_destinations(backend, table))
        changed = {arn: {"Status": status, "Changed": time.time(), _PRECISION: precision}}
        stored = table.settings.get(_DESTINATIONS, {}) | changed
        save_table(backend.store, with_settings(table, KinesisDestinations=stored))
        return {"TableName": table.name, "StreamArn": arn, "DestinationStatus": status}

    return backend.atomically(save)


def _destinations(backend: LocalBackend, table: Table) -> _Destinations:
    destinations = {}
    for arn, stored in table.settings.get(_DESTINATIONS, {}).items():
        status = stored["Status"]
        if not is_waiting(backend, stored["Changed"]):
            status = _SETTLED[status]
        destinations[arn] = {"StreamArn": arn, "DestinationStatus": status}
        if stored[_PRECISION]:
            destinations[arn][_PRECISION] = stored[_PRECISION]
    return destinations


def _check_active(destination: Json, verb: str) -> None:
    if destination.get("DestinationStatus") != "ACTIVE":
        raise _wrong_state(
            f"KinesisStreamingDestination must be ACTIVE to perform {verb} operation."
        )


def _wrong_state(detail: str) -> ValidationException:
    """AWS says "enable" whatever the operation."""
    return ValidationException(
        f"Table is not in a valid state to enable Kinesis Streaming Destination: {detail}"
    )
