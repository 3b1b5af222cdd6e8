"""Which clients reach the database, and what else botocore may do meanwhile."""

import inspect
import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path

import boto3
import botocore.session
import pytest
from botocore.client import BaseClient
from botocore.credentials import DeferredRefreshableCredentials
from botocore.endpoint import Endpoint
from botocore.httpsession import URLLib3Session

import partiql
from partiql.sdk import NetworkBlockedError, intercept_boto3
from partiql.server.listener import serve_in_background
from tests.server.support import GET, KEY, PUT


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


def test_the_applications_own_clients_reach_the_fixture(sealed, partiql_boto3, pets, dead_end):
    with ThreadPoolExecutor() as pool:
        pool.submit(boto3.resource("dynamodb").Table("pets").put_item, Item={"pk": "a"}).result()
    assert partiql_boto3.get_item(**GET)["Item"] == KEY
    client = boto3.client("dynamodb", region_name="eu-north-1")
    assert ":eu-north-1:" in client.describe_table(TableName="pets")["Table"]["TableArn"]
    with pytest.raises(NetworkBlockedError, match=dead_end):
        boto3.client("sts").get_caller_identity()


def test_an_older_client_does_not_fetch_its_credentials(pets, sealed):
    session = botocore.session.get_session()
    session._credentials = DeferredRefreshableCredentials(sealed, "assume-role")
    client = session.create_client("dynamodb", "us-east-1")
    with intercept_boto3(pets):
        assert client.list_tables()["TableNames"] == ["pets"]


def test_interception_nests_and_undoes_itself(pets):
    with (
        partiql.connect() as served,
        partiql.connect() as inner,
        serve_in_background(served) as url,
    ):
        served.sql("CREATE TABLE served (id STRING PRIMARY KEY)")
        session = boto3.Session()
        client = boto3.client("dynamodb", endpoint_url=url)
        with pytest.raises(KeyError), intercept_boto3(pets):
            assert session.get_credentials().access_key != "dummy"
            with intercept_boto3(inner):
                assert client.list_tables()["TableNames"] == []
            assert client.list_tables()["TableNames"] == ["pets"]
            raise KeyError
        assert client.list_tables()["TableNames"] == ["served"]
        assert session.get_credentials().access_key == "dummy"


def test_blocks_may_close_in_any_order(pets, sealed):
    with partiql.connect() as other:
        first, second = intercept_boto3(other), intercept_boto3(pets)
        first.__enter__()
        with second:
            first.__exit__()
            assert boto3.client("dynamodb").list_tables()["TableNames"] == ["pets"]


def test_a_profile_that_does_not_exist_does_not_matter(pets, sealed, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "missing")
    with intercept_boto3(pets):
        for session in boto3, boto3.Session(profile_name="production"):
            assert session.resource("dynamodb").Table("pets").item_count == 0


@pytest.mark.parametrize("moto_is_outside", [True, False])
def test_moto_keeps_its_services_and_accounts(pets, sealed, moto_is_outside):
    def ask_moto(event_name, request, **_):
        """moto answers only AWS's addresses. It gets a copy, so a miss would stay on loopback."""
        from moto.core.models import botocore_stubber

        addressed = copy(request)
        addressed.url = "https://sts.amazonaws.com/"
        return botocore_stubber(event_name, addressed)

    def sts(session):
        client = session.client("sts")
        client.meta.events.register("before-send", ask_moto)
        return client

    def account(session):
        return sts(session).get_caller_identity()["Account"]

    mock_aws = pytest.importorskip("moto").mock_aws
    blocks = [intercept_boto3(pets), mock_aws(config={"core": {"reset_boto3_session": False}})]
    with blocks[moto_is_outside], blocks[not moto_is_outside]:
        role = {"RoleArn": "arn:aws:iam::111111111111:role/other", "RoleSessionName": "other"}
        keys = sts(boto3).assume_role(**role)["Credentials"]
        other = boto3.Session(keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"])
        assert (account(boto3), account(other)) == ("123456789012", "111111111111")
        assert other.client("dynamodb").list_tables()["TableNames"] == ["pets"]


def test_only_the_endpoints_that_are_named_are_let_through(pets, other_service, dead_end):
    url = other_service.url
    with intercept_boto3(pets, allow=[f"{url}/"]):
        boto3.Session().client("sqs", endpoint_url=url).list_queues()
        with intercept_boto3():
            boto3.Session("mine", "secret").client("sqs", endpoint_url=url).list_queues()
        for near_miss in dead_end, url.replace("http", "https"):
            with pytest.raises(NetworkBlockedError, match="allow="):
                boto3.client("sqs", endpoint_url=near_miss).list_queues()
        assert boto3.client("dynamodb").list_tables()["TableNames"] == ["pets"]
    assert other_service.keys == ["dummy", "mine"]  # The first is from the environment.
    with pytest.raises(ValueError, match="http://"):
        intercept_boto3(pets, allow=["localhost:9000"])


def test_an_allowed_endpoint_gets_the_keys_of_a_profile(other_service, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text("[minio]\naws_access_key_id = own\naws_secret_access_key = x")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_CONFIG_FILE", "/nonexistent")
    with intercept_boto3(allow=[other_service.url]):
        session = boto3.Session(profile_name="minio")
        session.client("sqs", endpoint_url=other_service.url).list_queues()
    assert other_service.keys == ["own"]


def test_a_library_that_wraps_botocores_calls_still_sees_them(pets, sealed, monkeypatch):
    make_api_call, seen = BaseClient._make_api_call, []

    def traced(client, operation, params):
        seen.append(operation)
        return make_api_call(client, operation, params)

    with intercept_boto3(pets):
        monkeypatch.setattr(BaseClient, "_make_api_call", traced)
        boto3.client("dynamodb").put_item(**PUT)
    assert seen == ["PutItem"] and pets.get_item(**GET)["Item"] == KEY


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


def test_a_child_process_inherits_dummy_keys_unless_an_endpoint_is_allowed(monkeypatch):
    def keys():
        return os.environ.get("AWS_ACCESS_KEY_ID"), os.environ.get("AWS_SECRET_ACCESS_KEY")

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "mine")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    child = [sys.executable, "-c", "import os; print(os.environ['AWS_ACCESS_KEY_ID'], end='')"]
    with intercept_boto3():
        assert subprocess.check_output(child) == b"partiql"
        with intercept_boto3(allow="http://127.0.0.1:9000"):
            assert keys() == ("mine", None)
        assert keys() == ("partiql", "partiql")
    assert keys() == ("mine", None)
    with intercept_boto3():
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "changed")
    assert keys() == ("changed", None)


