import tracemalloc
from decimal import Decimal
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

import partiql
from partiql.engine.executor import summarize as module
from partiql.engine.executor.operators import Operator
from partiql.engine.executor.run import Run, Workspace
from partiql.engine.executor.summarize import Summary
from partiql.engine.values.plain import MISSING


@pytest.fixture(scope="module")
def table():
    db = partiql.connect()
    db.sql(
        "CREATE TABLE app (pk STRING, sk STRING, PRIMARY KEY (pk, sk),"
        " GLOBAL INDEX by_state (state STRING))"
    )
    return db.schema("app")


class Given(Operator):
    values: object
    by: object

    def rows(self, run, wanted=None):
        rows = ((value, value.get(self.by, MISSING)) for value in self.values)
        return iter(lambda: list(islice(rows, 100)), [])


def profile(rows, table=None, by=None):
    summary = Summary(Given(rows, by), table, is_stored=False, by=by, sample=None)
    (batch,) = summary.rows(Run([], None, Workspace()))
    return [partiql.item_to_python(row) for (row,) in batch]


def of_type(rows, type):
    return [row for row in rows if row["type"] == type]


def paths(rows):
    return {(row["attribute"], row["type"]): row for row in rows}


def test_each_path_has_a_row_for_each_of_its_types():
    rows = [
        {"n": 10, "m": {"a.b": True}, "l": [{"x": "b"}, {"x": "a"}, {"x": "a"}]},
        {"n": Decimal("9.5"), "l": []},
        {"n": "ten", "m": None, "tags": frozenset("x")},
    ]
    found = paths(profile(rows))
    assert {key: row["items"] for key, row in found.items() if key[0] != "(item)"} == {
        ("l", "L"): 2,
        ("l[*]", "M"): 1,
        ("l[*].x", "S"): 1,
        ("m", "M"): 1,
        ("m", "NULL"): 1,
        ('m."a.b"', "BOOL"): 1,
        ("n", "N"): 2,
        ("n", "S"): 1,
        ("tags", "SS"): 1,
    }
    number, text = found["n", "N"], found["l[*].x", "S"]
    assert (number["min"], number["max"], number["example"]) == (Decimal("9.5"), 10, 10)
    assert (text["distinct"], text["min"], text["max"]) == (2, "a", "b")
    assert found["(item)", "total"]["items"] == 3


def test_no_items_give_no_rows(table):
    assert profile([], table) == []


def test_by_profiles_each_group_and_refuses_too_many():
    rows = profile([{"k": "b", "x": 1}, {"k": "a"}, {"k": "b"}, {"x": 2}, {"k": None}], by="k")
    totals = [(row["group"], row["items"]) for row in of_type(rows, "total")]
    assert totals == [("a", 1), ("b", 2), (None, 2)]
    assert [row["group"] for row in rows if row["attribute"] == "x"] == ["b", None]
    with pytest.raises(partiql.ValidationException, match="1,000 groups"):
        profile(({"k": n} for n in range(1001)), by="k")


def test_many_distinct_values_are_estimated_and_marked(monkeypatch):
    monkeypatch.setattr(module, "EXACT_DISTINCT", 1000)
    found = paths(profile({"many": n % 3000, "few": n % 1000} for n in range(6000)))
    assert found["few", "N"]["distinct"] == 1000 and "estimated" not in found["few", "N"]
    assert 2400 < found["many", "N"]["distinct"] < 3600 and found["many", "N"]["estimated"]


def test_memory_does_not_grow_with_names_values_or_partitions(monkeypatch, table):
    for limit in ("EXACT_DISTINCT", "MAX_PATHS", "_MAX_PARTITIONS"):
        monkeypatch.setattr(module, limit, 150)

    def peak(count):
        rows = ({"pk": f"p{n}", "sk": "s", f"a{n}": n, "m": {f"k{n}": n}} for n in range(count))
        tracemalloc.start()
        found = paths(profile(rows, table))
        assert found["*", "N"]["items"] > count - 150 and ("m.*", "N") in found
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(3000) < 1.5 * peak(500)


@pytest.mark.parametrize(
    ("pk", "sk", "pattern"),
    [
        ("USER#ann", "ORDER#2026-01-01T10:00#7", "USER#… / ORDER#…"),
        ("USER#ann", "#METADATA#ann", "USER#… / #METADATA#…"),
        ("ORG#1#USER#ann", "PROFILE", "ORG#…#USER#… / PROFILE"),
        ("users#1", "#PROFILE", "users#… / #PROFILE"),
        ("user_17", "2026-01-01T10:00", "user_… / …"),
        ("FILM#1", "Thor: Ragnarok", "FILM#… / …"),
        ("abcdefab-1234", "order:7", "… / order:…"),
        ("顧客#山田", "注文#1", "顧客#… / 注文#…"),
    ],
)
def test_key_patterns(table, pk, sk, pattern):
    (entity,) = of_type(profile([{"pk": pk, "sk": sk}], table), "entity")
    assert entity["key"] == pattern


def test_entities_have_counts_attributes_and_indexes_and_names_are_no_labels(table):
    names = [a + b for a in "abcdefgh" for b in "abcdefgh"]
    rows = [{"pk": f"USER#{name}", "sk": "profile", "name": name} for name in names]
    rows += [{"pk": "USER#aa", "sk": f"ORDER#{n}", "state": "open"} for n in range(3)]
    rows += [{"pk": "TEAM#1", "sk": sk} for sk in ["GAME#1", *names]]
    entities = of_type(profile(rows, table), "entity")
    assert [(e["key"], e["items"], e["attributes"], e["indexes"]) for e in entities] == [
        ("TEAM#… / GAME#…", 1, [], []),
        ("TEAM#… / …", 64, [], []),
        ("USER#… / ORDER#…", 3, ["state"], ["by_state"]),
        ("USER#… / profile", 64, ["name"], []),
    ]
    assert not of_type(profile([{"pk": "Abba", "sk": n} for n in names[:9]], table), "entity")


def test_the_hot_keys_of_an_index_outlast_its_many_small_ones(monkeypatch, table):
    monkeypatch.setattr(module, "_MAX_PARTITIONS", 60)
    rows = [{"pk": "p", "sk": f"{n:03}", "state": f"s{n}" if n % 3 else "hot"} for n in range(600)]
    rows += [{"pk": "p", "sk": "no state"}, {"pk": "p", "sk": "mistyped", "state": 1}]
    own, hot, *_ = of_type(profile(rows, table), "partition")
    assert (own["items"], "index" in own) == (602, False)
    assert (hot["index"], hot["key"], hot["items"]) == ("by_state", {"state": "hot"}, 200)


@given(st.text("aZ09#|:-_ ", max_size=12))
def test_leaving_the_data_out_of_a_key_keeps_its_pattern(key):
    assert module._labels(module._without_data(key)) == module._labels(key)


def test_the_largest_items_and_partitions(monkeypatch, table):
    monkeypatch.setattr(module, "_MAX_PARTITIONS", 60)
    rows = [{"pk": f"p{n}", "sk": "s"} for n in range(250)]
    rows[120:120] = [{"pk": "hot", "sk": f"{n:03}"} for n in range(200)]
    rows[7]["text"] = "x" * 100
    found = profile(rows, table)
    item, partition = of_type(found, "item")[0], of_type(found, "partition")[0]
    assert (item["key"], item["bytes"]) == ({"pk": "p7", "sk": "s"}, 111)
    assert (partition["key"], partition["items"], partition["bytes"]) == ({"pk": "hot"}, 200, 2000)
    assert of_type(profile(rows), "item")[0]["key"] == {"pk": "p7", "sk": "s"}
