from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from partiql import ValidationException
from partiql.engine.values.numbers import check_number, check_numbers, number_size


@pytest.mark.parametrize(
    ("text", "normal", "size"),
    [
        ("-0", "0", 1),
        ("+5.", "5", 2),
        ("005.00", "5", 2),
        (".15", "0.15", 2),
        ("1e-7", "0.0000001", 2),
        ("1.5E2", "150", 2),
        ("1E125", "1" + "0" * 125, 2),
        ("1010", "1010", 3),
        ("-42", "-42", 3),
        ("100.5", "100.5", 4),
        ("3.14159", "3.14159", 5),
        ("0" * 5000 + "9" * 38, "9" * 38, 20),
    ],
)
def test_normal_form_and_size(text, normal, size):
    assert (check_number(text), number_size(check_number(text))) == (normal, size)


@pytest.mark.parametrize(
    "text", ["", " 1", "1_0", "١٢", "NaN", "1e", ".", "0x1", "1\n", "0e126", "0e-131", "9" * 39]
)
def test_refused(text):
    with pytest.raises(ValidationException):
        check_number(text)


@given(st.integers(-(10**38) + 1, 10**38 - 1), st.integers(-130, 88))
def test_the_value_is_kept_exactly(digits, exponent):
    text = f"{digits}e{exponent}"
    normal = check_number(text)
    assert Decimal(normal) == Decimal(text) and check_number(normal) == normal


@pytest.mark.parametrize("text", ["1.5.0", "1.5.", "1..0", "-", "-."])
def test_trimming_zeros_makes_no_number_of_other_text(text):
    with pytest.raises(ValidationException):
        check_number(text)


def test_a_list_of_numbers_is_checked_like_each_alone():
    assert check_numbers("1.50,-0,7,1e2,-0.5,2.0") == ["1.5", "0", "7", "100", "-0.5", "2"]
    with pytest.raises(ValidationException, match="overflow"):
        check_numbers("1,1e999")
