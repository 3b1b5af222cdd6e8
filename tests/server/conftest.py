from contextlib import ExitStack

import pytest

from tests.server.support import TABLE, Client, server_thread


@pytest.fixture
def pets(partiql_db):
    partiql_db.create_table(**TABLE)
    return partiql_db


@pytest.fixture
def serve(pets):
    """Starts a server, and returns a function that opens a connection to it."""
    with ExitStack() as stack:

        def start(db=pets, **options):
            server = stack.enter_context(server_thread(db, **options))
            return lambda: stack.enter_context(Client(server.url))

        yield start


@pytest.fixture
def client(serve):
    return serve()()
