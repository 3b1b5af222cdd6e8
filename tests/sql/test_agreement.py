"""Second opinions: SQLite, our own plain scan, and the DynamoDB dialect."""

import json
import random
import re
import sqlite3

import pytest

import partiql
from partiql.engine.planner.optimizer import PASSES
from partiql.engine.values.validation import Rules, check_value
from tests.conformance import run
from tests.sql import differential, oracles
from tests.test_conformance import CASES


@pytest.mark.parametrize("seed", range(5))
def test_agrees_with_sqlite(db, seed):
    differential.check_against_sqlite(db, seed)


def rows_with(db, text, optimizes):
    oracles.turn_off(db, [] if optimizes else [improve.__name__ for improve in PASSES])
    result = db.sql(text)
    rows = [json.dumps(item, sort_keys=True) for item in result.items()]
    return rows, set(re.findall(r"\b(?:KeyLookup|(?:Index)?(?:Query|Scan))\b", str(result.plan)))


def test_the_planners_choices_change_no_row():
    chosen = set()
    for seed in range(3):
        rng, db, lite = random.Random(seed), partiql.connect(), sqlite3.connect(":memory:")
        differential.create(rng, db, lite, "one")
        differential.create(rng, db, lite, "two")
        lite.close()
        # An index made over values that it cannot hold must never be chosen.
        db.sql("UPSERT INTO one (pk, sk, late, later) VALUES ('a', 9, 'a', ''), ('b', 9, 'a', 'a')")
        db.sql("CREATE INDEX by_late ON one (late STRING, later STRING)")
        texts = [differential.query(rng, "one", "two")[0] for _ in range(20)]
        texts += [f"SELECT * FROM one WHERE {differential.condition(rng)[0]}" for _ in range(20)]
        for text in [*texts, "SELECT * FROM one WHERE late = 'a' AND later < 'b'"]:
            (planned, paths), (scanned, plain) = (rows_with(db, text, c) for c in (True, False))
            arrange = list if "ORDER BY" in text else sorted
            assert arrange(planned) == arrange(scanned), text
            assert plain == {"Scan"}
            chosen |= paths
    assert chosen == {"KeyLookup", "Query", "IndexQuery", "IndexScan", "Scan"}


def contents(db):
    return {name: list(db.sql(f'SELECT * FROM "{name}"').items()) for name in db.table_names()}


def unordered(items):
    return sorted(json.dumps(run.to_wire(item), sort_keys=True) for item in items)


def loaded(suite):
    db = partiql.connect()
    for table in suite.get("tables", []):
        db.create_table(**table)
    for table, items in suite.get("items", {}).items():
        db.load(table, run.to_bytes(items), replace=True)
    return db


def all_items(db, statement):
    response = db.execute_statement(**statement)
    if "NextToken" not in response:
        return response["Items"]
    return response["Items"] + all_items(db, {**statement, "NextToken": response["NextToken"]})


def statements_of(step):
    request = run.to_bytes(step["request"])
    entries = request.get("Statements") or request.get("TransactStatements") or [request]
    members = ("Statement", "Parameters")
    return [
        {m: entry[m] for m in members if m in entry} for entry in entries if "Statement" in entry
    ]


@pytest.mark.parametrize(("suite", "case"), [c for c in CASES if c.id.startswith("partiql-")])
def test_the_extended_dialect_is_a_superset(suite, case):
    strict, extended = loaded(suite), loaded(suite)
    for step in case["steps"]:
        if step.get("op") in ("PutItem", "CreateTable"):
            for db in (strict, extended):
                db.call(step["op"], run.to_bytes(step["request"]))
        for statement in statements_of(step):
            try:
                want = all_items(strict, statement)
            except (
                partiql.ConditionalCheckFailedException,
                partiql.DuplicateItemException,
            ) as error:
                want = type(error)
            except partiql.DynamoDBError:
                continue
            params = [partiql.to_python(canonical(p)) for p in statement.get("Parameters", [])]
            if isinstance(want, list):
                result = extended.sql(statement["Statement"], params)
                is_same = unordered(result.items()) == unordered(want)
                # Where the extended dialect reads it otherwise, the plan must say so.
                assert is_same or result.plan.difference(), statement["Statement"]
            else:
                with pytest.raises(want):
                    extended.sql(statement["Statement"], params)
    assert contents(extended) == contents(strict)


def canonical(parameter):
    return check_value(parameter, Rules(max_depth=40))[0]
