"""Rejects most records of a scan on their bytes, before any is decoded.

The sieve only ever drops records that the condition would; the condition still decides.
"""

from collections.abc import Iterator

from partiql.engine.expressions.evaluate import constant
from partiql.engine.values.model import KEY_TYPES, Args, type_of
from partiql.engine.values.records import attribute_bytes
from partiql.grammar.nodes import Call, Compare, Expr, Path, conjuncts


def required_bytes(condition: Expr, args: Args) -> Iterator[bytes]:
    """Byte strings that the record of every matching item holds."""
    for term in conjuncts(condition):
        match term:
            case Compare("=", Path() as path, other) | Compare("=", other, Path() as path):
                value, name = constant(other, args), path.parts[-1]
                if value and type_of(value) in (*KEY_TYPES, "BOOL") and isinstance(name, str):
                    yield attribute_bytes(name, value)
            case Call("begins_with" | "contains", (Path(), part)):
                if (value := constant(part, args)) and "S" in value:
                    yield value["S"].encode()
