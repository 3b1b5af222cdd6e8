import pytest
from helpers import create, tables

import partiql


@pytest.fixture(scope="session")
def shared():
    create("shared")
    yield
    assert "shared" in tables()


class TestOwnSeed:
    @pytest.fixture(scope="class")
    @staticmethod
    def partiql_seed():
        with partiql.connect() as db:
            db.sql("CREATE TABLE own (id STRING PRIMARY KEY)")
            yield db

    def test_a_sessions_fixture_first_needed_here(self, partiql_boto3, request):
        request.getfixturevalue("shared")
        assert tables() == ["own", "shared"]


def test_its_writes_outlive_that_seed(partiql_boto3, shared):
    assert tables() == ["shared"]
