"""Short ways to write table requests, and botocore's verdict on a response."""

import json
from contextlib import contextmanager
from functools import cache

import botocore.session
import pytest
from botocore.validate import ParamValidator

from partiql import DynamoDBError
from partiql.engine.tables.arns import current_region

INV = "One or more parameter values were invalid: "
ARN = "arn:aws:dynamodb:us-east-1:123456789012:table/"
KINESIS = "arn:aws:kinesis:us-east-1:123456789012:stream/feed"
HOUR = 3600
ALL = {"ProjectionType": "ALL"}
# AWS itself answers 0 for these, though its model asks for at least 1.
ZERO_ON_AWS = ("NumberOfDecreasesToday", "ReadCapacityUnits", "WriteCapacityUnits")


def key(text):
    """`"a b / c"` has the partition attributes a and b and the sort attribute c."""
    partition, _, sort = text.partition("/")
    return [
        {"AttributeName": name, "KeyType": kind}
        for kind, names in (("HASH", partition), ("RANGE", sort))
        for name in names.split()
    ]


def defined(names, kind="S"):
    return [{"AttributeName": name, "AttributeType": kind} for name in names.split()]


def index(name, keys, projection=ALL, **more):
    return {"IndexName": name, "KeySchema": key(keys), "Projection": projection, **more}


def vector_index(
    name="near", dimensions=2, attribute="spot", distance="EUCLIDEAN", schema=None, **more
):
    elements = [
        {"AttributeName": name, "SearchSchemaElementType": kind}
        for name, kind in (schema or {}).items()
    ]
    return {
        "IndexName": name,
        "VectorAttribute": {"AttributeName": attribute},
        "Dimensions": dimensions,
        "DistanceFunction": distance,
        "Projection": {"ProjectionType": "ALL"},
        **({"SearchSchema": elements} if elements else {}),
        **more,
    }


def units(read, write):
    return {"ReadCapacityUnits": read, "WriteCapacityUnits": write}


def stream(view_type):
    return {"StreamEnabled": view_type is not None, "StreamViewType": view_type}


def table(keys="pk", names=None, **more):
    return {
        "TableName": "shed",
        "KeySchema": key(keys),
        "AttributeDefinitions": defined(names or keys.replace("/", " ")),
        "BillingMode": "PROVISIONED" if "ProvisionedThroughput" in more else "PAY_PER_REQUEST",
        **more,
    }


def policy(**changes):
    statement = {"Effect": "Allow", "Principal": {"AWS": "123456789012"}, "Action": "dynamodb:*"}
    return json.dumps({"Statement": statement | {"Resource": "*"} | changes})


def item(pk, **more):
    values = {"pk": pk, **more}
    return {name: {"S": v} if isinstance(v, str) else {"N": str(v)} for name, v in values.items()}


def put(db, pk, **more):
    db.put_item(TableName="shed", Item=item(pk, **more))


def scan(db, name="shed", **more):
    return sorted(found["pk"]["S"] for found in db.scan(TableName=name, **more)["Items"])


def refusal(operation, **request):
    """The message, after the code unless that is ValidationException."""
    with pytest.raises(DynamoDBError) as caught:
        operation(**request)
    return f"{caught.value.code}: {caught.value.message}".removeprefix("ValidationException: ")


@cache
def models():
    session = botocore.session.get_session()
    services = [session.get_service_model(name) for name in ("dynamodb", "dynamodbstreams")]
    return {name: s.operation_model(name) for s in services for name in s.operation_names}


def check_response(operation, response):
    if (shape := models()[operation].output_shape) is None:
        assert response == {}
        return
    faults = ParamValidator().validate(response, shape).generate_report().splitlines()
    assert [f for f in faults if not any(f"{n}, value: 0," in f for n in ZERO_ON_AWS)] == []


@contextmanager
def in_region(name):
    token = current_region.set(name)
    yield
    current_region.reset(token)
