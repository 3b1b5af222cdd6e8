"""A load that nothing observes takes a shortcut, which must agree with the plain way."""

from random import Random

import pytest

from partiql import DuplicateItemException, ValidationException
from partiql.engine.tables.backend import Stats
from partiql.engine.values.validation import check_item
from tests.storage.helpers import create_table, numbers, put_number


def item(key, length=0):
    return {"id": {"S": str(key)}, "n": {"N": "1"}, "pad": {"S": "." * length}}


def outcome(db, table, items, replace, on_write):
    stats, untaken = Stats(), iter(items)
    try:
        count = db._backend.load(table, map(check_item, untaken), replace, on_write, stats)
        result = count, stats
    except (DuplicateItemException, ValidationException) as error:
        result = str(error)
    return result, len(list(untaken)), list(db.items(table))


def test_the_shortcut_stores_charges_and_refuses_as_the_plain_way_does(db):
    create_table(db, "quick")
    create_table(db, "plain")
    pick, kinds = Random(0), set()
    faults = [{"n": {"N": "1"}}, {"id": {"N": "1"}}, item(""), item("k" * 3000), item(0, 410_000)]
    for turn in range(40):
        items = [item(pick.randrange(150), pick.choice([0, 1010, 3000])) for _ in range(4)]
        if turn % 4 == 0:
            items.insert(2, faults[turn // 4 % len(faults)])
        replace = pick.random() < 0.5
        quick = outcome(db, "quick", items, replace, None)
        assert quick == outcome(db, "plain", items, replace, lambda *_: None)
        kinds.add(quick[0] if isinstance(quick[0], str) else replace)
    assert len(kinds) == len(faults) + 3  # Also a duplicate, and a success with each `replace`.


def test_the_code_that_yields_the_items_may_read_and_write_the_table(db):
    def items(last):
        yield item("a")
        put_number(db, "b", len(numbers(db)) + 1)
        yield item(last)

    create_table(db)
    with pytest.raises(DuplicateItemException):
        db.load("app", items("b"))
    assert db.load("app", items("c")) == 2
    assert numbers(db) == {"a": 1, "b": 2, "c": 1}


def test_a_record_is_charged_as_its_item_is(db):
    create_table(db)
    db.load("app", [item("small"), item("large", 9000)])
    backend, table = db._backend, db.schema("app")
    for key in ("small", "large", "absent"):
        encoded, decoded, raw = table.encode_item_key(item(key)), Stats(), Stats()
        _, found = backend.reader.get(backend.store, table, encoded, decoded)
        record = backend.reader.record(backend.store, table, encoded, raw)
        assert (bool(record), raw) == (bool(found), decoded)
