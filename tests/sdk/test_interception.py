"""boto3 without a socket, and the pytest plugin."""

import runpy
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import botocore.session
import pytest
from botocore.credentials import CredentialResolver, DeferredRefreshableCredentials
from botocore.stub import Stubber

import partiql
from partiql.sdk import NetworkBlockedError, intercept_boto3
from tests.server.support import GET, KEY, PUT, server_thread


@pytest.fixture
def sealed(monkeypatch):
    """A machine with no AWS settings, on which a connection or a credential look-up fails."""

    def forbidden(*_):
        pytest.fail("reached outside the process")

    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION":
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", "/nonexistent")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    monkeypatch.setattr(socket, "getaddrinfo", forbidden)
    monkeypatch.setattr(socket.socket, "connect", forbidden)
    monkeypatch.setattr(CredentialResolver, "load_credentials", forbidden)
    return forbidden


def test_attached_clients_need_no_settings_and_keep_to_their_own_database(
    pets, sealed, monkeypatch
):
    monkeypatch.setenv("AWS_PROFILE", "missing")
    with partiql.connect() as empty:
        first, second = pets.boto3_client(), empty.boto3_client()
        with intercept_boto3(empty):
            assert first.list_tables()["TableNames"] == ["pets"]
        assert second.list_tables()["TableNames"] == []
    with pytest.raises(ValueError, match="dynamodbstreams"):
        pets.boto3_client("s3")


def test_a_stubber_comes_before_the_database(pets):
    client = pets.boto3_client()
    with Stubber(client) as stubber:
        stubber.add_response("put_item", {})
        client.put_item(**PUT)
    assert "Item" not in client.get_item(**GET)


def test_the_applications_own_clients_reach_the_fixture(sealed, partiql_boto3, pets):
    with ThreadPoolExecutor() as pool:
        pool.submit(boto3.resource("dynamodb").Table("pets").put_item, Item={"pk": "a"}).result()
    assert partiql_boto3.get_item(**GET)["Item"] == KEY
    client = boto3.client("dynamodb", region_name="eu-north-1")
    assert ":eu-north-1:" in client.describe_table(TableName="pets")["Table"]["TableArn"]
    with pytest.raises(NetworkBlockedError, match=r"127\.0\.0\.1:1"):
        boto3.client("sts").get_caller_identity()


def test_an_older_client_does_not_fetch_its_credentials(pets, sealed):
    session = botocore.session.get_session()
    session._credentials = DeferredRefreshableCredentials(sealed, "assume-role")
    client = session.create_client("dynamodb", "us-east-1")
    with intercept_boto3(pets):
        assert client.list_tables()["TableNames"] == ["pets"]


def test_interception_nests_and_undoes_itself(pets):
    with partiql.connect() as served, partiql.connect() as inner, server_thread(served) as server:
        served.sql("CREATE TABLE served (id STRING PRIMARY KEY)")
        session = boto3.Session()
        client = boto3.client("dynamodb", endpoint_url=server.url)
        with pytest.raises(KeyError), intercept_boto3(pets):
            assert session.get_credentials().access_key != "dummy"
            with intercept_boto3(inner):
                assert client.list_tables()["TableNames"] == []
            assert client.list_tables()["TableNames"] == ["pets"]
            raise KeyError
        assert client.list_tables()["TableNames"] == ["served"]
        assert session.get_credentials().access_key == "dummy"


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_the_plugin_imports_nothing_until_a_fixture_is_used():
    code = (
        "import sys, pytest; before = set(sys.modules); import partiql.pytest_plugin;"
        "print(*sorted(set(sys.modules) - before))"
    )
    assert run_python(code).stdout.split() == ["partiql", "partiql.pytest_plugin"]


def test_without_boto3_the_error_names_the_install_command():
    code = "import sys, partiql; sys.modules['boto3'] = None; partiql.connect().boto3_client()"
    assert "pip install boto3" in run_python(code).stderr.splitlines()[-1]


def test_the_orders_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "orders.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert output.count("order o1 placed; the product is SOLD") == 2
    assert output.count("product: ConditionalCheckFailed") == 2
    assert "order: ConditionalCheckFailed" in output and "order: DuplicateItem" in output
