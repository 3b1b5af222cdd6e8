import app
import pytest

app.create("imported")


@pytest.fixture(scope="session", autouse=True)
def seeded(partiql_seed):
    partiql_seed.sql("CREATE TABLE seeded (id STRING PRIMARY KEY)")
    app.put("seeded", "session")
    yield
    assert app.keys("seeded") >= {"session"}
    app.drop("seeded")


@pytest.fixture(scope="session")
def late():
    """A session's fixture that is first needed when a module's is already set up."""
    app.create("late")
    app.put("seeded", "late")


@pytest.fixture(scope="session")
def asked_for():
    app.create("asked_for")
    yield
    app.drop("asked_for")


@pytest.fixture(scope="session")
def nested():
    app.create("nested")


def pytest_unconfigure():
    assert app.tables() == {"imported"}
