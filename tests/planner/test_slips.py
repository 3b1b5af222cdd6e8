import pytest

import partiql


@pytest.fixture
def people():
    db = partiql.connect()
    db.sql("CREATE TABLE people (id NUMBER PRIMARY KEY)")
    db.sql("INSERT INTO people SELECT n AS id, 'x' AS name FROM range(1500) n")
    return db


@pytest.mark.parametrize("action", ["REMOVE Name", "SET Name = 'y'"])
def test_a_target_in_another_case_is_judged_on_every_item(people, action):
    with pytest.raises(partiql.ValidationException, match=r"Did you mean name\?"):
        people.sql(f"UPDATE people {action}")
    people.sql("UPDATE people SET Name = 'stray' WHERE id = 1499")
    result = people.sql(f"UPDATE people {action}")
    assert (result.rowcount, result.warnings) == (1500, [])


@pytest.mark.parametrize(
    "query", ["COUNT(*) FROM people WHERE late = 1", "id FROM people ORDER BY late LIMIT 1"]
)
def test_an_attribute_of_the_last_item_alone_is_no_slip(people, query):
    people.sql("UPDATE people SET Late = 0 WHERE id = 0")
    people.sql("UPDATE people SET late = 1 WHERE id = 1499")
    result = people.sql(f"SELECT {query}")
    assert [*next(result).values()] in ([1], [1499]) and result.warnings == []


@pytest.mark.parametrize(
    ("query", "warning"),
    [
        ("SELECT x FROM range(3)", "No item read has x."),
        ("SELECT s.c[1].x FROM (SELECT [{'x': 1}] || [{'x': 2}] AS c) s", None),
        ("SELECT s.c[0].x FROM (SELECT [{'x': 1}] || range(2) AS c) s", None),
        ("SELECT s.c.x FROM (SELECT 'a' || 'b' AS c) s", "No item read has s.c.x."),
        ("SELECT t.x FROM generate_series(1, 3) t", "No item read has t.x."),
        ("SELECT SUM(x) FROM unnest([1, 2]) u", "No item read has x."),
        ("SELECT w.x FROM people, split(name, ',') w", "No item read has w.x."),
        ("SELECT a.x FROM (SELECT 1 AS a) t", "No item read has a.x."),
        ("SELECT m.x FROM [{'a': 1}, {'b': 2}] m", "No item read has m.x."),
        ("SELECT nmae FROM people, range(1) n", "No item read from people has nmae."),
        ("SELECT m.b.c FROM [{'a': 1}, {'b': {'c': 2}}] m", None),
        ("SELECT m.x FROM ? m", "No item read has m.x."),
        ("SELECT range, unnest FROM range(3), unnest([1]) u", None),
    ],
)
def test_a_name_in_a_computed_value(people, query, warning):
    result = people.sql(query, [[{"a": 1}]] * query.count("?"))
    assert list(result)
    assert [text.partition(" Did")[0] for text in result.warnings] == [warning] * bool(warning)


def test_an_outer_name_is_not_taken_for_a_member_of_a_number(people):
    with pytest.raises(partiql.ValidationException, match=r"write people\.id"):
        people.sql("DELETE FROM people WHERE id IN (SELECT id FROM range(3))")
    assert list(people.sql("SELECT VALUE range FROM range(2) t")) == [0, 1]


@pytest.mark.parametrize(
    "condition",
    [
        "coalesce('name', '') <> 'Ann'",
        "'name' || '' <> 'Ann'",
        "('name', 'id') <> ('Ann', 1)",
        "substr(lower('name'), 1, 1) NOT IN ('a', 'b')",
        "id >= 0 AND upper('name') BETWEEN 'A' AND 'Z'",
    ],
)
def test_a_quoted_name_inside_an_expression_stops_a_write(people, condition):
    with pytest.raises(partiql.ValidationException, match="tests the string 'name'"):
        people.sql(f"DELETE FROM people WHERE {condition}")


@pytest.mark.parametrize("condition", ["coalesce(?, 'all') = 'all'", "current_date > '2000-01-01'"])
def test_a_test_of_a_parameter_or_the_clock_is_no_slip(people, condition):
    result = people.sql(f"DELETE FROM people WHERE {condition}", [None] * condition.count("?"))
    assert (result.rowcount, result.warnings) == (1500, [])


@pytest.mark.parametrize(
    ("call", "warning"),
    [
        ("upper(id)", "id is a number in 1 item: id = 0, but upper(id) needs text."),
        ("round(name)", "name is text in 1 item: id = 0, but round(name) needs a number."),
        ("left(name, '1')", "'1' is text, but left(name, '1') needs a whole number."),
    ],
)
def test_an_argument_of_another_type_is_counted(people, call, warning):
    result = people.sql(f"SELECT {call} AS x FROM people LIMIT 1")
    assert list(result) == [{}] and result.warnings[0].startswith(warning)


def test_an_attribute_may_have_the_name_of_its_file_or_common_table(tmp_path):
    path = tmp_path / "city.csv"
    path.write_text("id,city\n1,Rome\n2,Oslo\n")
    with partiql.connect(files=True) as db:
        for start in (
            f"SELECT VALUE city.id FROM '{path}'",
            f"WITH city AS (SELECT * FROM '{path}' f) SELECT VALUE city.id FROM city",
        ):
            assert list(db.sql(f"{start} WHERE city = 'Rome'")) == [1]
        assert list(db.sql(f"SELECT VALUE keys(city) FROM '{path}' LIMIT 1")) == [["city", "id"]]


@pytest.mark.parametrize("sources", ["people AS name", "range(1) n, (SELECT * FROM people) name"])
@pytest.mark.parametrize("query", ["id FROM {} WHERE name = 'x' OR id = 1", "MAX(name) FROM {}"])
def test_an_alias_that_hides_an_attribute_is_told(people, sources, query):
    result = people.sql(f"SELECT {query.format(sources)}")
    assert list(result) and result.warnings[0].endswith("write name.name.")


def test_a_whole_item_is_no_slip_but_its_comparison_with_text_is(people):
    assert people.sql("SELECT p FROM people p WHERE id = 1").warnings == []
    with pytest.raises(partiql.ValidationException, match="name is a map, but"):
        people.sql("DELETE FROM people name WHERE name IS DISTINCT FROM 'x'")


def test_dynamodb_is_asked_again_before_a_name_is_refused(people):
    text = "SELECT * FROM people WHERE id = 1 AND Name BETWEEN ? AND ?"
    with pytest.raises(partiql.ValidationException, match=r"Did you mean name\?"):
        people.sql(text, ["z", "a"])  # DynamoDB refuses these bounds.
    assert people.sql(text, ["a", "z"]).warnings[0].endswith("Did you mean name?")
