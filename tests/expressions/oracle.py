"""Calling our functions on plain values, and asking DuckDB for a second opinion."""

import re
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from math import isnan

import duckdb
import pytest

from partiql.engine.expressions.functions import FUNCTIONS
from partiql.engine.values.plain import MISSING, check_plain, export, load

ABSENT = MISSING


def value(given):
    """As the engine has it after a scan: a date as text, a float as a Decimal, a set frozen."""
    if isinstance(given, date):
        given = given.isoformat()
    return given if given is ABSENT else load(check_plain(given)[0])


def plain(result):
    """As a caller gets it."""
    return result if result is ABSENT else export(result)


def call(name, *arguments):
    return plain(FUNCTIONS[name].apply(*map(value, arguments)))


@cache
def duck():
    return duckdb.connect(config={"threads": 1}).execute("SET TimeZone = 'UTC'")


def literal(plain):
    if isinstance(plain, list):
        return f"[{', '.join(map(literal, plain))}]"
    if isinstance(plain, datetime):
        return f"TIMESTAMP '{plain}'"
    if isinstance(plain, date):
        return f"DATE '{plain}'"
    return "NULL" if plain is None else f"'{plain}'" if isinstance(plain, str) else str(plain)


def comparable(result):
    """Numbers to the digits that DuckDB's floats have, and times whatever their form."""
    if isinstance(result, list):
        return list(map(comparable, result))
    if isinstance(result, float):
        return None if isnan(result) else pytest.approx(result, rel=1e-12, abs=1e-9)
    if isinstance(result, Decimal):
        return float(result)
    if isinstance(result, str) and re.fullmatch(r"\d{4}-\d\d-\d\d([T ][\d:.]+Z?)?", result):
        return datetime.fromisoformat(result.removesuffix("Z"))
    return comparable(result.isoformat()) if isinstance(result, date) else result
