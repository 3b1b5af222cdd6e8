"""Encoded keys sort as DynamoDB sorts values: numbers by value, strings and binaries by byte."""

from decimal import Decimal

from hypothesis import example, given
from hypothesis import strategies as st

from partiql.engine.storage.keys import after_all, encode_key, encode_prefix
from partiql.engine.values.numbers import check_number
from partiql.engine.values.order import sort_key
from partiql.engine.values.plain import load

# Few letters make shared prefixes likely; the last two sort the other way round in UTF-16.
texts = st.text("\0\x01a\x7f\xff\uffff\U0001f600", max_size=4) | st.text(max_size=4)
binaries = st.lists(st.sampled_from(b"\0\1\2\xfe\xff"), max_size=4).map(bytes)
numbers = st.builds(
    "{}0.{}{}e{}".format,
    st.sampled_from(["", "-"]),
    st.sampled_from(["1", "9", "1" + "0" * 34, "9" * 35]),
    st.text("019", max_size=3),
    st.integers(-2, 3) | st.integers(-129, 126),
).map(check_number) | st.just("0")
VALUES = {
    "S": texts.map(lambda text: {"S": text}),
    "B": binaries.map(lambda data: {"B": data}),
    "N": numbers.map(lambda text: {"N": text}),
}
composite_keys = st.lists(st.sampled_from("SBN"), min_size=1, max_size=3).flatmap(
    lambda tags: st.lists(st.tuples(*map(VALUES.get, tags)), min_size=2, max_size=12)
)


def dynamodb_order(value):
    ((tag, content),) = value.items()
    return {"S": str.encode, "B": bytes, "N": Decimal}[tag](content)


@given(composite_keys)
@example([({"N": text},) for text in ["-1.01", "-1", "-0.1", "0", "1", "1.01", "10", "9" * 38]])
@example([({"B": b"a"}, {"B": b"\xff"}), ({"B": b"a\0"}, {"B": b"\0"})])
def test_composite_keys_compare_as_their_values(keys):
    for order in (dynamodb_order, lambda value: sort_key(load(value))):
        pairs = [(b"".join(map(encode_key, key)), list(map(order, key))) for key in keys]
        for encoded, values in pairs:
            for other_encoded, other_values in pairs:
                assert (encoded < other_encoded) == (values < other_values)


@given(st.lists(VALUES["S"], max_size=12) | st.lists(VALUES["B"], max_size=12))
def test_a_prefix_spans_exactly_the_keys_that_begin_with_it(values):
    for prefix in values:
        low = encode_prefix(prefix)
        high = after_all(low)
        for value in values:
            key = encode_key(value)
            is_within = low <= key and (high is None or key < high)
            assert is_within == dynamodb_order(value).startswith(dynamodb_order(prefix))
