"""The global tables of version 2017.11.29, and the auto scaling of replicas.

AWS has closed that version, so its operations have fixed replies (recorded). Replicas of the
current version are made by UpdateTable.
"""

from contextlib import suppress

from partiql.engine.dynamodb.definitions import BILLING_MODE, TABLE_CLASSES
from partiql.engine.dynamodb.replicas import REPLICAS
from partiql.engine.dynamodb.shapes import (
    FLAG,
    NAME,
    Shape,
    check_request,
    control_request,
    enum,
    integer,
    list_of,
    required,
    structure,
    text,
)
from partiql.engine.errors import (
    GlobalTableNotFoundException,
    ResourceNotFoundException,
    UnknownOperationException,
    ValidationException,
)
from partiql.engine.limits import MAX_GLOBAL_INDEXES
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Json

_GLOBAL_TABLE = {"GlobalTableName": required(NAME)}
_REGION = structure(RegionName=required(text()))
_UNITS = integer(1)
_AUTO_SCALING = structure(
    MinimumUnits=_UNITS,
    MaximumUnits=_UNITS,
    AutoScalingDisabled=FLAG,
    AutoScalingRoleArn=text(1, 1600),
    ScalingPolicyUpdate=structure(
        PolicyName=text(1, 256),
        TargetTrackingScalingPolicyConfiguration=required(
            structure(
                DisableScaleIn=FLAG,
                ScaleInCooldown=integer(),
                ScaleOutCooldown=integer(),
                TargetValue=required(integer()),
            )
        ),
    ),
)


def _scaled(member: str) -> dict[str, Shape]:
    return {
        f"{member}CapacityUnits": _UNITS,
        f"{member}CapacityAutoScalingSettingsUpdate": _AUTO_SCALING,
    }


def _per_index(**members: Shape) -> Shape:
    return list_of(structure(IndexName=required(NAME), **members), 1, MAX_GLOBAL_INDEXES)


CREATE_GLOBAL_TABLE = control_request(
    **_GLOBAL_TABLE, ReplicationGroup=required(list_of(structure(RegionName=text())))
)
DESCRIBE_GLOBAL_TABLE = DESCRIBE_GLOBAL_TABLE_SETTINGS = control_request(**_GLOBAL_TABLE)
UPDATE_GLOBAL_TABLE = control_request(
    **_GLOBAL_TABLE, ReplicaUpdates=required(list_of(structure(Create=_REGION, Delete=_REGION)))
)
UPDATE_GLOBAL_TABLE_SETTINGS = control_request(
    **_GLOBAL_TABLE,
    GlobalTableBillingMode=BILLING_MODE,
    **_scaled("GlobalTableProvisionedWrite"),
    GlobalTableGlobalSecondaryIndexSettingsUpdate=_per_index(**_scaled("ProvisionedWrite")),
    ReplicaSettingsUpdate=list_of(
        structure(
            **_REGION.members,
            **_scaled("ReplicaProvisionedRead"),
            ReplicaGlobalSecondaryIndexSettingsUpdate=_per_index(**_scaled("ProvisionedRead")),
            ReplicaTableClass=enum(*TABLE_CLASSES),
        ),
        1,
        50,
    ),
)
LIST_GLOBAL_TABLES = control_request(
    ExclusiveStartGlobalTableName=NAME, Limit=integer(1), RegionName=text()
)
DESCRIBE_TABLE_REPLICA_AUTO_SCALING = control_request(TableName=required(NAME))
UPDATE_TABLE_REPLICA_AUTO_SCALING = control_request(
    TableName=required(NAME),
    GlobalSecondaryIndexUpdates=list_of(
        structure(IndexName=NAME, ProvisionedWriteCapacityAutoScalingUpdate=_AUTO_SCALING), 1
    ),
    ProvisionedWriteCapacityAutoScalingUpdate=_AUTO_SCALING,
    ReplicaUpdates=list_of(
        structure(
            **_REGION.members,
            ReplicaGlobalSecondaryIndexUpdates=list_of(
                structure(IndexName=NAME, ProvisionedReadCapacityAutoScalingUpdate=_AUTO_SCALING)
            ),
            ReplicaProvisionedReadCapacityAutoScalingUpdate=_AUTO_SCALING,
        ),
        1,
    ),
)


def create_global_table(backend: LocalBackend, request: Json) -> Json:
    check_request(CREATE_GLOBAL_TABLE, request)
    raise ValidationException(
        "Creating global tables version 2017.11.29 is not supported. Use UpdateTable with "
        "ReplicaUpdates, which makes one of version 2019.11.21."
    )


def describe_global_table(backend: LocalBackend, request: Json) -> Json:
    raise _not_found(check_request(DESCRIBE_GLOBAL_TABLE, request))


describe_global_table_settings = describe_global_table


def update_global_table(backend: LocalBackend, request: Json) -> Json:
    raise _not_found(check_request(UPDATE_GLOBAL_TABLE, request))


def update_global_table_settings(backend: LocalBackend, request: Json) -> Json:
    raise _not_found(check_request(UPDATE_GLOBAL_TABLE_SETTINGS, request))


def list_global_tables(backend: LocalBackend, request: Json) -> Json:
    check_request(LIST_GLOBAL_TABLES, request)
    return {"GlobalTables": []}


def describe_table_replica_auto_scaling(backend: LocalBackend, request: Json) -> Json:
    table = _replicated_table(backend, check_request(DESCRIBE_TABLE_REPLICA_AUTO_SCALING, request))
    replicas = [
        {
            "RegionName": region,
            "ReplicaStatus": "ACTIVE",
            "ReplicaProvisionedReadCapacityAutoScalingSettings": {"AutoScalingDisabled": True},
            "ReplicaProvisionedWriteCapacityAutoScalingSettings": {"AutoScalingDisabled": True},
        }
        for region in table.settings[REPLICAS]
    ]
    description = {"TableName": table.name, "TableStatus": "ACTIVE", "Replicas": replicas}
    return {"TableAutoScalingDescription": description}


def update_table_replica_auto_scaling(backend: LocalBackend, request: Json) -> Json:
    _replicated_table(backend, check_request(UPDATE_TABLE_REPLICA_AUTO_SCALING, request))
    raise UnknownOperationException(
        "UpdateTableReplicaAutoScaling is not supported: it needs Application Auto Scaling"
    )


def _not_found(request: Json) -> GlobalTableNotFoundException:
    return GlobalTableNotFoundException(
        f"Global table with name: {request['GlobalTableName']} does not exist."
    )


def _replicated_table(backend: LocalBackend, request: Json) -> Table:
    name = request["TableName"]
    with suppress(ResourceNotFoundException):
        if REPLICAS in (table := backend.describe(name)).settings:
            return table
    raise ResourceNotFoundException(f"Global table with name: {name} does not exist.")
