"""Exact decimal numbers: their grammar, limits, normal form and size."""

import re
from decimal import ROUND_HALF_EVEN, Context, Decimal, Inexact, InvalidOperation, Overflow

from partiql.engine.errors import ValidationException
from partiql.engine.limits import MAX_DIGITS, MAX_EXPONENT, MIN_EXPONENT

Number = int | Decimal

OVERFLOW = (
    "Number overflow. Attempting to store a number with magnitude larger than supported range"
)
UNDERFLOW = (
    "Number underflow. Attempting to store a number with magnitude smaller than supported range"
)
TOO_PRECISE = "Attempting to store more than 38 significant digits in a Number"
NOT_A_NUMBER = "The parameter cannot be converted to a numeric value"

# Wide enough for any sum or product of stored numbers; the thread's own context rounds at 28.
EXACT = Context(prec=600, Emax=600, Emin=-600, traps=[Inexact, Overflow, InvalidOperation])
ROUNDED = Context(prec=MAX_DIGITS, rounding=ROUND_HALF_EVEN, Emax=600, Emin=-600)

_NUMBER = re.compile(r"([+-]?)(?=\.?[0-9])([0-9]*+)\.?([0-9]*+)(?:[eE]([+-]?)0*([0-9]{1,19}))?")
_NORMAL = r"-?(?:[1-9][0-9]{0,18}+(?:\.[0-9]{0,18}[1-9])?|0\.[0-9]{0,37}[1-9])|0"
is_normal = re.compile(_NORMAL).fullmatch
_NOT_NORMAL = re.compile(rf",(?!(?:{_NORMAL}),)([^,]*+)(?=,)")


def check_number(text: str, legacy_wording: bool = False, too_precise: str = TOO_PRECISE) -> str:
    """Return the normal form of a number that DynamoDB can store.

    With `legacy_wording`, an exponent has 32 bits and an empty text has another message, as
    recorded on AWS for PartiQL and BatchWriteItem.
    """
    if is_normal(text):
        return text
    # Prices and floats are often normal but for zeros at the end: 12.50, 3.0.
    is_short_fraction = len(text) <= MAX_DIGITS and text.count(".") == 1
    if is_short_fraction and is_normal(trimmed := text.rstrip("0").removesuffix(".")):
        return trimmed
    bits = 31 if legacy_wording else 63
    if match := _NUMBER.fullmatch(text):
        sign, whole, fraction, exponent_sign, exponent = match.groups("")
        shift = int(exponent_sign + exponent) if exponent else 0
    if not match or not (-(2**bits) <= shift < 2**bits and len(fraction) - shift < 2**bits):
        raise ValidationException(
            f"{NOT_A_NUMBER}: {text}" if text or not legacy_wording else NOT_A_NUMBER
        )

    digits = (whole + fraction).lstrip("0")
    magnitude = max(len(digits), 1) - len(fraction) + shift - 1
    if legacy_wording and magnitude >= 2**31 - 1:
        raise ValidationException(UNDERFLOW)  # on AWS the 32-bit exponent wraps round (recorded)
    if magnitude > MAX_EXPONENT:
        raise ValidationException(OVERFLOW)
    if magnitude < MIN_EXPONENT and (digits or shift):
        raise ValidationException(UNDERFLOW)
    digits = digits.rstrip("0")
    if len(digits) > MAX_DIGITS:
        raise ValidationException(too_precise).with_hint("Round it, as with round(x, 2).")
    return number_text(Decimal(f"{sign}0.{digits}e{magnitude + 1}")) if digits else "0"


def check_numbers(listed: str) -> list[str]:
    """`check_number` for each of a list with commas between. One search skips the normal ones."""
    normal = _NOT_NORMAL.sub(lambda found: "," + check_number(found[1]), f",{listed},")
    return normal[1:-1].split(",")


def number_text(number: Number) -> str:
    """The normal form: no exponent, no spare zeros, no negative zero."""
    if type(number) is int and number.bit_length() < 2000:  # `str` refuses a very long int
        return str(number)
    if not (number := Decimal(number)):
        return "0"
    text = format(number, "f")
    return text.rstrip("0").rstrip(".") if "." in text else text


def number_size(text: str) -> int:
    """The bytes that a normalised number counts for."""
    if text.isdigit():
        return 1 + (len(text.rstrip("0")) + 1) // 2
    if text[0] == "-":
        return 1 + number_size(text[1:])
    whole, _, fraction = text.partition(".")
    if whole == "0":
        return 1 + (len(fraction.lstrip("0")) + 1) // 2
    return 1 + (len(whole) + 1) // 2 + (len(fraction) + 1) // 2
