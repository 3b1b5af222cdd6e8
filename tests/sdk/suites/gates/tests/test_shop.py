import helpers
import pytest
import shop


@pytest.mark.partiql_allow_scans
@pytest.mark.parametrize("name", "xyz")
def test_saving(name):
    shop.save("w")
    shop.wait_for("w")
    shop.save(name)
    assert shop.names() == [*"abcw", name]
    assert shop.load(name)


@pytest.mark.partiql_no_chaos
def test_spared():
    shop.save("x")
    assert shop.load("x")


def test_that_fails_for_another_reason(pytestconfig):
    shop.save_all("xy")
    assert not pytestconfig.getoption("partiql_chaos")


def test_dogs():
    assert len(shop.dogs()) == 3


def test_names():
    assert shop.names() == [*"abc"]


def test_adopting(partiql_db):
    shop.adopt("a")
    shop.follow(partiql_db.describe_table(TableName="pets")["Table"]["LatestStreamArn"])
    assert helpers.count() == len(list(partiql_db.sql("SELECT * FROM owners"))) == 1
    assert list(partiql_db.sql("SELECT * FROM owners WHERE id = 'b'", strict=True)) == []
