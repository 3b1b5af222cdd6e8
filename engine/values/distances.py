"""The distances between two vectors of one length, in 64-bit floats."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from math import dist, hypot
from operator import mul
from typing import Annotated, Any

from msgspec import DecodeError, Meta, convert, json

from partiql.engine.values.model import Value

Vector = Sequence[float]
_Element = Annotated[float, Meta(gt=-1e126, lt=1e126)]


def floats(elements: Sequence[Value]) -> list[float]:
    """Raises KeyError for an element that is no number. msgspec is much quicker than `float`."""
    return convert([element["N"] for element in elements], list[float], strict=False)


def vector_of(value: Any) -> Vector | None:
    """None unless the value is a list of numbers or, as pgvector has it, text like `[1,2]`."""
    if type(value) is list:
        return list(map(float, value)) if set(map(type, value)) <= {int, Decimal} else None
    try:
        return json.decode(value, type=list[_Element]) if type(value) is str else None
    except DecodeError:
        return None


def dot_product(left: Vector, right: Vector) -> float:
    return sum(map(mul, left, right), 0.0)


def cosine_similarity(left: Vector, right: Vector) -> float:
    """Zero if either vector is zero, as on AWS (captured by Dynoxide)."""
    if not (lengths := hypot(*left) * hypot(*right)):
        return 0.0
    return 1.0 if left == right else max(-1.0, min(dot_product(left, right) / lengths, 1.0))


def cosine_distance(left: Vector, right: Vector) -> float:
    return 1 - cosine_similarity(left, right)


SCORES: dict[str, Callable[[Vector, Vector], float]] = {
    "COSINE": cosine_distance,
    "DOT_PRODUCT": dot_product,
    "EUCLIDEAN": dist,
}
"""By DynamoDB's name. The best dot product is the highest, and the best distance the lowest."""
