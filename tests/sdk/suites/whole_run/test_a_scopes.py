import unittest

import app
import pytest


@pytest.fixture(scope="module", autouse=True)
def module(request):
    app.create("module")
    request.getfixturevalue("nested")
    app.put("seeded", "module")
    app.client.delete_item(TableName="seeded", Key={"id": {"S": "session"}})
    yield
    assert app.keys("module") == set()
    app.drop("imported")


@pytest.mark.parametrize("_", range(2))
def test_each_starts_from_the_same_state(_, partiql_db, partiql_seed):
    assert app.tables() >= {"imported", "seeded", "module"}
    assert app.keys("module") == set()
    app.put("module", "test")
    assert partiql_db.scan(TableName="module")["Count"] == 1
    assert partiql_seed.scan(TableName="module")["Count"] == 0


def test_a_late_fixture_adds_to_it(late):
    assert app.keys("seeded") == {"module", "late"}


def test_a_fixture_that_is_asked_for_adds_to_it(request):
    app.put("module", "test")
    request.getfixturevalue("asked_for")
    assert app.keys("asked_for") == set() and app.keys("module") == {"test"}


class Case(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        app.create("class")
        cls.addClassCleanup(app.drop, "class")

    def setUp(self):
        app.put("class", self.id())

    def test_first(self):
        assert app.keys("class") == {self.id()}

    test_second = test_first
