"""Random expressions mean in `db.sql()` what they mean to the interpreter.

For a wider run, set PARTIQL_FUZZ_SEEDS to a number such as 500.
"""

import os
from datetime import datetime
from decimal import Decimal
from random import Random

import pytest

import partiql
from tests.expressions.interpreter import ABSENT, evaluate, identical, to_sql

NUMBERS = [0, 1, 2, -3, Decimal("1.5"), Decimal("-0.25")]
TEXTS = ["", "a", "ab", "b", "1", "é"]
SCALARS = [*NUMBERS, *TEXTS, True, False, None, b"a"]
VALUES = [*SCALARS, [], [1], [True], [1, "a"], [None], {"k": 1}, {"k": True}, {1, 2}, {"a"}]
STORED_TIMES = ["2026-03-01", "2026-03-01T09:00:00+09:00", "2026-03-01T12:00:00Z", 1772366400]
TIMES = ["2026-03-01T00:00:00Z", "2026-03-01T21:00:00+09:00", "2026-02-28T23:30:00Z"]
PATHS = [["a"], ["a"], ["b"], ["b"], ["n"], ["s"], ["flag"], ["id"], ["a", "k"], ["b", 0]]
SYMBOLS = ["=", "=", "<>", "<>", "<", "<=", ">", ">="]
TYPES = ["NULL", "NULL", "MISSING", "TRUE", "FALSE", "BOOLEAN", "NUMERIC", "STRING", "LIST"]


def make_items(random):
    choices = {"a": VALUES, "b": VALUES, "n": NUMBERS, "s": TEXTS, "flag": [True, False]}
    choices["t"] = choices["u"] = [*STORED_TIMES, "soon", True]
    items = [{"shelf": 0, "id": number} for number in range(-3, 27)]
    for item in items:
        for name, values in choices.items():
            if random.random() < 0.85:
                item[name] = None if random.random() < 0.1 else random.choice(values)
    return items


class Expressions:
    def __init__(self, random):
        self.pick = random.choice

    def path(self):
        return ("path", *self.pick(PATHS))

    def written(self, values=VALUES):
        return (self.pick(["literal", "literal", "parameter"]), self.pick(values))

    def some(self, make, *arguments):
        return [make(*arguments) for _ in range(self.pick([2, 2, 3]))]

    def value(self, depth):
        if depth <= 0:
            return self.pick([self.path, self.path, self.written])()
        depth -= self.pick([1, 2])
        return self.pick(
            [
                self.path,
                lambda: self.condition(depth),
                lambda: self.number(depth),
                # A bare list of names would be a row, which is compared member by member.
                lambda: ("coalesce", ("list", self.path(), self.value(depth)), self.path()),
                lambda: ("coalesce", *self.some(self.value, depth)),
                lambda: ("case", self.condition(depth), self.value(depth), self.value(depth)),
                lambda: ("case of", self.path(), *(self.value(depth) for _ in range(3))),
            ]
        )()

    def number(self, depth):
        left = self.value(depth) if depth > 0 else self.path()
        right = self.pick([self.path(), ("path", "n"), self.written([*NUMBERS, None])])
        return self.pick(
            [
                ("arithmetic", self.pick("+-*"), left, right),
                ("arithmetic", self.pick("+-*"), right, left),
                # These divisors give exact results.
                ("arithmetic", self.pick("/%"), left, self.written([2, -4, Decimal("0.5")])),
                ("minus", self.path()),
            ]
        )

    def time(self):
        return ("time", datetime.fromisoformat(self.pick(TIMES)))

    def stored_time(self):
        return self.pick([("path", "t"), ("coalesce", ("path", "t"), ("path", "u"))])

    def comparison(self, depth):
        sides = self.pick(
            [
                (self.path(), self.written()),
                (self.value(depth), self.written()),
                (self.path(), self.value(depth)),
                (self.stored_time(), self.pick([self.time(), self.time(), ("path", "u")])),
            ]
        )
        left, right = self.pick([sides, sides[::-1]])
        is_list = left[0] == "literal" and isinstance(left[1], list)  # To order one is refused.
        return ("compare", self.pick(["=", "<>"] if is_list else SYMBOLS), left, right)

    def negatable(self, depth):
        """A test that has a form with NOT inside, such as NOT IN."""
        subject = self.value(depth)
        while subject[0] in ("literal", "parameter"):  # Rule 7 refuses a string there.
            subject = self.value(depth)
        bounds = sorted(self.some(self.pick, self.pick([NUMBERS, TEXTS])))[:2]
        return self.pick(
            [
                ("between", subject, *(self.written([bound]) for bound in bounds)),
                ("between", subject, self.path(), self.value(depth)),
                ("between", self.stored_time(), *sorted([self.time(), self.time()])),
                ("in", subject, *self.some(self.written)),
                ("in", subject, *self.some(self.value, depth)),
                ("in", self.stored_time(), self.time(), self.time()),
                ("like", subject, self.written(["a%", "%b", "_", "%", "a", "", "%a%_"])),
                ("like", subject, self.path()),
                ("is", subject, self.pick(TYPES)),
                ("same", subject, self.value(depth)),
            ]
        )

    def condition(self, depth):
        makers = [
            lambda: self.comparison(depth - 1),
            lambda: self.comparison(depth - 1),
            lambda: self.negatable(depth - 1),
            lambda: ("infix not", self.negatable(depth - 1)),
            lambda: self.pick(
                [
                    ("path", "flag"),
                    ("not", ("path", "flag")),
                    ("begins_with", self.path(), self.written(["a", ""])),
                ]
            ),
        ]
        if depth > 0:
            makers += 2 * [
                lambda: ("not", self.condition(depth - 1)),
                lambda: (self.pick(["and", "or"]), *self.some(self.condition, depth - 1)),
            ]
        return self.pick(makers)()


