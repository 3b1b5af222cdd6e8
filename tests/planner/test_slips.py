import pytest

import partiql


@pytest.fixture
def people(db):
    db.sql("CREATE TABLE people (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO people SELECT n AS id, 'x' AS name FROM range(3000) n")
    return db


@pytest.mark.parametrize("action", ["REMOVE Name", "SET Name = 'y'"])
def test_a_target_in_another_case_is_judged_on_every_item(people, action):
    with pytest.raises(partiql.ValidationException, match=r"Did you mean name\?"):
        people.sql(f"UPDATE people {action}")
    people.sql("UPDATE people SET Name = 'stray' WHERE id = 2999")
    result = people.sql(f"UPDATE people {action}")
    assert (result.rowcount, result.warnings) == (3000, [])


@pytest.mark.parametrize(
    "query", ["COUNT(*) FROM people WHERE late = 1", "id FROM people ORDER BY late LIMIT 1"]
)
def test_an_attribute_of_the_last_item_alone_is_no_slip(people, query):
    people.sql("UPDATE people SET Late = 0 WHERE id = 0")
    people.sql("UPDATE people SET late = 1 WHERE id = 2999")
    result = people.sql(f"SELECT {query}")
    assert [*next(result).values()] in ([1], [2999]) and result.warnings == []
