"""`intercept_boto3` on functions, coroutines and classes."""

import asyncio
import inspect
import unittest

import boto3
import pytest

from partiql.sdk import intercept_boto3
from tests.server.support import PUT, TABLE

pytestmark = pytest.mark.usefixtures("sealed")


def tables():
    return boto3.client("dynamodb").list_tables()["TableNames"]


def create(name):
    boto3.client("dynamodb").create_table(**TABLE | {"TableName": name})


def run_unittest(*classes):
    result = unittest.TestResult()
    load = unittest.defaultTestLoader.loadTestsFromTestCase
    unittest.TestSuite(map(load, classes)).run(result)
    assert result.errors == []
    return result.testsRun, len(result.failures)


@pytest.mark.parametrize("decorate", [intercept_boto3, intercept_boto3()], ids=["bare", "called"])
def test_each_call_gets_a_new_database(decorate):
    @decorate
    def function(name, *, more=()):
        """Its own words."""
        create(name)
        return [*tables(), *more]

    assert function("one") + function("two", more=[3]) == ["one", "two", 3]
    assert function.__doc__ == "Its own words."
    assert str(inspect.signature(function)) == "(name, *, more=())"


def test_a_block_without_a_database_gives_its_own():
    with intercept_boto3() as db:
        create("one")
        assert db.table_names() == ["one"]


def test_a_coroutine_is_covered_until_it_ends(pets):
    @intercept_boto3(pets)
    async def coroutine():
        await asyncio.sleep(0)
        raise LookupError(*tables())

    assert inspect.iscoroutinefunction(coroutine)
    with pytest.raises(LookupError, match="pets"):
        asyncio.run(coroutine())


def test_generators_are_covered_between_their_yields(pets):
    @intercept_boto3(pets)
    def generator():
        yield

    @intercept_boto3(pets)
    async def async_generator():
        yield

    async def take():
        return [tables() async for _ in async_generator()]

    assert [tables() for _ in generator()] == asyncio.run(take()) == [["pets"]]


@pytest.mark.parametrize("base", [unittest.TestCase, unittest.IsolatedAsyncioTestCase])
def test_each_test_of_a_class_starts_from_its_set_up(base):
    last_words = []

    @intercept_boto3
    class Case(base):
        @classmethod
        def setUpClass(cls):
            create("class")
            cls.addClassCleanup(lambda: last_words.append(tables()))

        @staticmethod
        def helper():
            return tables()

        def setUp(self):
            create("setup")
            self.addCleanup(create, "cleanup")

        def test_first(self):
            create("test")
            assert {"class", "setup", "test"} <= set(self.helper())

        test_second = test_first

        def test_that_fails(self):
            assert not tables()

    class Subclass(Case):
        @classmethod
        def setUpClass(cls):
            create("subclass")
            super().setUpClass()

    for _ in range(2):
        assert run_unittest(Case, Subclass) == (6, 2)
    assert last_words == [["class"], ["class", "subclass"]] * 2


def test_a_class_shares_the_database_that_it_is_given(pets):
    @intercept_boto3(pets)
    class Case(unittest.IsolatedAsyncioTestCase):
        async def asyncSetUp(self):
            create("setup")

        async def test_that_fails(self):
            boto3.client("dynamodb").put_item(**PUT)
            raise AssertionError

    assert run_unittest(Case) == (1, 1)
    assert pets.table_names() == ["pets", "setup"]
    assert pets.scan(TableName="pets")["Count"] == 1


def test_what_cannot_be_decorated_is_refused():
    with pytest.raises(TypeError, match="a function or a class"):
        intercept_boto3("shop.db")


def test_a_callback_that_raises_fails_the_block_that_made_its_database():
    interception = intercept_boto3()
    db = interception.start()
    db.sql("CREATE TABLE pets (id STRING PRIMARY KEY)")
    db.on_change("pets", lambda event, context: event["missing"])
    boto3.resource("dynamodb").Table("pets").put_item(Item={"id": "rex"})
    with pytest.raises(KeyError, match="missing"):
        interception.stop()


def test_a_failure_that_never_fired_fails_the_block_unless_something_else_does():
    with pytest.raises(AssertionError, match="never fired"), intercept_boto3() as db:
        db.fail_next("Scan", "ThrottlingException")
    with pytest.raises(ZeroDivisionError), intercept_boto3() as db:
        db.fail_next("Scan", "ThrottlingException")
        raise ZeroDivisionError
