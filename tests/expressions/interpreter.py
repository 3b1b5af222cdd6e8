"""A slow and obvious reading of rule 3, which shares no code with the engine.

An expression is a tuple of a node's name and its parts, such as `("compare", "<", left, right)`.
`to_sql` writes it, and `evaluate` walks it for one item. None is both NULL and unknown.
"""

import operator
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

ABSENT = type("Absent", (), {"__repr__": lambda self: "ABSENT"})()
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
KINDS = {
    bool: "BOOLEAN",
    int: "NUMERIC",
    Decimal: "NUMERIC",
    Fraction: "NUMERIC",
    str: "STRING",
    bytes: "BLOB",
    list: "LIST",
    dict: "STRUCT",
    set: "SET",
    datetime: "TIME",
    type(None): "NULL",
    type(ABSENT): "MISSING",
}


def kind(value):
    return KINDS[type(value)]


def is_unknown(value):
    return value is None or value is ABSENT


def identical(left, right):
    """Python's `==`, except that true is not 1, however deep it lies."""
    if kind(left) != kind(right):
        return False
    if kind(left) == "LIST":
        return len(left) == len(right) and all(map(identical, left, right))
    if kind(left) == "STRUCT":
        return left.keys() == right.keys() and all(identical(left[k], right[k]) for k in left)
    return left == right


# Three-valued logic


def negation(value):
    return not value if kind(value) == "BOOLEAN" else None


def conjunction(values):
    if any(value is False for value in values):
        return False
    return True if all(value is True for value in values) else None


def disjunction(values):
    return negation(conjunction([negation(value) for value in values]))


# The two kinds of test


def instant(value):
    """What a value means beside a time, or None."""
    if kind(value) == "NUMERIC":
        return EPOCH + timedelta(seconds=float(value))
    if kind(value) == "STRING" and re.match(r"\d{4}-\d\d-\d\d", value):
        moment = datetime.fromisoformat(value)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return value if kind(value) == "TIME" else None


def sql_compare(symbol, left, right):
    if "TIME" in (kind(left), kind(right)):
        left, right = instant(left), instant(right)
    if is_unknown(left) or is_unknown(right):
        return None
    if symbol in ("=", "<>"):
        return identical(left, right) == (symbol == "=")
    if kind(left) == kind(right) in ("BOOLEAN", "NUMERIC", "STRING", "BLOB", "TIME"):
        return ORDERINGS[symbol](left, right)
    return None


def dynamodb_compare(symbol, left, right):
    if symbol == "<>":
        return not dynamodb_compare("=", left, right)
    if left is None and right is None:
        return symbol == "="
    if symbol != "=" and kind(left) == "BOOLEAN":
        return False
    return sql_compare(symbol, left, right) is True


def is_dynamodbs(subject, *others):
    """Whether this is a test of an attribute against written values."""
    return subject[0] == "path" and all(other[0] in ("literal", "parameter") for other in others)


def like(text, pattern):
    if not pattern:
        return not text
    if pattern[0] == "%":
        return any(like(text[skipped:], pattern[1:]) for skipped in range(len(text) + 1))
    return bool(text) and pattern[0] in ("_", text[0]) and like(text[1:], pattern[1:])


def calculate(symbol, left, right):
    if left is ABSENT or right is ABSENT:
        return ABSENT
    if left is None or right is None:
        return None
    if not kind(left) == kind(right) == "NUMERIC":
        return ABSENT
    left, right = Fraction(left), Fraction(right)
    if symbol == "%":  # The remainder has the sign of the left side.
        return left - right * int(left / right)
    functions = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
    return functions[symbol](left, right)


