"""How a function of values is declared."""

from collections.abc import Callable
from decimal import Decimal, DecimalException
from typing import Any

from partiql.engine.errors import ValidationException
from partiql.engine.expressions import times
from partiql.engine.expressions.operators import bounded, text, whole
from partiql.engine.expressions.signatures import Declaration
from partiql.engine.values.distances import vector_of
from partiql.engine.values.model import NULL, Value, members_of
from partiql.engine.values.numbers import OVERFLOW, number_text

Operand = Value | None


class Function(Declaration):
    """`apply` takes a value for each argument, or None for an absent one.

    A function that returns `boolean` is a predicate: `apply` gives a bool, which is false for an
    absent, NULL or mistyped operand. `is_known` takes the same operands, and is false where SQL's
    three-valued logic would have said unknown.
    """

    def __init__(
        self,
        signature: str,
        help: str,
        apply: Callable[..., Any],
        aliases: str = "",
        *,
        is_known: Callable[..., bool] = lambda *values: True,
        reads_clock: bool = False,
        is_volatile: bool = False,
        handles_absence: bool = False,
    ) -> None:
        super().__init__(signature, help, aliases)
        self.apply = apply
        self.is_predicate = self.result_type == "boolean"
        self.is_known = is_known
        self.reads_clock = reads_clock
        """Whether `apply` first takes the statement's time, in epoch seconds."""
        self.is_volatile = is_volatile
        """Whether each call may give another result."""
        self.handles_absence = handles_absence
        """Whether it is meant for attributes that may be absent."""


# For each type in a signature, what a Python function gets; None if the value has another type.
_READERS: dict[str, Callable[[Value], Any]] = {
    "any": lambda value: None if "NULL" in value else value,
    "text": lambda value: value.get("S"),
    "binary": lambda value: value["S"].encode() if "S" in value else value.get("B"),
    "number": lambda value: Decimal(value["N"]) if "N" in value else None,
    "int": lambda value: None if "." in value.get("N", ".") else int(value["N"]),
    "list": members_of,
    "vector": vector_of,
    "map": lambda value: value.get("M"),
    "time": times.read_time,
    "interval": times.read_interval,
    "unit": lambda value: times.read_unit(value["S"]) if "S" in value else None,
    "zone": lambda value: times.read_zone(value["S"]) if "S" in value else None,
}
# And how its result becomes a value.
_WRITERS: dict[str, Callable[[Any], Any]] = {
    "text": text,
    "binary": lambda content: {"B": content},
    "number": lambda result: {"N": number_text(result)},
    "int": whole,
    "boolean": bool,
    "list": lambda members: bounded({"L": members}),
    "date": lambda moment: {"S": moment.isoformat()[:10]},
    "timestamp": lambda moment: {"S": times.timestamp_text(moment)},
}


def typed(signature: str, help: str, compute: Callable[..., Any], aliases: str = "") -> Function:
    """A function that `compute` works out on Python values of the signature's types.

    It is NULL if an argument is NULL, and absent if one is absent or has another type. `compute`
    may also return a finished value, or None for an absent one.
    """

    def apply(*values: Operand) -> Any:
        operands = []
        for read, value in zip(readers, values):  # noqa: B905 (the keyword doubles zip's cost)
            if value is None or (operand := read(value)) is None:
                if function.is_predicate:
                    return False
                return NULL if NULL in values and None not in values else None
            operands.append(operand)
        try:
            result = compute(*operands)
        except DecimalException:
            raise ValidationException(OVERFLOW) from None
        return result if result is None or type(result) is dict else write(result)

    def is_known(*values: Operand) -> bool:
        return all(v and read(v) is not None for read, v in zip(readers, values, strict=False))

    function = Function(signature, help, apply, aliases, is_known=is_known)
    readers = [_READERS[name] for name in function.types]
    readers += readers[-1:] * (function.most - len(readers))
    write = _WRITERS.get(function.result_type, bounded)
    return function


def overloaded(shorter: Function, longer: Function) -> Function:
    """One name for two functions, which the number of arguments tells apart."""

    def apply(*values: Operand) -> Any:
        return (shorter if len(values) <= shorter.most else longer).apply(*values)

    function = Function(shorter.signature, f"{shorter.help} {longer.help}", apply)
    function.signature += f" or {longer.signature}"
    function.names, function.most = shorter.names, longer.most
    function.result = shorter.result if shorter.result == longer.result else None
    return function
