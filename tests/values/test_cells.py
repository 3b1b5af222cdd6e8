"""Records that are decoded straight to plain values agree with those that go by the wire form."""

from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from partiql.engine.storage.records import encode_record, load_stored
from partiql.engine.tables.chunks import Chunk
from partiql.engine.values.order import hash_key
from partiql.engine.values.plain import check_plain_item

names = st.sampled_from(["a", "b", "S", 'a"b'])
numbers = st.sampled_from([0, 7, -(10**30), Decimal("0.5"), Decimal("-12.25")])
texts = st.sampled_from(["", "x", "1"])
scalars = [numbers, texts, st.binary(max_size=1)]
leaves = st.one_of(st.none(), st.booleans(), *scalars, *(st.sets(s, min_size=1) for s in scalars))
values = st.recursive(leaves, lambda v: st.lists(v) | st.dictionaries(names, v), max_leaves=4)
items = st.dictionaries(names, values) | st.fixed_dictionaries({"a": numbers, "b": texts})
paths = st.tuples(names) | st.tuples(names, names | st.integers(-1, 1))


@given(items)
def test_a_whole_item(item):
    wire, size = check_plain_item(item)
    loaded, plainly = load_stored(encode_record(wire, size)), load_stored(wire)
    assert repr(loaded) == repr(plainly)
    assert loaded == item


@given(st.lists(items, min_size=1, max_size=3), st.lists(paths, min_size=1, unique=True))
def test_columns(some, wanted):
    checked = list(map(check_plain_item, some * 9))
    records = Chunk([encode_record(*pair) for pair in checked], ())
    plainly = Chunk([wire for wire, _ in checked], ()).columns(wanted)
    for path, column, expected in zip(wanted, records.columns(wanted), plainly, strict=True):
        assert [(v is ..., hash_key(v)) for v in column] == [
            (v is ..., hash_key(v)) for v in expected
        ]
        assert records.types[path] == set(map(type, column))
