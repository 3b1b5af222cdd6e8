"""Functions of numbers. Results that cannot be exact have 38 digits."""

import math
from contextlib import suppress
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, ROUND_HALF_EVEN, ROUND_HALF_UP, Decimal

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.functions.function import Function, overloaded, typed
from partiql.engine.expressions.operators import calculate, round_to
from partiql.engine.values.numbers import EXACT, ROUNDED, Number

_PI = Decimal("3.1415926535897932384626433832795028842")
# A quotient of rounded logarithms needs spare digits, for log(2, 8) to come out as 3.
_GUARDED = ROUNDED.copy()
_GUARDED.prec += 10


def _rounding(name: str, help: str, mode: str, aliases: str = "") -> Function:
    signature = f"{name}(n: number, places?: int) -> number"
    return typed(signature, help, lambda n, places=0: round_to(n, places, mode), aliases)


def _power(base: Number, exponent: Number) -> Decimal:
    if not exponent:
        return Decimal(1)  # Decimal refuses zero to the power of zero, where SQL gives 1.
    if not base and exponent < 0:
        raise ValidationException("Zero has no negative powers")
    if base < 0 and exponent != int(exponent):
        raise ValidationException("A negative number has no real root")
    return ROUNDED.power(base, exponent)


def _square_root(value: Number) -> Decimal:
    if value < 0:
        raise ValidationException("A negative number has no real root")
    return ROUNDED.sqrt(value)


def _positive(value: Number) -> Number:
    if value <= 0:
        raise ValidationException("Only a positive number has a logarithm")
    return value


def _common_logarithm(value: Number) -> Decimal:
    return ROUNDED.log10(_positive(value))


def _logarithm(base: Number, value: Number) -> Decimal:
    if base == 1:
        raise ValidationException("A logarithm cannot have the base 1")
    return ROUNDED.divide(_GUARDED.ln(_positive(value)), _GUARDED.ln(_positive(base)))


def _trigonometric(name: str, help: str, parameters: str = "n: number") -> Function:
    def compute(*operands: Number) -> Decimal:
        with suppress(ValueError, OverflowError):
            if math.isfinite(result := getattr(math, name)(*operands)):
                return Decimal(repr(result))
        raise ValidationException(f"{name} is not defined for {Decimal(operands[0]):.6g}")

    return typed(f"{name}({parameters}) -> number", f"{help}, to about 16 digits.", compute)


def _random() -> Decimal:
    import random

    return Decimal(repr(random.random()))


NUMBER_FUNCTIONS = [
    typed("abs(n: number) -> number", "Without its sign.",
        lambda n: abs(n) if type(n) is int else EXACT.abs(n)),
    typed("sign(n: number) -> int", "-1, 0 or 1.", lambda n: (n > 0) - (n < 0)),
    _rounding("round", "To the nearest, and a half away from zero.", ROUND_HALF_UP),
    _rounding("round_even", "To the nearest, and a half to the even digit.", ROUND_HALF_EVEN),
    _rounding("floor", "Rounded down.", ROUND_FLOOR),
    _rounding("ceil", "Rounded up.", ROUND_CEILING, "ceiling"),
    _rounding("trunc", "Rounded towards zero.", ROUND_DOWN),
    typed("mod(a: number, b: number) -> number", "The remainder, as `a % b`.",
        lambda left, right: calculate("%", left, right)),
    typed("power(base: number, exponent: number) -> number", "The base to a power.", _power, "pow"),
    typed("sqrt(n: number) -> number", "The square root.", _square_root),
    typed("exp(n: number) -> number", "e to the power `n`.", ROUNDED.exp),
    typed("ln(n: number) -> number", "The natural logarithm.", lambda n: ROUNDED.ln(_positive(n))),
    typed("log10(n: number) -> number", "The logarithm to base 10.", _common_logarithm),
    overloaded(
        typed("log(n: number) -> number", "The logarithm to base 10.", _common_logarithm),
        typed("log(base: number, n: number) -> number", "Or to another base.", _logarithm)),
    typed("log2(n: number) -> number", "The logarithm to base 2.",
        lambda n: _logarithm(Decimal(2), n)),
    typed("gcd(a: int, b: int) -> int", "The greatest common divisor.", math.gcd),
    typed("pi() -> number", "3.14159…", lambda: _PI),
    _trigonometric("radians", "Degrees as radians"),
    _trigonometric("degrees", "Radians as degrees"),
    _trigonometric("sin", "The sine"),
    _trigonometric("cos", "The cosine"),
    _trigonometric("tan", "The tangent"),
    _trigonometric("asin", "The inverse sine"),
    _trigonometric("acos", "The inverse cosine"),
    _trigonometric("atan", "The inverse tangent"),
    _trigonometric("atan2", "The angle of a point", "y: number, x: number"),
    Function("random() -> number", "A new number from 0 up to 1.", _random, is_volatile=True),
]  # fmt: skip
