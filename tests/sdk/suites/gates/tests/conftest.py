import pytest
import shop


@pytest.fixture(scope="session", autouse=True)
def tables(partiql_seed):
    partiql_seed.sql(
        "CREATE TABLE pets (id STRING PRIMARY KEY, kind STRING, GLOBAL INDEX by_kind (kind))"
    )
    partiql_seed.sql("CREATE TABLE owners (id STRING PRIMARY KEY)")
    partiql_seed.load("pets", [shop.key(name) | {"kind": {"S": "dog"}} for name in "abc"])
    stream = {"StreamEnabled": True, "StreamViewType": "KEYS_ONLY"}
    shop.client.update_table(TableName="pets", StreamSpecification=stream)
    shop.client.scan(TableName="pets")
