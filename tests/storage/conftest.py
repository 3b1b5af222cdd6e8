import pytest

from tests.storage.helpers import open_store


@pytest.fixture(params=["memory", "file"])
def kind(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shop.db"


@pytest.fixture
def store(kind, path):
    """An empty store of each kind, whose writers give up quickly."""
    opened = open_store(kind, path, timeout=0.05)
    yield opened
    opened.close()
