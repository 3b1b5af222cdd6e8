"""What functions, aggregates and window functions have in common: a signature and a line of help.

A signature such as `lpad(s: text, length: int, fill?: text) -> text` is both what users read and
what the engine goes by. `?` marks an optional argument, and `...` one that may be repeated.
"""

from collections.abc import Iterable
from typing import TypeVar

MAX_ARGUMENTS = 100


class Declaration:
    """`names` holds the name in the signature, and then the `aliases`, which spaces separate."""

    def __init__(self, signature: str, help: str, aliases: str = "") -> None:
        call, _, result = signature.partition(" -> ")
        self.result_type = result.partition(" of ")[0]
        name, _, listed = call.removesuffix(")").partition("(")
        parameters = listed.removesuffix(", ...").split(", ") if listed else []
        self.signature = signature
        self.help = help
        self.names = (name, *aliases.split())
        self.types = [parameter.partition(": ")[2] or "any" for parameter in parameters]
        self.least = len(parameters) - listed.count("?")
        self.most = MAX_ARGUMENTS if listed.endswith("...") else len(parameters)


Declared = TypeVar("Declared", bound=Declaration)


def by_name(declarations: Iterable[Declared]) -> dict[str, Declared]:
    return {name: declared for declared in declarations for name in declared.names}
