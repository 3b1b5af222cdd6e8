"""Distances between lists of numbers, under the names that pgvector and DuckDB give them."""

from collections.abc import Callable
from decimal import Decimal
from math import dist, hypot

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.functions.function import Function, typed
from partiql.engine.values.distances import Vector, cosine_distance, cosine_similarity, dot_product


def _of_pair(
    name: str, help: str, measure: Callable[[Vector, Vector], float], aliases: str
) -> Function:
    """An alias that starts with `_` stands for DuckDB's two: one for lists and one for arrays."""

    def compute(left: Vector, right: Vector) -> Decimal:
        if len(left) != len(right):
            raise ValidationException(
                f"{name} needs two vectors of one length: got {len(left)} and {len(right)}"
            )
        return Decimal(repr(measure(left, right)))

    names = [f"list{alias} array{alias}" if alias[0] == "_" else alias for alias in aliases.split()]
    return typed(f"{name}(a: vector, b: vector) -> number", help, compute, " ".join(names))


_EUCLIDEAN = _of_pair("l2_distance", "The Euclidean distance.", dist,
    "euclidean_distance _distance")  # fmt: skip
_COSINE = _of_pair("cosine_distance", "1 minus the cosine, from 0 to 2.", cosine_distance,
    "_cosine_distance")  # fmt: skip
_SIMILARITY = _of_pair("cosine_similarity", "The cosine; 0 if either vector is zero.",
    cosine_similarity, "_cosine_similarity")  # fmt: skip
_PRODUCT = _of_pair("inner_product", "The sum of the elements' products.", dot_product,
    "dot_product _inner_product _dot_product")  # fmt: skip
_NEGATIVE_PRODUCT = _of_pair("negative_inner_product", "Its negative, so the nearest is lowest.",
    lambda a, b: -dot_product(a, b), "_negative_inner_product _negative_dot_product")  # fmt: skip

NEAREST_FIRST = {
    _EUCLIDEAN: ("EUCLIDEAN", False),
    _COSINE: ("COSINE", False),
    _SIMILARITY: ("COSINE", True),
    _PRODUCT: ("DOT_PRODUCT", True),
    _NEGATIVE_PRODUCT: ("DOT_PRODUCT", False),
}
"""The kind of vector index that has each function's order, and whether that order descends."""

VECTOR_FUNCTIONS = [
    *NEAREST_FIRST,
    typed("vector_norm(a: vector) -> number", "The Euclidean length.",
        lambda vector: Decimal(repr(hypot(*vector))), "l2_norm"),
]  # fmt: skip
