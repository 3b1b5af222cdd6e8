import json
import subprocess
import sys

import app
import boto3
import pytest

from partiql.sdk import NetworkBlockedError

app.create("collected")
app.drop("collected")

LIST_TABLES = """
import sys, urllib.request as http
headers = {
    "Content-Type": "application/x-amz-json-1.0",
    "X-Amz-Target": "DynamoDB_20120810.ListTables",
    "Authorization": "AWS4-HMAC-SHA256 Credential=a/20270101/us-east-1/dynamodb/aws4_request",
}
request = http.Request(sys.argv[1], b"{}", headers)
print(http.build_opener(http.ProxyHandler({})).open(request).read().decode())
"""


def test_the_last_modules_writes_are_gone_and_the_sessions_are_not(late, asked_for, nested):
    assert app.tables() == {"imported", "seeded", "late", "asked_for", "nested"}
    assert app.keys("seeded") == {"session", "late"}


@pytest.fixture(scope="class", params=["one", "two"])
def variant(request):
    app.create("variant")
    app.put("variant", request.param)
    return request.param


class TestParameters:
    @pytest.mark.parametrize("_", range(2))
    def test_each_starts_afresh(self, variant, _):
        assert app.keys("variant") == {variant}


class TestTriggers:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def trigger(partiql_seed):
        def handler(event, context):
            assert context.get_remaining_time_in_millis() > 0
            app.put("imported", event["Records"][0]["eventName"])

        partiql_seed.on_change("seeded", handler)

    @pytest.mark.parametrize("_", range(2))
    def test_one_on_the_seed_fires_in_the_copy(self, _):
        assert app.keys("imported") == set()
        app.put("seeded", "test")
        assert app.keys("imported") == {"INSERT"}


def test_a_trigger_ends_with_its_fixture():
    app.put("seeded", "test")
    assert app.keys("imported") == set()


class TestXunit:
    def setup_class(cls):
        app.create("xunit")

    def setup_method(self):
        assert app.keys("xunit") == set()
        app.put("xunit", "method")

    def teardown_method(self):
        assert app.keys("xunit") == {"method", "test"}

    def test_first(self):
        app.put("xunit", "test")

    test_second = test_first


def test_a_child_process_sees_the_tests_database(partiql_server):
    app.create("served")
    output = subprocess.check_output([sys.executable, "-c", LIST_TABLES, partiql_server])
    assert set(json.loads(output)["TableNames"]) == app.tables() > {"served"}


def test_an_allowed_endpoint(pytestconfig):
    (url,) = pytestconfig.getini("partiql_allow")
    boto3.client("sqs", endpoint_url=url).list_queues()


def test_any_other_endpoint():
    with pytest.raises(NetworkBlockedError):
        boto3.client("sqs").list_queues()


def test_the_fixtures_are_one_database(partiql_boto3, partiql_db):
    assert partiql_boto3 is partiql_db
