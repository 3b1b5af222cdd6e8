"""How a function of values is declared."""

from collections.abc import Callable
from typing import Any, NamedTuple

from partiql.engine.expressions.operators import Mistyped, as_stored, members_of, whole_number
from partiql.engine.expressions.signatures import Declaration
from partiql.engine.values import times
from partiql.engine.values.distances import vector_of
from partiql.engine.values.plain import MISSING, NUMBERS
from partiql.engine.values.times import Interval, Time


class ParameterKind(NamedTuple):
    """What a type in a signature takes, and what the Python function then gets."""

    noun: str
    types: frozenset[type]
    """Values of these types are passed as they are."""
    read: Callable[[Any], Any]
    """Converts any other known value, or gives None if it will not do."""


def _stored_as(*kinds: type) -> Callable[[Any], Any]:
    """A time stands for its text or its number, so `substring(current_date, 1, 7)` is a month."""
    return lambda value: stored if type(stored := as_stored(value)) in kinds else None


def _from_text(read: Callable[[str], Any]) -> Callable[[Any], Any]:
    return lambda value: read(text) if type(text := as_stored(value)) is str else None


_ANY = frozenset([str, bytes, bool, list, dict, frozenset, Time, Interval]) | NUMBERS
_NONE: frozenset[type] = frozenset()
PARAMETER_KINDS = {
    "any": ParameterKind("", _ANY, lambda value: value),
    "text": ParameterKind("text", frozenset([str]), _stored_as(str)),
    "binary": ParameterKind("binary or text", frozenset([bytes]), _from_text(str.encode)),
    "boolean": ParameterKind("a boolean", frozenset([bool]), _stored_as()),
    "number": ParameterKind("a number", NUMBERS, _stored_as(*NUMBERS)),
    "amount": ParameterKind("a number", NUMBERS | {bool, Interval}, _stored_as(*NUMBERS)),
    "int": ParameterKind("a whole number", frozenset([int]), lambda v: whole_number(as_stored(v))),
    "list": ParameterKind("a list or a set", frozenset([list]), members_of),
    "map": ParameterKind("a map", frozenset([dict]), _stored_as()),
    "vector": ParameterKind("a list of numbers", _NONE, vector_of),
    "time": ParameterKind("a time", _NONE, times.read_moment),
    "interval": ParameterKind("an interval", frozenset([Interval]), times.read_interval),
    "unit": ParameterKind("a unit of time", _NONE, _from_text(times.read_unit)),
    "zone": ParameterKind("a time zone", _NONE, _from_text(times.read_zone)),
}


class Function(Declaration):
    """`apply` takes each argument's value, even NULL or MISSING. It may raise `Mistyped`.

    A function that returns `boolean` is a test, and gives None where it cannot tell.
    """

    compute: Callable[..., Any] | None = None
    """What `apply` calls once the arguments have their declared types."""

    def __init__(
        self,
        signature: str,
        help: str,
        apply: Callable[..., Any],
        aliases: str = "",
        *,
        has_two_values: bool = False,
        reads_clock: bool = False,
        is_volatile: bool = False,
        handles_absence: bool = False,
        skips_absent: bool = False,
    ) -> None:
        super().__init__(signature, help, aliases)
        self.apply = apply
        self.is_predicate = self.result_type == "boolean"
        self.has_two_values = has_two_values
        """Whether it is one of DynamoDB's tests, for which None means false."""
        self.reads_clock = reads_clock
        """Whether `apply` takes the statement's time."""
        self.is_volatile = is_volatile
        """Whether each call may give another result."""
        self.handles_absence = handles_absence
        """Whether it is meant for attributes that may be absent."""
        self.is_strict = not (handles_absence or skips_absent)
        """Whether an absent argument makes the result unknown. `coalesce` and `concat` skip it."""

    def kinds(self, count: int) -> list[ParameterKind]:
        names = self.types + self.types[-1:] * (count - len(self.types))
        return [PARAMETER_KINDS[name] for name in names[:count]]

    def direct_types(self, count: int) -> list[frozenset[type]]:
        """For each argument, the types with which compiled code may call `compute` itself."""
        types = [kind.types for kind in self.kinds(count)] if self.compute else []
        return types if all(types) else []


def typed(signature: str, help: str, compute: Callable[..., Any], aliases: str = "") -> Function:
    """A function that `compute` works out on values of the signature's types.

    It is absent if an argument is absent, and else NULL if one is NULL.
    """

    def apply(*values: Any) -> Any:
        operands = list(values)
        for position, value in enumerate(values):
            kind = kinds[position]
            if type(value) not in kind.types:
                if value is None or value is MISSING:
                    is_absent = not function.is_predicate and any(v is MISSING for v in values)
                    return MISSING if is_absent else None
                if (operand := kind.read(value)) is None:
                    raise Mistyped(position, kind.noun)
                operands[position] = operand
        return compute(*operands)

    function = Function(signature, help, apply, aliases)
    function.compute, kinds = compute, function.kinds(function.most)
    return function


def overloaded(shorter: Function, longer: Function) -> Function:
    """One name for two functions, which the number of arguments tells apart."""

    def apply(*values: Any) -> Any:
        return (shorter if len(values) <= shorter.most else longer).apply(*values)

    function = Function(shorter.signature, f"{shorter.help} {longer.help}", apply)
    function.signature += f" or {longer.signature}"
    function.names, function.most = shorter.names, longer.most
    return function
