import pytest
from helpers import create, tables

import partiql


@pytest.fixture(scope="session")
def partiql_seed(tmp_path_factory):
    with partiql.connect(tmp_path_factory.mktemp("seed") / "seed.db") as db:
        db.sql("CREATE TABLE from_file (id STRING PRIMARY KEY)")
        yield db
        assert db.table_names() == ["from_file"]


@pytest.fixture(scope="module")
def module():
    create("module")


@pytest.mark.parametrize("_", range(2))
def test_a_seed_on_file_is_copied(module, partiql_boto3, _):
    assert tables() == ["from_file", "module"]
    create("test")
