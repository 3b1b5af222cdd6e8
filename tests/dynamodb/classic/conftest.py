import pytest

import partiql
from tests.dynamodb.classic.support import create_app


@pytest.fixture
def app():
    """A database in memory whose table `app` has three indexes and one item."""
    with partiql.connect() as database:
        yield create_app(database)
