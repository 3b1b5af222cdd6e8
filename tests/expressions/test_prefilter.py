from decimal import Decimal
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from partiql import from_python
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.expressions.prefilter import prefilter
from partiql.engine.storage.records import decode_items, encode_record
from partiql.engine.values.validation import check_item, check_value
from partiql.grammar.parser import parse

numbers = st.builds(
    lambda digits, shift: Decimal(digits).scaleb(shift),
    st.integers(-120, 120) | st.sampled_from([10**27 + 1, 10**27 + 2]),
    st.sampled_from([0, 0, -1, -3, 1, 30]),
)
texts = st.builds(
    "{}{}".format,
    st.sampled_from(["", "", "a" * 23, "a" * 300]),
    st.text("ab\0\n\x7fé😀", max_size=3),
)
CONDITIONS = ["x = ?", "x < ?", "x <= ?", "? < x", "x >= ?", "x <> ?", "m.x > ?", "m.x <= ?"]
CONDITIONS += ["x BETWEEN ? AND ?", "x IN [?, ?]", "begins_with(x, ?)", "contains(x, ?) AND x > ?"]


def records_of(items):
    return [encode_record(*check_item(from_python(item)["M"])) for item in items]


@settings(max_examples=300)
@given(st.sampled_from(CONDITIONS), st.sampled_from([numbers, texts]), st.data())
def test_the_prefilter_drops_no_match(text, values, data):
    stored = data.draw(st.lists(values, min_size=8, max_size=20))
    bounds = data.draw(st.tuples(*[st.sampled_from(stored) | values] * 2))
    args = [check_value(from_python(bound))[0] for bound in bounds]
    items = [
        item for v in stored for item in ({"x": v}, {"x": v, "z": 1}, {"m": {"x": v}, "x": [v]})
    ]
    records, condition = records_of(items), parse(text).statement
    test = partial(Predicate(condition).test, args=args)
    kept = decode_items(prefilter(records, condition, args))
    assert list(filter(test, kept)) == list(filter(test, decode_items(records)))


@pytest.mark.parametrize(
    ("text", "kept"), [("x < ?", 111), ("x >= ?", 90), ("x = ?", 1), ("x BETWEEN ? AND ?", 1)]
)
def test_the_prefilter_drops_nearly_all_else(text, kept):
    records = records_of({"x": n, "y": 10} for n in range(-100, 100))
    assert len(prefilter(records, parse(text).statement, [{"N": "10"}] * 2)) == kept