COLUMN = "SELECT id, {} AS v FROM things"
FILTERS = [
    "SELECT id, true AS v FROM things WHERE {}",
    "SELECT id, true AS v FROM things WHERE shelf = 0 AND ({})",  # This may give a key range.
    "SELECT id, true AS v FROM (SELECT * FROM things LIMIT 99) WHERE {}",
    "SELECT id, true AS v FROM things GROUP BY id HAVING COUNT(*) FILTER (WHERE {}) = 1",
    "SELECT id, true AS v FROM (VALUES (1)) one(unused) JOIN things ON {}",
    "DELETE FROM things WHERE {} RETURNING id, true AS v",
]


def answers(db, statement, parameters):
    """The column `v` of each id, or None for a write that rules 4 and 6 refuse."""
    db.sql("BEGIN")
    try:
        return {row["id"]: row.get("v", ABSENT) for row in db.sql(statement, parameters)}
    except partiql.ValidationException as error:
        if error.message.startswith("Nothing was changed"):
            return None
        error.add_note(f"{statement} with {parameters}")
        raise
    finally:
        db.sql("ROLLBACK")


def differences(seed):
    """Each statement whose rows are not the interpreter's, with the first item that differs."""
    random = Random(seed)
    items, expressions = make_items(random), Expressions(random)
    db = partiql.connect()
    db.sql("CREATE TABLE things (shelf NUMBER, id NUMBER, PRIMARY KEY (shelf, id))")
    db.sql("INSERT INTO things VALUE ?", [items])
    for _ in range(60):
        depth = random.randrange(4)
        condition, column = expressions.condition(depth), expressions.value(depth + 1)
        cases = (COLUMN, column), (COLUMN, condition), (random.choice(FILTERS), condition)
        for template, expr in cases:
            parameters = []
            statement = template.format(to_sql(expr, parameters))
            if (found := answers(db, statement, parameters)) is None:
                continue
            for item in items:
                expected = evaluate(expr, item)
                if template in FILTERS and expected is not True:
                    expected = ABSENT
                if not identical(actual := found.get(item["id"], ABSENT), expected):
                    yield statement, parameters, f"{actual!r}, not {expected!r}, for {item}"
                    break


@pytest.mark.parametrize("seed", range(int(os.environ.get("PARTIQL_FUZZ_SEEDS", 3))))
def test_the_engine_agrees_with_the_interpreter(seed):
    assert list(differences(seed)) == []


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("n BETWEEN s AND 0", False),
        ("n BETWEEN 2 AND s", False),
        ("n BETWEEN s AND 2", None),
        ("flag = DATE '2026-03-01'", None),
        ("flag IN (DATE '2026-03-01', DATE '2026-03-02')", None),
    ],
)
def test_a_mistyped_operand(test, expected):
    rows = partiql.connect().sql(f"SELECT {test} AS v FROM [{{'n': 1, 's': 'a', 'flag': true}}] x")
    assert list(rows) == [{"v": expected}]
