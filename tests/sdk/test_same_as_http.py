"""Every conformance case gets the same answers through boto3 in process as over HTTP."""

import re
import time
from datetime import datetime

import boto3
import pytest
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import ClientError, ParamValidationError

import partiql
from partiql.sdk import intercept_boto3
from partiql.server.listener import serve_in_background
from tests.conformance import run
from tests.test_conformance import SUITES

# These differ between any two requests, or any two tables.
VARYING = {"RequestId", "x-amzn-requestid", "date", "TableId", "LatestStreamArn"}
VARYING |= {"LatestStreamLabel", "KMSMasterKeyArn", "BackupArn"}
# The present in milliseconds, which is part of some names.
NOW = re.compile(rf"{int(time.time()) // 10**8}\d{{11}}")


def typed(node):
    """For comparing: `1 == 1.0 == True`, but not here."""
    if isinstance(node, dict):
        return type(node), {k: type(v) if k in VARYING else typed(v) for k, v in node.items()}
    if isinstance(node, list):
        return type(node), [typed(child) for child in node]
    if isinstance(node, str):
        return type(node), NOW.sub("now", node)
    return type(node), type(node.tzinfo) if isinstance(node, datetime) else node


def wreck(node):
    """Empty every container, so that an engine which still holds one gives itself away."""
    if isinstance(node, dict | list):
        for child in list(node.values() if isinstance(node, dict) else node):
            wreck(child)
        node.clear()


def outcome(clients, operation, request):
    """A request that botocore refuses is sent again by a client that does not validate."""
    refusals = []
    for client in clients:
        try:
            return refusals, None, getattr(client, xform_name(operation))(**request)
        except ParamValidationError as error:
            refusals.append(str(error))
        except ClientError as error:
            return refusals, type(error).__name__, error.response
    raise AssertionError(refusals)


def comparable(response):
    """An answer in process may have no body, and so no length or checksum."""
    headers = response["ResponseMetadata"]["HTTPHeaders"]
    for name in "content-length", "x-amz-crc32":
        headers.pop(name, None)
    return typed(response)


@pytest.fixture(scope="module")
def sides():
    with partiql.connect() as here, partiql.connect() as there, serve_in_background(there) as url:
        session = boto3.Session("dummy", "dummy", region_name="us-east-1")
        clients = [
            session.client("dynamodb", endpoint_url=url, config=Config(parameter_validation=on))
            for on in (True, False)
        ]
        yield here, there, clients


@pytest.mark.parametrize("name", SUITES)
def test_suite(sides, name):
    here, there, clients = sides

    def call(operation, request):
        *remote, expected = outcome(clients, operation, run.to_bytes(request))
        sent = run.to_bytes(request)
        with intercept_boto3(here):
            refusals, error, response = outcome(clients, operation, sent)
        assert [refusals, error] == remote
        assert comparable(response) == comparable(expected)
        answer = run.to_wire(response)
        wreck([sent, response])
        if error:
            raise run.Refused({**answer, **answer["Error"]})
        return answer

    suite = SUITES[name]
    with partiql.connect() as start:
        run.run_case(
            lambda op, request: start.call(op, run.to_bytes(request)), suite, {"steps": []}
        )
        for case in suite["cases"]:
            here.restore(start)
            there.restore(start)
            run.run_case(call, {}, case)
