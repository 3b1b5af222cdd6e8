"""URLs, credentials, and botocore's errors as ours."""

import socket
import sys
import traceback

import botocore.session
import pytest

import partiql
from partiql.remote.client import is_write
from tests.remote.proxy import refuse, reply


@pytest.fixture
def no_keys(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)


def signature(proxy):
    return proxy.log[-1].headers["Authorization"]


def test_a_region_names_the_endpoint_and_the_signature(proxy, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", proxy.url)
    with partiql.connect("dynamodb://eu-west-1") as db:
        assert (db.table_names(), db.location, db.is_remote) == ([], proxy.url, True)
    assert "/eu-west-1/dynamodb/" in signature(proxy)
    with pytest.raises(partiql.StorageError, match="closed"):
        db.table_names()


def test_a_loopback_endpoint_needs_no_credentials(no_keys, connect):
    assert connect().table_names() == []


def test_any_other_needs_them(no_keys, served, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", served)
    with pytest.raises(partiql.EndpointError, match="No AWS credentials"):
        partiql.connect("dynamodb://eu-west-1")


def test_a_profile_supplies_the_keys(connect, proxy, tmp_path):
    keys = "aws_access_key_id = WORKKEY\naws_secret_access_key = dummy"
    (tmp_path / "aws-credentials").write_text(f"[work]\n{keys}\n")
    connect(profile="work").table_names()
    assert "Credential=WORKKEY/" in signature(proxy)
    with pytest.raises(partiql.EndpointError, match=r"profile \(play\)"):
        connect(profile="play")


def test_credentials_in_a_url_sign_and_are_never_shown(proxy):
    proxy.inject("ListTables", refuse("InvalidSignatureException", "Bad: ann, hunter/2"))
    with partiql.connect(proxy.url.replace("//", "//ann:hunter%2F2@")) as db:
        assert db.location == proxy.url
        with pytest.raises(partiql.DynamoDBError) as caught:
            db.table_names()
    assert "Credential=ann/" in signature(proxy)
    assert (caught.value.code, str(caught.value)) == ("InvalidSignatureException", "Bad: ***, ***")
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    "url",
    [
        "ftp://ann:hunter2@localhost",
        "http://ann:hunter2@",
        "http://ann:hunter2/x@localhost",
        "http://ann:1/hunter2@localhost",
        "http://localhost?token=hunter2",
        "http://ann:hunter2@[::1",
        "http://ann:hunter2@localhost:99999",
        "dynamodb://eu-west-1/hunter2",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(partiql.EndpointError, match="dynamodb://REGION") as caught:
        partiql.connect(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_write_that_never_connected_is_not_in_doubt():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with (
            partiql.connect(f"http://127.0.0.1:{closed.getsockname()[1]}") as db,
            pytest.raises(partiql.EndpointError, match="Could not connect") as caught,
        ):
            db.delete_table(TableName="app")
    assert type(caught.value) is partiql.EndpointError


def test_something_else_at_the_address_is_named(remote, proxy):
    proxy.inject("ListTables", lambda request, forward: reply({}, 404))
    with pytest.raises(partiql.EndpointError, match="HTTP 404"):
        remote.table_names()


def test_a_missing_boto3_names_its_install_command(served, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(partiql.EndpointError, match="pip install boto3"):
        partiql.connect(served)


@pytest.mark.parametrize("rate", [0, -1, float("nan")])
def test_a_rate_must_be_positive(connect, rate):
    with pytest.raises(partiql.ValidationException, match="max_rcu"):
        connect(max_rcu=rate)


def test_operations_are_forwarded_unchanged(remote, traffic, app):
    request = {
        "Statement": "SELECT * FROM app WHERE pk = ?",
        "Parameters": [{"S": "a"}],
        "Limit": 2,
    }
    assert len(remote.execute_statement(**request)["Items"]) == 2
    assert traffic.sent("ExecuteStatement") == [request]
    assert remote.list_streams()["Streams"] == []
    with pytest.raises(remote.exceptions.ConditionalCheckFailedException) as caught:
        remote.delete_item(
            TableName="app",
            Key={"pk": {"S": "a"}, "sk": {"N": "1"}},
            ConditionExpression="attribute_not_exists(pk)",
            ReturnValuesOnConditionCheckFailure="ALL_OLD",
        )
    assert caught.value.response["Item"]["name"] == {"S": "a1"}
    with pytest.raises(partiql.ValidationException, match="TableName"):
        remote.get_item()
    with pytest.raises(partiql.UnknownOperationException):
        remote.call("GetCoffee", {})


def test_every_page_of_tables_is_listed(remote, backend):
    for number in range(101):
        backend.sql(f"CREATE TABLE t{number:03} (id STRING PRIMARY KEY)")
    assert remote.table_names() == backend.table_names()


def test_the_location_is_the_region_unless_it_is_redirected(monkeypatch, served):
    monkeypatch.setenv("AWS_ENDPOINT_URL", served.replace("//", "//ann:hunter2@"))
    assert partiql.connect("dynamodb://eu-west-1").location == served
    monkeypatch.setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")
    assert partiql.connect("dynamodb://eu-west-1").location == "dynamodb://eu-west-1"


def test_an_expired_token_is_replaced_by_the_one_now_on_file(connect, proxy, backend, tmp_path):
    def sign_in(key):
        keys = f"aws_access_key_id = {key}\naws_secret_access_key = dummy"
        (tmp_path / "aws-credentials").write_text(f"[work]\n{keys}\n")

    sign_in("OLD")
    remote = connect(profile="work")
    sign_in("NEW")
    backend.fail_next("ListTables", "ExpiredTokenException")
    assert remote.table_names() == []
    assert "Credential=NEW/" in signature(proxy)
    backend.fail_next("ListTables", "ExpiredTokenException", times=2)
    with pytest.raises(partiql.DynamoDBError, match="expired") as caught:
        remote.table_names()
    assert "Sign in again" in caught.value.hint


def test_credentials_that_cannot_be_refreshed_give_a_message(run, served, monkeypatch):
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", "2020-01-01T00:00:00Z")
    monkeypatch.setenv("AWS_ENDPOINT_URL", served)
    for location in (served, "dynamodb://eu-west-1"):
        done = run(location, "-c", "SHOW TABLES")
        assert done.status and "have expired" in done.err and "Traceback" not in done.err


def test_only_reads_pass_the_read_only_guard():
    model = botocore.session.Session().get_service_model("dynamodb")
    reads = {name for name in model.operation_names if not is_write(name, {})}
    assert {name for name in reads if not name.startswith(("Describe", "List"))} <= {
        *("GetItem", "BatchGetItem", "TransactGetItems", "Query", "Scan", "SearchVectors"),
        "GetResourcePolicy",
    }
