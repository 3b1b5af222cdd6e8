import pytest

import partiql
from partiql.engine.tables.local import LocalBackend
from tests.dynamodb.app_table import create_app
from tests.dynamodb.builders import check_response


@pytest.fixture
def app():
    """A database in memory whose table `app` has three indexes and one item."""
    with partiql.connect() as database:
        yield create_app(database)


@pytest.fixture
def responses_fit_the_service_model(monkeypatch):
    call = LocalBackend.call

    def checked_call(source, operation, request):
        response = call(source, operation, request)
        check_response(operation, response)
        return response

    monkeypatch.setattr(LocalBackend, "call", checked_call)
