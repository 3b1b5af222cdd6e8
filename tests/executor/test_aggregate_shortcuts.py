"""The shortcuts that finish many groups in one call agree with an accumulator for each group."""

from decimal import Decimal
from random import Random

import pytest

from partiql.engine.expressions.aggregates import AGGREGATES

COLUMNS = {
    "whole": [1, -7, 10**37],
    "fractions": [1, Decimal("0.1"), Decimal("1e-30"), Decimal("9" * 38)],
    "nulls": [3, None, Decimal("2.5")],
    "mostly nulls": [None] * 9 + [4],
    "only nulls": [None],
    "booleans": [True, False, 2],
    "text": ["a", "B", "é"],
    "mixed": [1, "a", b"b", [1], None],
}


@pytest.mark.parametrize("values", COLUMNS)
@pytest.mark.parametrize("name", ["count", "sum", "avg", "min", "max"])
def test_a_shortcut_agrees_with_the_accumulator(db, monkeypatch, name, values):
    chance = Random(values)
    items = [{"g": chance.randrange(9), "x": chance.choice(COLUMNS[values])} for _ in range(40)]

    def answer():
        try:
            return repr(list(db.sql(f"SELECT g, {name}(x) FROM ? i GROUP BY g", [items])))
        except db.exceptions.ValidationException as error:
            return str(error)

    quick = answer()
    assert AGGREGATES[name].at_once
    monkeypatch.setattr(AGGREGATES[name], "at_once", None)
    assert quick == answer()
    assert quick.startswith("[{") or (name in ("sum", "avg") and values in ("text", "mixed"))
