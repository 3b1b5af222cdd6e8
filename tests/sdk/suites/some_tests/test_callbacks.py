import pytest

import partiql


@pytest.fixture
def failing(partiql_db):
    def handler(event, context):
        raise LookupError

    partiql_db.sql("CREATE TABLE pets (id STRING PRIMARY KEY)")
    partiql_db.on_change("pets", handler)
    return partiql_db


@pytest.fixture
def written(failing):
    failing.sql("INSERT INTO pets VALUE {'id': 'rex'}")


def test_in_a_test(failing):
    failing.sql("INSERT INTO pets VALUE {'id': 'rex'}")


def test_in_set_up(written):
    pass


def test_over_http(failing, partiql_server, monkeypatch):
    monkeypatch.delenv("AWS_PROFILE")
    with partiql.connect(partiql_server) as remote:
        remote.put_item(TableName="pets", Item={"id": {"S": "rex"}})


def test_a_reply_with_failures(partiql_db):
    partiql_db.sql("CREATE TABLE pets (id STRING PRIMARY KEY)")
    partiql_db.on_change("pets", lambda event: {"batchItemFailures": [{"itemIdentifier": "1"}]})
    partiql_db.sql("INSERT INTO pets VALUE {'id': 'rex'}")


def test_a_failure_that_never_fires(failing):
    failing.fail_next("Scan", "ThrottlingException", times=5)
    failing.fail_next("Query", "ThrottlingException")
    with pytest.raises(partiql.ThrottlingException):
        failing.scan(TableName="pets")


def test_the_next_is_not_blamed(failing):
    assert failing.scan(TableName="pets")["Count"] == 0
