import pytest
from botocore.exceptions import ProfileNotFound
from helpers import create, tables

import partiql


@pytest.fixture(scope="module", autouse=True)
def module():
    """The tests that set it up and tear it down do not ask for interception, but others do."""
    create("module")
    yield
    assert tables() == ["module"]


@pytest.fixture(autouse=True)
def before_the_others(request):
    if "partiql_boto3" in request.fixturenames:
        create("function")
    yield
    if "partiql_boto3" in request.fixturenames:
        assert tables()


def test_first_is_left_alone():
    import boto3

    with pytest.raises(ProfileNotFound):
        boto3.Session().client("dynamodb")


def test_set_up_in_any_order_is_covered(partiql_boto3):
    assert tables() == partiql_boto3.table_names() == ["function", "module"]


def test_the_fixture_may_be_asked_for_late(request):
    request.getfixturevalue("partiql_boto3")
    assert tables() == ["module"]


class TestOwnDatabase:
    @pytest.fixture
    def partiql_db(self, tmp_path):
        db = partiql.connect(tmp_path / "own.db")
        db.sql("CREATE TABLE own (id STRING PRIMARY KEY)")
        return db

    def test_it_is_the_one_that_boto3_reaches(self, partiql_boto3):
        assert tables() == ["own"]


test_last_is_left_alone = test_first_is_left_alone
