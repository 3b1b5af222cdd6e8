import time

import pytest
from hypothesis import HealthCheck, settings

import partiql

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_real_aws(monkeypatch):
    """No test may find real credentials or ask the instance metadata service."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.delenv("AWS_PROFILE", raising=False)


@pytest.fixture(params=["memory", "file"])
def db(request, tmp_path):
    """An empty database on each store."""
    with partiql.connect(tmp_path / "test.db" if request.param == "file" else None) as database:
        yield database


class Clock:
    seconds = 1_800_000_000


@pytest.fixture
def clock(monkeypatch):
    """A wall clock that stands still until `seconds` is changed."""
    clock = Clock()
    monkeypatch.setattr(time, "time", lambda: float(clock.seconds))
    monkeypatch.setattr(time, "time_ns", lambda: clock.seconds * 10**9)
    return clock
