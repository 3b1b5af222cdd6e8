import pytest

from tests.server.support import TABLE


@pytest.fixture
def pets(partiql_db):
    partiql_db.create_table(**TABLE)
    return partiql_db