def evaluate(expr, item):
    def value(part):
        return evaluate(part, item)

    def condition(part):
        """As a condition, `archived` stands for `archived = true`."""
        return value(part) is True if part[0] == "path" else value(part)

    def compare(is_two_valued, symbol, left, right):
        return (dynamodb_compare if is_two_valued else sql_compare)(
            symbol, value(left), value(right)
        )

    match expr:
        case ("literal" | "parameter" | "time", given):
            return given
        case ("path", *steps):
            for step in steps:
                is_member = kind(item) == "STRUCT" and step in item
                is_element = kind(item) == "LIST" and step in range(len(item))
                item = item[step] if is_member or is_element else ABSENT
            return item
        case ("list", *members):
            return [None if value(member) is ABSENT else value(member) for member in members]
        case ("compare", symbol, left, right):
            is_two_valued = is_dynamodbs(left, right) or is_dynamodbs(right, left)
            return compare(is_two_valued, symbol, left, right)
        case ("between", subject, low, high):
            is_two_valued = is_dynamodbs(subject, low, high)
            above = compare(is_two_valued, ">=", subject, low)
            return conjunction([above, compare(is_two_valued, "<=", subject, high)])
        case ("in", subject, *members):
            is_two_valued = is_dynamodbs(subject, *members)
            return disjunction([compare(is_two_valued, "=", subject, one) for one in members])
        case ("like", subject, pattern):
            if kind(value(subject)) == kind(value(pattern)) == "STRING":
                return like(value(subject), value(pattern))
            return False if is_dynamodbs(subject, pattern) else None
        case ("begins_with", subject, prefix):
            text, start = value(subject), value(prefix)
            return kind(text) == kind(start) in ("STRING", "BLOB") and text.startswith(start)
        case ("is", subject, "NULL"):
            return is_unknown(value(subject))
        case ("is", subject, "TRUE" | "FALSE" as word):
            return value(subject) is (word == "TRUE")
        case ("is", subject, name):
            return kind(value(subject)) == name
        case ("same", left, right):
            if is_unknown(value(left)) or is_unknown(value(right)):
                return is_unknown(value(left)) and is_unknown(value(right))
            return compare(False, "=", left, right) is True
        case ("not", operand) | ("infix not", operand):
            return negation(condition(operand))
        case ("and", *terms):
            return conjunction([condition(term) for term in terms])
        case ("or", *terms):
            return disjunction([condition(term) for term in terms])
        case ("case", condition, result, otherwise):
            return value(result if value(condition) is True else otherwise)
        case ("case of", subject, choice, result, otherwise):
            is_two_valued = is_dynamodbs(subject, choice) or is_dynamodbs(choice, subject)
            return value(result if compare(is_two_valued, "=", subject, choice) else otherwise)
        case ("coalesce", *choices):
            return next((value(one) for one in choices if not is_unknown(value(one))), None)
        case ("arithmetic", symbol, left, right):
            return calculate(symbol, value(left), value(right))
        case ("minus", operand):
            return calculate("-", 0, value(operand))
    raise AssertionError(expr)


def literal(value):
    match kind(value):
        case "STRING":
            return f"'{value}'"
        case "BLOB":
            return f"x'{value.hex()}'"
        case "LIST":
            return f"[{', '.join(map(literal, value))}]"
        case "SET":
            return f"<<{', '.join(map(literal, sorted(value)))}>>"
        case "STRUCT":
            return "{" + ", ".join(f"'{name}': {literal(value[name])}" for name in value) + "}"
    return "NULL" if value is None else str(value)


def to_sql(expr, parameters, negated=""):
    """The text of an expression. The values of its `?` marks are added to `parameters`."""

    def sql(part):
        text = to_sql(part, parameters)
        return text if part[0] in ("literal", "parameter", "path", "time") else f"({text})"

    match expr:
        case ("literal", given):
            return literal(given)
        case ("parameter", given):
            parameters.append(given)
            return "?"
        case ("time", given):
            if given == given.replace(hour=0, minute=0) and given.tzinfo is UTC:
                return f"DATE '{given.date()}'"
            return f"TIMESTAMPTZ '{given.isoformat()}'"
        case ("path", name, *steps):
            return name + "".join(f".{s}" if kind(s) == "STRING" else f"[{s}]" for s in steps)
        case ("list", *members):
            return f"[{', '.join(map(sql, members))}]"
        case ("compare" | "arithmetic", symbol, left, right):
            return f"{sql(left)} {symbol} {sql(right)}"
        case ("between", subject, low, high):
            return f"{sql(subject)} {negated}BETWEEN {sql(low)} AND {sql(high)}"
        case ("in", subject, *members):
            return f"{sql(subject)} {negated}IN ({', '.join(map(sql, members))})"
        case ("like", subject, pattern):
            return f"{sql(subject)} {negated}LIKE {sql(pattern)}"
        case ("is", subject, name):
            return f"{sql(subject)} IS {negated}{name}"
        case ("same", left, right):
            return f"{sql(left)} IS {'' if negated else 'NOT '}DISTINCT FROM {sql(right)}"
        case ("not", operand):
            return f"NOT {sql(operand)}"
        case ("infix not", operand):
            return to_sql(operand, parameters, "NOT ")
        case ("and" | "or" as word, *terms):
            return f" {word.upper()} ".join(map(sql, terms))
        case ("case", *parts):
            return "CASE WHEN {} THEN {} ELSE {} END".format(*map(sql, parts))
        case ("case of", *parts):
            return "CASE {} WHEN {} THEN {} ELSE {} END".format(*map(sql, parts))
        case ("coalesce" | "begins_with" as name, *arguments):
            return f"{name}({', '.join(map(sql, arguments))})"
        case ("minus", operand):
            return f"- {sql(operand)}"
    raise AssertionError(expr)
