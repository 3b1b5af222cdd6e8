from contextlib import ExitStack
from functools import cache

import botocore.session
import pytest

import partiql
from partiql.remote import rate_limit
from partiql.server.listener import serve_in_background
from tests.remote.proxy import proxy_to
from tests.shell.conftest import run  # noqa: F401

_one_loader = cache(botocore.session.create_loader)


@pytest.fixture(autouse=True)
def no_aws_files(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))


@pytest.fixture(autouse=True)
def shared_models(monkeypatch):
    """Each connection would otherwise parse botocore's service models again."""
    monkeypatch.setattr(botocore.session, "create_loader", _one_loader)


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
def served(backend):
    with serve_in_background(backend) as url:
        yield url


@pytest.fixture
def proxy(served):
    with proxy_to(served) as proxy:
        yield proxy


@pytest.fixture
def url(request, served):
    """The endpoint. It is behind a proxy only for the tests that ask for one."""
    return request.getfixturevalue("proxy").url if "proxy" in request.fixturenames else served


class Traffic:
    """The requests that the backend has answered, and what others do between them."""

    def __init__(self):
        self._calls = []
        self._actions = {}

    def note(self, call):
        if call.operation != "sql":
            self._calls.append(call)
            if actions := self._actions.get(call.operation):
                actions.pop(0)()

    def after(self, operation, action, times=1):
        """Someone else acts as soon as such a request is done, before its sender hears of it."""
        self._actions[operation] = [action] * times

    def sent(self, operation):
        return [call.request for call in self._calls if call.operation == operation]

    def operations(self):
        """The requests since the last call, but for DescribeTable, which depends on the clock."""
        calls, self._calls = self._calls, []
        return [call.operation for call in calls if call.operation != "DescribeTable"]


@pytest.fixture
def traffic(backend, app):
    traffic = Traffic()
    with backend.record(traffic.note):
        yield traffic


@pytest.fixture
def connect(url):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(partiql.connect(url, **options))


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
