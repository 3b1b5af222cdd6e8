"""DescribeLimits and DescribeEndpoints."""

from partiql.engine.dynamodb.operations.control import reads
from partiql.engine.tables.arns import current_address
from partiql.engine.tables.local import LocalBackend
from partiql.engine.values.model import Json


def describe_limits(backend: LocalBackend, request: Json) -> Json:
    """The quotas of a new AWS account. None is enforced here."""
    return {
        "AccountMaxReadCapacityUnits": 80_000,
        "AccountMaxWriteCapacityUnits": 80_000,
        "TableMaxReadCapacityUnits": 40_000,
        "TableMaxWriteCapacityUnits": 40_000,
    }


def describe_endpoints(backend: LocalBackend, request: Json) -> Json:
    """Never an address of AWS: a client that discovers endpoints would send its writes there."""
    return {"Endpoints": [{"Address": current_address.get(), "CachePeriodInMinutes": 1440}]}


OPERATIONS = {
    "DescribeLimits": reads(describe_limits),
    "DescribeEndpoints": reads(describe_endpoints),
}
