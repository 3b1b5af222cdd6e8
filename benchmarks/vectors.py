"""Vector searches beside a bare numpy product. Times are by the clock: numpy uses every core."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import partiql
from benchmarks.command import scratch_folder
from benchmarks.measure import Job, Side, in_turn, race, timed
from benchmarks.options import Options
from benchmarks.report import Line, comparison, duration, print_table

DIMENSIONS = 768
SEARCHES = 10
TARGET = 0.5
TARGET_SIZE = 100_000
"""With fewer vectors there is no target: scoring the best ones then outweighs the product."""
GROUPS = 10
DISTANCES = ("COSINE", "EUCLIDEAN")


def run(options: Options) -> None:
    size = max(options.items) // 4  # A vector takes as long to load as a hundred other items.
    print_table(f"{size:,} vectors of {DIMENSIONS} dimensions", _lines(size, options))


def _unit_vectors(count: int, seed: int) -> Any:
    """Among vectors of length 1, every distance has the order of the product."""
    vectors = np.random.default_rng(seed).standard_normal((count, DIMENSIONS), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _elements(vector: Any) -> list[dict[str, str]]:
    return [{"N": f"{element:.9g}"} for element in vector.tolist()]


def _item(row: int, vector: Any) -> dict[str, Any]:
    return {"id": {"N": str(row)}, "kind": {"N": str(row % GROUPS)}, "v": {"L": _elements(vector)}}


def _fill(db: partiql.Database, matrix: Any) -> None:
    db.create_table(
        TableName="docs",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": n, "AttributeType": "N"} for n in ("id", "kind")],
        BillingMode="PAY_PER_REQUEST",
        VectorIndexes=[
            {
                "IndexName": distance,
                "VectorAttribute": {"AttributeName": "v"},
                "Dimensions": DIMENSIONS,
                "DistanceFunction": distance,
                "Projection": {"ProjectionType": "ALL"},
                "SearchSchema": [
                    {"AttributeName": "kind", "SearchSchemaElementType": "INLINE_FILTER"}
                ],
            }
            for distance in DISTANCES
        ],
    )
    db.load("docs", (_item(row, vector) for row, vector in enumerate(matrix)))


def _bare(matrix: Any, query: Any, count: int, filtered: bool) -> set[int]:
    step = GROUPS if filtered else 1
    products = (matrix @ query)[::step]
    best = np.argpartition(products, -count)[-count:]
    return set((best[np.argsort(-products[best])] * step).tolist())


def _search(db: partiql.Database, query: Any, count: int, distance: str, filtered: bool) -> Job:
    request = {"TableName": "docs", "IndexName": distance, "TopK": count}
    request["SearchVector"] = _elements(query)
    if filtered:
        request["SearchConditionExpression"] = "kind = :kind"
        request["ExpressionAttributeValues"] = {":kind": {"N": "0"}}
    return lambda: {
        int(r["Item"]["id"]["N"]) for r in db.search_vectors(**request)["SearchResults"]
    }


def _select(db: partiql.Database, query: Any) -> Job:
    params = [query.tolist()]
    return lambda: set(db.sql("SELECT VALUE id FROM docs ORDER BY v <=> ? LIMIT 10", params))


def _lines(size: int, options: Options) -> Iterator[Line]:
    matrix = _unit_vectors(size, 0)
    with scratch_folder() as folder, partiql.connect() as in_memory:
        _fill(in_memory, matrix)
        yield from _compare(in_memory, "in memory", matrix.copy(), options, folder / "vectors.db")
        with partiql.connect(folder / "vectors.db") as on_file:
            yield from _compare(on_file, "on file", matrix, options)


def _compare(
    db: partiql.Database, place: str, matrix: Any, options: Options, save_to: Any = None
) -> Iterator[Line]:
    if save_to:
        db.save(save_to)
    for distance in DISTANCES:
        seconds, _ = timed(_search(db, matrix[0], 1, distance, False), time.perf_counter)
        yield [
            f"first search, which loads it, {distance}, {place}",
            duration(seconds),
            "",
            "",
            "",
            "",
            "",
        ]

    def line(
        what: str,
        ours: Callable[[Any], Job],
        count: int,
        filtered: bool = False,
        write: bool = False,
    ) -> Line:
        def stage(queries: Any) -> Job:
            if write:
                matrix[1] = queries[0]
                db.put_item(TableName="docs", Item=_item(1, queries[0]))
            return in_turn(map(ours, queries))

        def stage_bare(queries: Any) -> Job:
            return in_turn(partial(_bare, matrix, query, count, filtered) for query in queries)

        calls = 1 if write else SEARCHES
        sides = [Side("partiql", stage), Side("numpy", stage_bare)]
        sides = [Side(side.name, side.stage, clock=time.perf_counter) for side in sides]
        best = race(sides, (_unit_vectors(calls, n + 1) for n in range(options.rounds)), calls)
        target = TARGET if len(matrix) >= TARGET_SIZE else None
        return comparison(f"{what}, {place}", best["partiql"], "numpy", best["numpy"], target)

    for distance in DISTANCES:
        for count in (10, 100):
            search = partial(_search, db, count=count, distance=distance, filtered=False)
            yield line(f"top {count}, {distance}", search, count)
    search = partial(_search, db, count=10, distance="COSINE")
    yield line("top 10 of a tenth", partial(search, filtered=True), 10, filtered=True)
    yield line("ORDER BY, LIMIT 10", partial(_select, db), 10)
    yield line("top 10 after a write", partial(search, filtered=False), 10, write=True)
