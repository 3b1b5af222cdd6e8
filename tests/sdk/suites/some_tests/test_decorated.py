import unittest

import pytest
from helpers import create, tables

from partiql.sdk import intercept_boto3


@intercept_boto3
class Case(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        create("class")

    def setUp(self):
        create("setup")

    def test_first(self):
        create("test")
        assert tables() == ["class", "setup", "test"]

    test_second = test_first


@intercept_boto3()
class TestPlainClass:
    def setup_class(cls):
        create("class")

    def setup_method(self):
        create("method")

    def teardown_method(self, method):
        assert method.__name__.startswith("test_") and "test" in tables()

    @pytest.fixture(autouse=True)
    def _a_fixture(self):
        create("fixture")
        yield
        assert "test" in tables()

    @pytest.mark.parametrize("_", range(2))
    def test_each_has_its_own_database(self, _, tmp_path):
        create("test")
        assert tables() == ["class", "fixture", "method", "test"]


@pytest.fixture
@intercept_boto3
def decorated_fixture():
    create("fixture")
    yield


def test_a_decorated_fixture(decorated_fixture):
    assert tables() == ["fixture"]


@intercept_boto3
@pytest.mark.parametrize("name", ["one", "two"])
def test_a_decorated_function(name, tmp_path):
    create(name)
    assert tables() == [name]
