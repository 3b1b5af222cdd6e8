from contextlib import ExitStack

import pytest

import partiql
from partiql.remote import rate_limit
from tests.remote.proxy import proxy_to
from tests.server.support import server_thread
from tests.shell.conftest import run  # noqa: F401


@pytest.fixture(autouse=True)
def no_aws_files(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The waits that were asked for. None takes any time."""
    asked, pause = [], rate_limit.pause

    def record(seconds, stop=None):
        asked.append(seconds)
        pause(0, stop)

    monkeypatch.setattr(rate_limit, "pause", record)
    return asked


@pytest.fixture
def backend():
    """The database behind the endpoint, to arrange and inspect directly."""
    with partiql.connect() as db:
        yield db


@pytest.fixture
def proxy(backend):
    with server_thread(backend) as server, proxy_to(server.url) as proxy:
        yield proxy


@pytest.fixture
def connect(proxy):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(partiql.connect(proxy.url, **options))


@pytest.fixture
def remote(connect):
    return connect()


@pytest.fixture
def app(backend):
    """Sixty items in partitions a and b. Returns a function that reads one value of them."""
    backend.sql(
        "CREATE TABLE app (pk STRING, sk NUMBER, PRIMARY KEY (pk, sk),"
        " GLOBAL INDEX by_kind (kind STRING), LOCAL INDEX by_rank (pk, rank NUMBER) PROJECT KEYS)"
    )
    items = [
        {"pk": pk, "sk": sk, "kind": f"k{sk % 3}", "rank": -sk, "n": 0, "name": f"{pk}{sk}"}
        for pk in "ab"
        for sk in range(30)
    ]
    backend.sql("INSERT INTO app VALUE ?", [items])

    def value(expression, where="true"):
        return next(backend.sql(f"SELECT VALUE {expression} FROM app WHERE {where}"))

    return value
