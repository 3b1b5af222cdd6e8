"""The ways to run a feature: classic calls, statements, `db.sql()`, a script, and by hand."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import partiql
from benchmarks.by_hand import ByHand
from benchmarks.command import parse_lines, run_command, write_script
from benchmarks.data import Row, key_of, to_item, with_literals
from benchmarks.features import POINT_READ, Feature, Request, Rows, batch_write
from benchmarks.measure import CHECKED, Clock, Job, in_turn

BATCH_LIMIT = 25
_MARK = {"next_statement": 1}


@dataclass(frozen=True)
class Client:
    """Reads back and undoes writes through anything that has the low-level methods."""

    api: Any

    def look_up(self, row: Row) -> Rows:
        return _rows_of(self.api.get_item(TableName="app", Key=key_of(row)))

    def store(self, rows: Iterable[Row]) -> None:
        self._write({"PutRequest": {"Item": to_item(row)}} for row in rows)

    def remove(self, rows: Iterable[Row]) -> None:
        self._write({"DeleteRequest": {"Key": key_of(row)}} for row in rows)

    def _write(self, writes: Iterable[Row]) -> None:
        while batch := list(islice(writes, BATCH_LIMIT)):
            self.api.batch_write_item(**batch_write(batch)[1])


@dataclass(frozen=True)
class Interface:
    name: str
    table: Client | ByHand
    stage: Callable[[Feature, list[Rows]], Job]
    results: Callable[[Feature, Any], Iterable[Rows]]
    """The plain rows of each of the last calls, from the job's output."""
    clock: Clock = time.process_time
    applies: Callable[[Feature], bool] = lambda feature: True


def all_pages(method: Callable[..., Row], request: Row) -> list[Row]:
    page = method(**request)
    if "NextToken" in page or "LastEvaluatedKey" in page:
        return list(pages_from(page, method, request))
    return [page]


def pages_from(page: Row, method: Callable[..., Row], request: Row) -> Iterator[Row]:
    is_statement = "Statement" in request
    given, taken = ("NextToken",) * 2 if is_statement else ("LastEvaluatedKey", "ExclusiveStartKey")
    yield page
    while given in page:
        yield (page := method(**request, **{taken: page[given]}))


def _rows_of(answer: Row | list[Row]) -> Rows:
    pages = answer if isinstance(answer, list) else [answer]
    found = ([page["Item"]] if "Item" in page else page.get("Items", []) for page in pages)
    return [partiql.item_to_python(item) for items in found for item in items]


def _parameter_lists(feature: Feature, rows: Rows) -> list[list[Any]]:
    if feature.together:
        return list(map(feature.parameters, rows))
    return [feature.parameters(*rows)]


def as_classic(feature: Feature, rows: Rows) -> Request:
    assert feature.classic
    return feature.classic(*rows)


def as_statement(feature: Feature, rows: Rows) -> Request:
    statements = [
        {"Statement": feature.statement, "Parameters": list(map(partiql.from_python, parameters))}
        for parameters in _parameter_lists(feature, rows)
    ]
    if feature.together == "batch":
        return "batch_execute_statement", {"Statements": statements}
    if feature.together == "transaction":
        return "execute_transaction", {"TransactStatements": statements}
    return "execute_statement", statements[0]


def low_level(
    name: str,
    api: Any,
    spell: Callable[[Feature, Rows], Request],
    clock: Clock = time.process_time,
) -> Interface:
    def stage(feature: Feature, calls: list[Rows]) -> Job:
        requests = (spell(feature, rows) for rows in calls)
        if feature is POINT_READ or feature.effect != "reads":
            return in_turn(partial(getattr(api, m), **request) for m, request in requests)
        return in_turn(partial(all_pages, getattr(api, m), request) for m, request in requests)

    def applies(feature: Feature) -> bool:
        return feature.classic is not None

    return Interface(name, Client(api), stage, lambda _, out: map(_rows_of, out), clock, applies)


def extended(name: str, db: partiql.Database, clock: Clock = time.process_time) -> Interface:
    def run(statement: str, parameters: list[Any]) -> Rows:
        return list(db.sql(statement, parameters))

    def run_together(statement: str, parameter_lists: list[list[Any]]) -> None:
        with db.transaction():
            for parameters in parameter_lists:
                db.sql(statement, parameters)

    def job(feature: Feature, rows: Rows) -> Job:
        if feature.together:
            return partial(run_together, feature.statement, _parameter_lists(feature, rows))
        return partial(run, feature.statement, feature.parameters(*rows))

    def stage(feature: Feature, calls: list[Rows]) -> Job:
        return in_turn(job(feature, rows) for rows in calls)

    return Interface(name, Client(db), stage, lambda _, output: output, clock)


def script(name: str, db: partiql.Database) -> Interface:
    """One script holds all the calls of a round, and runs on the file that `db` has open."""
    path = Path(str(db.location))

    def statements(feature: Feature, rows: Rows) -> list[str]:
        texts = [with_literals(feature.statement, p) for p in _parameter_lists(feature, rows)]
        return ["BEGIN", *texts, "COMMIT"] if feature.together else texts

    def stage(feature: Feature, calls: list[Rows]) -> Job:
        texts = []
        for number, rows in enumerate(calls):
            if number >= len(calls) - CHECKED:
                texts.append("SELECT 1 AS next_statement")
            texts += statements(feature, rows)
        return partial(run_command, path, write_script(path.parent, texts), "--format", "jsonl")

    def results(feature: Feature, output: str) -> list[Rows]:
        parts: list[Rows] = [[]]
        for row in parse_lines(output):
            if row == _MARK:
                parts.append([])
            else:
                parts[-1].append(row)
        return parts[1:]

    return Interface(name, Client(db), stage, results, time.perf_counter)


def yardstick(hand: ByHand, clock: Clock = time.process_time) -> Interface:
    def gives_items(feature: Feature) -> bool:
        return str(feature.by_hand).startswith("SELECT item ")

    def job(feature: Feature, rows: Rows) -> Job:
        if not isinstance(feature.by_hand, str):
            return feature.by_hand(hand, rows)
        read = hand.items if gives_items(feature) else hand.columns
        return partial(read, hand.spell(feature.by_hand), feature.parameters(*rows))

    def stage(feature: Feature, calls: list[Rows]) -> Job:
        return in_turn(job(feature, rows) for rows in calls)

    def results(feature: Feature, output: Iterable[Rows]) -> Iterable[Rows]:
        return ([*map(hand.decode, rows)] for rows in output) if gives_items(feature) else output

    return Interface(hand.name, hand, stage, results, clock)
