from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partiql.engine.errors import ValidationException
from partiql.engine.values.plain import check_plain_item, from_python
from partiql.engine.values.validation import check_item

names = st.text("aé\ud800", max_size=2)
leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.decimals(),
    names,
    st.binary(max_size=2),
)
values = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.dictionaries(names, inner), max_leaves=5
)


def outcome(check, attributes):
    try:
        return check(attributes)
    except ValidationException:
        return "refused"


def in_two_walks(attributes):
    return check_item({name: from_python(value) for name, value in attributes.items()})


@given(st.dictionaries(names, values, max_size=3))
def test_one_walk_gives_what_two_do(attributes):
    assert outcome(check_plain_item, attributes) == outcome(in_two_walks, attributes)


@pytest.mark.parametrize("core", [1, [], {}, {"a"}])
@pytest.mark.parametrize("depth", [30, 31, 32, 33])
def test_one_walk_stops_at_the_same_depth(core, depth):
    for level in range(depth):
        core = [core] if level % 2 else {"m": core}
    assert outcome(check_plain_item, {"v": core}) == outcome(in_two_walks, {"v": core})


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (np.int64(7), 7),
        (np.uint8(7), 7),
        (np.float32(0.1), Decimal("0.1")),
        (np.bool_(True), True),
        (np.str_("a"), "a"),
        (np.array([[1], [2]]), [[1], [2]]),
    ],
)
def test_numpy_values_are_plain(value, plain):
    assert from_python(value) == from_python(plain)


def test_a_numpy_time_is_not_taken_for_a_number():
    with pytest.raises(ValidationException, match="numpy datetime64"):
        from_python(np.datetime64(0, "ns"))
