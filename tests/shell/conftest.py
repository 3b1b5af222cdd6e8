import io
import json
import shutil
from functools import cache
from typing import NamedTuple

import botocore.session
import pytest

import partiql
from partiql.shell.cli import main
from tests.server.support import server_thread

SHOP = """
CREATE TABLE app (pk STRING, sk STRING, PRIMARY KEY (pk, sk), GLOBAL INDEX inverse (sk, pk));
CREATE TABLE "audit-log" (id NUMBER PRIMARY KEY);
INSERT INTO app VALUE {'title': '肉じゃが', 'pk': 'recipes#1', 'sk': 'info', 'minutes': 40};
INSERT INTO app VALUE {'pk': 'recipes#2', 'sk': 'info', 'title': 'Soup', 'minutes': NULL};
INSERT INTO app VALUE {'pk': 'users#1', 'sk': 'profile', 'first name': 'Ada', 'value': 1,
    'address': {'city': 'Kyoto', 'geo': {'lat': 35}}, 'lines': [{'sku': 'a'}]};
"""


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Calls the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, stdin=""):
        content = stdin if isinstance(stdin, bytes) else stdin.encode()
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        return Run(main(list(map(str, arguments))), *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def shop_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "shop.db"
    assert main([str(path), "-c", SHOP]) == 0
    return path


@pytest.fixture
def shop(run, shop_file, tmp_path):
    """The name of a small database file in the current folder."""
    shutil.copy(shop_file, tmp_path)
    return "shop.db"


class Place(NamedTuple):
    location: str
    db: partiql.Database
    """The same data, reached directly."""

    def items(self):
        return list(self.db.sql("SELECT * FROM orders ORDER BY id"))


_shared_loader = cache(botocore.session.create_loader)


@pytest.fixture
def no_aws(monkeypatch, tmp_path):
    """Keeps botocore from the user's settings, and from parsing its models for each connection."""
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(botocore.session, "create_loader", _shared_loader)


@pytest.fixture(params=["file", "remote"])
def orders(request, no_aws, tmp_path):
    """Ten orders, in a file or behind a server on the loopback address."""
    with partiql.connect(tmp_path / "orders.db" if request.param == "file" else None) as db:
        db.sql("CREATE TABLE orders (id NUMBER PRIMARY KEY)")
        rest = {"tags": {b"b", b"a"}, "m": {"B": "not binary", "l": [b"\0", "a\n\u202e"]}}
        items = [{"id": n, "total": n, "paid": n if n < 7 else None, **rest} for n in range(10)]
        db.sql("INSERT INTO orders VALUE ?", [items])
        if request.param == "file":
            yield Place(str(tmp_path / "orders.db"), db)
            return
        with server_thread(db) as server:
            yield Place(server.url, db)


@pytest.fixture
def keys_in(tmp_path):
    def read(name):
        with partiql.connect(tmp_path / name, read_only=True) as db:
            return sorted(row["pk"] for row in db.sql("SELECT pk FROM app"))

    return read
