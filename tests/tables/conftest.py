import time

import pytest

from partiql.engine.tables.local import LocalBackend
from tests.tables.builders import check_response


@pytest.fixture(autouse=True)
def responses_fit_the_service_model(monkeypatch):
    call = LocalBackend.call

    def checked_call(source, operation, request):
        response = call(source, operation, request)
        check_response(operation, response)
        return response

    monkeypatch.setattr(LocalBackend, "call", checked_call)


class Clock:
    seconds = 1_800_000_000


@pytest.fixture
def clock(monkeypatch):
    """A wall clock that stands still until `seconds` is changed."""
    clock = Clock()
    monkeypatch.setattr(time, "time", lambda: float(clock.seconds))
    monkeypatch.setattr(time, "time_ns", lambda: clock.seconds * 10**9)
    return clock
