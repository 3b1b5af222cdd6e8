"""Prints values and trees as PartiQL text that parses back to them."""

from typing import Any

from partiql.grammar.tokens import quote_string


def value_to_sql(value: dict[str, Any]) -> str:
    """A value in DynamoDB's JSON form as a literal. Binary needs the extended dialect."""
    ((tag, content),) = value.items()
    match tag:
        case "S":
            return quote_string(content)
        case "N":
            return str(content)
        case "B":
            return f"x'{content.hex()}'"
        case "BOOL":
            return "true" if content else "false"
        case "NULL":
            return "NULL"
        case "L":
            return f"[{', '.join(map(value_to_sql, content))}]"
        case "M":
            pairs = (f"{quote_string(name)}: {value_to_sql(v)}" for name, v in content.items())
            return f"{{{', '.join(pairs)}}}"
    return f"<<{', '.join(value_to_sql({tag[0]: member}) for member in content)}>>"
