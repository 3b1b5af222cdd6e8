"""The same work at n and at 10n, to find what grows faster than the job."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import partiql
from benchmarks.command import parse_lines, run_command, scratch_folder, write_script
from benchmarks.data import Dataset, key_of, literal
from benchmarks.interfaces import pages_from
from benchmarks.measure import Clock, Job, WrongAnswerError, timed
from benchmarks.options import Options
from benchmarks.report import Line, duration, print_table

FACTOR = 10
SLACK = 2
"""Sorting and the processor's caches add some growth that is nobody's fault."""
CREATE = "CREATE TABLE ids (id NUMBER PRIMARY KEY)"
HASH_JOIN = "SELECT a.id FROM ids a JOIN ids b ON b.other = a.other"
REPEATS = 50
TINY_BUDGET = 50_000
"""Bytes that hold a few hundred rows, so that both sizes spill."""

Trial = tuple[Job, object]
"""The work, and the answer that it must give."""


@dataclass(frozen=True)
class Case:
    name: str
    stage: Callable[[int, ExitStack], Trial]
    share: float = 0.05
    """n, as a share of the largest table size."""
    expected_growth: int = FACTOR
    clock: Clock = time.process_time


def _numbers(n: int, **settings: Any) -> partiql.Database:
    db = partiql.connect(**settings)
    db.sql(CREATE)
    db.load("ids", ({"id": {"N": str(i)}, "other": {"N": str(n - 1 - i)}} for i in range(n)))
    return db


def _counting(text: Callable[[int], str]) -> Callable[[int, ExitStack], Trial]:
    """A statement that finds n rows in a table of n."""

    def stage(n: int, _: ExitStack) -> Trial:
        db, statement = _numbers(n), text(n)
        return lambda: len(list(db.sql(statement))), n

    return stage


def _query(name: str, statement: str, share: float = 0.025, **settings: Any) -> Case:
    """A statement of one shape, with `{n}` for the size, that gives n rows from a table of n."""

    def stage(n: int, _: ExitStack) -> Trial:
        db = _numbers(n, **settings)
        return lambda: len(list(db.sql(statement.format(n=n)))), n

    return Case(name, stage, share)


def _write(name: str, statement: str) -> Case:
    def stage(n: int, _: ExitStack) -> Trial:
        db = _numbers(n)
        return lambda: db.sql(statement).rowcount, n

    return Case(name, stage, 0.025)


def _summarize(n: int, _: ExitStack) -> Trial:
    db = Dataset(n).fill(partiql.connect())
    return lambda: [row["items"] for row in db.sql("SUMMARIZE app") if row["type"] == "total"], [n]


def _from_file(n: int, stack: ExitStack) -> Trial:
    path = stack.enter_context(scratch_folder()) / "app.jsonl"
    path.write_text("\n".join(Dataset(n).lines), "utf-8")
    db, select = partiql.connect(files=True), f"SELECT pk, price FROM {literal(str(path))}"
    return lambda: len(list(db.sql(select))), n


def _in_list(attribute: str, n: int) -> str:
    return f"SELECT * FROM ids WHERE {attribute} IN ({', '.join(map(str, range(n)))})"


def _branches(attribute: str, n: int) -> str:
    return "SELECT * FROM ids WHERE " + " OR ".join(f"{attribute} = {i}" for i in range(n))


def _paging(method: str, n: int, _: ExitStack) -> Trial:
    data = Dataset(n, partition=n, tiny=True)
    db, pk = data.fill(partiql.connect()), key_of(data.row(0))["pk"]
    request = {"Statement": "SELECT * FROM app WHERE pk = ?", "Parameters": [pk]}
    if method == "query":
        request = {"TableName": "app", "KeyConditionExpression": "pk = :pk"}
        request["ExpressionAttributeValues"] = {":pk": pk}
    read = partial(getattr(db, method), Limit=10)
    return lambda: sum(len(page["Items"]) for page in pages_from(read(**request), read, request)), n


def _script(separator: str, n: int, stack: ExitStack) -> Trial:
    inserts = separator.join(f"INSERT INTO ids VALUE {{'id': {i}}}" for i in range(n))
    statements = [CREATE, inserts, "SELECT COUNT(*) AS n FROM ids"]
    path = write_script(stack.enter_context(scratch_folder()), statements)
    return lambda: parse_lines(run_command(path, "--format", "jsonl")), [{"n": n}]


def _many_rows(n: int, _: ExitStack) -> Trial:
    db, rows = _numbers(0), ", ".join(f"({i}, 'row {i}')" for i in range(n))
    return lambda: db.sql(f"INSERT INTO ids (id, name) VALUES {rows}").rowcount, n


def _transactions(n: int, _: ExitStack) -> Trial:
    db = _numbers(n)

    def work() -> object:
        for ending in ("COMMIT", "ROLLBACK") * REPEATS:
            db.sql("BEGIN")
            db.sql("UPDATE ids SET other = other + 1 WHERE id = ?", [n - 1])
            db.sql(ending)
        return list(db.sql("SELECT VALUE other FROM ids WHERE id = ?", [n - 1]))

    return work, [REPEATS]


def _many_tables(n: int, _: ExitStack) -> Trial:
    db = partiql.connect()

    def work() -> int:
        for i in range(n):
            db.sql(f"CREATE TABLE table_{i} (id NUMBER PRIMARY KEY)")
            db.put_item(TableName=f"table_{i}", Item={"id": {"N": "1"}})
        return sum(len(list(db.sql(f"SELECT * FROM table_{i}"))) for i in range(n))

    return work, n


def _completion(n: int, stack: ExitStack) -> Trial:
    from tests.shell.pseudo_terminal import Terminal  # Needs pexpect, which Windows lacks.

    folder = stack.enter_context(scratch_folder())
    Dataset(n, tiny=True).fill(partiql.connect(folder / "app.db")).close()
    terminal = stack.enter_context(closing(Terminal(folder, "app.db")))
    terminal.wait_for_prompt()

    def work() -> None:
        terminal.send("SELECT * FROM app WHERE addr")
        terminal.wait_for("address")  # Raises if it is never offered.

    return work, None


CASES = (
    Case("paging a partition by 10: query", partial(_paging, "query")),
    Case("paging a partition by 10: execute_statement", partial(_paging, "execute_statement")),
    Case("IN list of n keys", _counting(partial(_in_list, "id")), 0.003),
    Case("IN list of n values, on n items", _counting(partial(_in_list, "other")), 0.003),
    Case("OR of n keys", _counting(partial(_branches, "id")), 0.001),
    Case("OR of n values, on n items", _counting(partial(_branches, "other")), 0.001),
    Case("script of n lines", partial(_script, ";\n"), 0.03),
    Case("script of n statements on one line", partial(_script, "; "), 0.03),
    Case("INSERT of n rows", _many_rows, 0.01),
    _write("UPDATE of n items", "UPDATE ids SET x = 1 WHERE other >= 0"),
    _write("DELETE of n items", "DELETE FROM ids WHERE other >= 0"),
    _write("UPDATE FROM", "UPDATE ids a SET x = b.id FROM ids b WHERE b.other = a.other"),
    _write(
        "ON CONFLICT",
        "INSERT INTO ids SELECT other AS id, id AS x FROM ids"
        " ON CONFLICT DO UPDATE SET x = excluded.x",
    ),
    _query("join by key", "SELECT a.id FROM ids a JOIN ids b ON b.id = a.other"),
    _query("hash join", HASH_JOIN),
    _query("FULL JOIN", "SELECT a.id FROM ids a FULL JOIN ids b ON b.other = a.other"),
    _query("IN a subquery", "SELECT id FROM ids WHERE other IN (SELECT id FROM ids)"),
    _query(
        "correlated EXISTS",
        "SELECT id FROM ids a WHERE EXISTS (SELECT * FROM ids b WHERE b.other = a.id)",
    ),
    _query(
        "correlated scalar subquery",
        "SELECT (SELECT MAX(b.id) FROM ids b WHERE b.other = a.id) AS most FROM ids a",
    ),
    _query("UNION", "SELECT id FROM ids UNION SELECT other FROM ids"),
    _query("INTERSECT", "SELECT id FROM ids INTERSECT SELECT other FROM ids"),
    _query("EXCEPT", "SELECT id FROM ids EXCEPT SELECT other + {n} FROM ids"),
    _query(
        "WITH RECURSIVE, n rounds",
        "WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < {n})"
        " SELECT i FROM r",
        0.02,
    ),
    _query("window: rank", "SELECT rank() OVER (PARTITION BY id % 10 ORDER BY other) FROM ids"),
    _query("window: running sum", "SELECT SUM(id) OVER (ORDER BY other) FROM ids"),
    _query(
        "window: MIN over a frame of n rows",
        "SELECT MIN(id) OVER (ORDER BY other ROWS BETWEEN {n} PRECEDING AND 1 FOLLOWING) FROM ids",
    ),
    _query("DISTINCT ON", "SELECT DISTINCT ON (other) * FROM ids ORDER BY other, id"),
    _query("UNPIVOT", "SELECT v FROM ids i, UNPIVOT i AS v AT k WHERE k = 'other'"),
    Case("SUMMARIZE", _summarize, 0.03),
    Case("FROM 'file'", _from_file, 0.03),
    # A sort of 1,000 small items stays in memory even under this budget, so its n is larger.
    _query(
        "ORDER BY, spilling", "SELECT * FROM ids ORDER BY other", 0.05, memory_budget=TINY_BUDGET
    ),
    _query(
        "GROUP BY, spilling",
        "SELECT other, COUNT(*) FROM ids GROUP BY other",
        memory_budget=TINY_BUDGET,
    ),
    _query("hash join, spilling", HASH_JOIN, memory_budget=TINY_BUDGET),
    Case(f"{2 * REPEATS} transactions on n items", _transactions, expected_growth=1),
    Case("n tables, each created and used", _many_tables, 0.003),
    Case("completion on n items", _completion, expected_growth=1, clock=time.perf_counter),
)


def run(options: Options) -> None:
    heading = ["what", "n", "at n", f"at {FACTOR}n", "growth", "expected", "note"]
    print_table(
        "Growth, through db.sql() unless another interface is named", _lines(options), heading
    )


def _lines(options: Options) -> Iterator[Line]:
    for case in (case for case in CASES if options.wants(case.name)):
        n = max(2, round(max(options.items) * case.share))
        # Each round's size is new, so that no round finds its statement already parsed.
        rounds = [
            (_seconds(case, n + extra), _seconds(case, FACTOR * n + extra))
            for extra in range(options.rounds)
        ]
        small, large = map(min, zip(*rounds, strict=True))
        note = "**grows too fast**" if large / small > SLACK * case.expected_growth else ""
        growth = [f"{large / small:.1f}x", f"{case.expected_growth}x"]
        yield [case.name, f"{n:,}", duration(small), duration(large), *growth, note]


def _seconds(case: Case, n: int) -> float:
    with ExitStack() as stack:
        job, expected = case.stage(n, stack)
        seconds, answer = timed(job, case.clock)
    if answer != expected:
        raise WrongAnswerError(f"{case.name}: {answer}, not {expected}")
    return seconds
