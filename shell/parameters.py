"""The values that `--param` and `.param` give to `:name`."""

import re
from contextlib import suppress
from typing import Any

import partiql
from partiql.grammar.tokens import COMMENT, ION, NAME, NUMBER, QUOTED_NAME, STRING, quote_string
from partiql.shell.errors import UsageError

NamedValues = dict[str, Any]

_SCALAR = rf"[-+]?{NUMBER}|x?{STRING}|true|false|null"
_MEMBER = rf"(?:[\s\[{{]|<<)*+(?:{_SCALAR})?(?:[\s\]}}]|>>)*+"
# Only scalars and brackets pass, so that 2026-03-01 is not taken for a subtraction.
_literal = re.compile(
    rf"({_MEMBER}(?>(?:[,:]{_MEMBER})*))(?:;\s*|(?<=\s)|\Z)(?:-- .*)?", re.I
).fullmatch
_assignment = re.compile(rf"\s*:?({NAME})(?:\s*=|\s)(.*)", re.DOTALL).fullmatch
# A colon that follows a value belongs to a map or a cast.
_USES = re.compile(rf"""{STRING}|{QUOTED_NAME}|{ION}|{COMMENT}|(?<![:'"]):({NAME})""")


def parse_assignment(text: str) -> tuple[str, Any]:
    """The name and the value of `NAME=LITERAL`."""
    if not (assignment := _assignment(text)):
        raise UsageError(f"Expected NAME=LITERAL, not {text.strip()}")
    name, written = assignment[1], assignment[2].strip()
    if (literal := _literal(written)) and literal[1]:
        with suppress(partiql.ValidationException), partiql.connect() as scratch:
            return name, next(scratch.sql(f"SELECT VALUE {literal[1]}"))
    as_text = name + "=" + quote_string(written.strip("'\""))
    raise UsageError(
        f"The value of {name} is not a literal such as 7, 'text', true or [1, 2]: {written}",
        f'Text needs single quotes: {as_text}, or on the command line --param "{as_text}"',
    )


def positional(text: str, parameters: NamedValues) -> tuple[str, list[object]]:
    """A statement as DynamoDB takes it: with `?` for each `:name`, and the values in order."""
    values = []

    def replace(token: re.Match[str]) -> str:
        if token[1] not in parameters:
            return token[0]
        values.append(parameters[token[1]])
        return "?".ljust(len(token[0]))  # So that an error still points at the right place.

    return _USES.sub(replace, text), values
