import pytest

from partiql import DynamoDBError
from partiql.engine.values.validation import check_item

BINARIES = [b"\xff", b"\0", b"\0"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"L": [{"M": {"": {"S": "x"}}}]}, "Empty attribute name"),
        ({"SS": ["b", "a", "b"]}, 'Input collection ["a", "b", "b"] contains duplicates.'),
        (
            {"BS": BINARIES},
            'Input collection ["AA==","/w==","AA=="]of type BS contains duplicates.',
        ),
        ({"NS": ["1", "1.0"]}, "Input collection contains duplicates."),
        ({"S": "a", "N": "1"}, "must contain exactly one of the supported datatypes"),
        ({"S": "\ud800"}, "Text holds an unpaired surrogate"),
        ([1], "got list"),
    ],
)
def test_refused(value, message):
    with pytest.raises(DynamoDBError) as refusal:
        check_item({"v": value})
    assert refusal.value.message.endswith(message)