CHILD = """
import boto3, botocore.exceptions
print(boto3.client("dynamodb").meta.endpoint_url, boto3.client("dynamodbstreams").meta.endpoint_url)
print(boto3.Session().get_credentials().access_key)
try:
    boto3.Session(profile_name="other").client("dynamodb")
except botocore.exceptions.ProfileNotFound:
    print("hidden")
"""


def test_a_child_process_has_no_profile_of_the_users_and_no_way_to_aws(tmp_path, monkeypatch):
    keys = "aws_access_key_id = real\naws_secret_access_key = real\nregion = eu-west-3\n"
    (tmp_path / "keys").write_text(f"[my work]\n{keys}[other]\n{keys}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_PROFILE", "my work")
    for name in "ENDPOINT_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "DEFAULT_REGION":
        monkeypatch.delenv(f"AWS_{name}")
    before = dict(os.environ)
    with intercept_boto3(allow="http://127.0.0.1:9000"):
        assert boto3.Session().region_name == "eu-west-3"
        assert run_python(CHILD).stdout.split() == [
            *["http://127.0.0.1:0"] * 2,
            "partiql",
            "hidden",
        ]
    assert os.environ == before


@pytest.mark.parametrize("name", ["_resolve_endpoint_ruleset", "_convert_to_request_dict"])
def test_without_a_method_that_is_patched_for_speed_calls_go_the_slower_way(
    pets, sealed, monkeypatch, name
):
    call = inspect.unwrap(BaseClient._make_api_call)
    names = tuple("renamed" if each == name else each for each in call.__code__.co_names)
    monkeypatch.setattr(call, "__code__", call.__code__.replace(co_names=names))
    monkeypatch.setattr(BaseClient, "renamed", getattr(BaseClient, name), raising=False)
    monkeypatch.delattr(BaseClient, name)
    with intercept_boto3(pets):
        for client in boto3.client("dynamodb"), pets.boto3_client():
            client.put_item(**PUT)
            assert client.get_item(**GET)["Item"] == KEY


def test_without_a_method_that_keeps_calls_in_no_block_opens(pets, monkeypatch):
    before = Endpoint.make_request, dict(os.environ)
    monkeypatch.delattr(URLLib3Session, "send")
    with pytest.raises(RuntimeError, match="URLLib3Session has no send"), intercept_boto3(pets):
        pytest.fail("The block was entered")
    assert (Endpoint.make_request, dict(os.environ)) == before


def test_mocks_that_are_in_place_at_our_first_use_are_neither_used_nor_kept():
    code = """
import sys, boto3, partiql
from unittest.mock import Mock, patch

with patch("uuid.uuid4", side_effect=[]), patch("time.time", return_value=0), patch("time.sleep"):
    with partiql.connect() as db, db.simulate(lag=1):
        db.sql("CREATE TABLE pets (id STRING PRIMARY KEY)")
        db.on_callback_error = sys.exit
        db.on_change("pets", lambda event, context: None)
        db.put_item(TableName="pets", Item={"id": {"S": "rex"}})
        import partiql.sdk, partiql.server.listener
ours = [module for name, module in sys.modules.items() if name.startswith("partiql")]
print([m.__name__ for m in ours if any(isinstance(v, Mock) for v in vars(m).values())])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
