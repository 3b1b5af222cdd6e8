"""What a statement does or would do: its plan, EXPLAIN and the preview. None of it writes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from time import perf_counter
from typing import overload

from msgspec import Struct, field

from partiql.engine.dynamodb.partiql.dialect import EXTENSION
from partiql.engine.errors import (
    DynamoDBError,
    ResourceNotFoundException,
    StorageError,
    ValidationException,
)
from partiql.engine.execution import Execution
from partiql.engine.executor.operators import Extend, Limit, Operator, Project
from partiql.engine.executor.scan import KeyLookup, Scan, SourceRead, VectorSearch
from partiql.engine.executor.writes import CreateAndFill, InsertItems, WriteOne, WriteOperator
from partiql.engine.expressions.bound import Outer
from partiql.engine.limits import MAX_BATCH_GETS
from partiql.engine.planner.advice import advice
from partiql.engine.planner.ddl import kind_of, named_table, written_database
from partiql.engine.planner.plan import REMOTE_SAMPLE, PreparedStatement
from partiql.engine.request import FAILURES
from partiql.engine.storage.records import copy_item
from partiql.engine.strict import accepted, start_strictly
from partiql.engine.tables.backend import Stats
from partiql.engine.tables.capacity import write_charges
from partiql.engine.tables.writes import predict
from partiql.engine.values.model import Args, Item
from partiql.grammar import statements as ast
from partiql.grammar.nodes import walk
from partiql.grammar.printer import to_sql

OldAndNew = tuple[Item | None, Item | None]


class AccessPath(Struct, frozen=True):
    kind: str
    """`get`, `query`, `scan` or `search`; `put` for a write that reads no table."""
    table: str
    index: str | None = None


class Plan:
    """How a statement runs. `str()` gives the tree of operators."""

    def __init__(self, run: Execution | None = None) -> None:
        self._run = run

    @property
    def _prepared(self) -> PreparedStatement | None:
        """A strict statement runs without a plan, so one is made here for the advice."""
        run = self._run
        if run is not None and run.request.strict and not run.plan:
            with suppress(ValidationException):
                unscanned = run.unscanned
                run.prepare()
                run.unscanned = unscanned
        return None if run is None else run.plan

    @property
    def access(self) -> str:
        """The access paths in a few words, such as `index query app.inverse`."""
        if self._run is not None and self._run.request.strict:
            return self._run.dry_run().action
        if not (plan := self._prepared):
            return ""
        paths = [leaf.summary for leaf in plan.leaves]
        if isinstance(plan.writer, WriteOne):
            paths.insert(0, f"key lookup {plan.writer.target.name}")
        elif isinstance(plan.writer, WriteOperator) and not paths:
            paths.append(f"put {plan.writer.target.name}")
        return ", ".join(dict.fromkeys(paths))

    @property
    def access_paths(self) -> list[AccessPath]:
        """How the extended dialect reaches each table."""
        if not (plan := self._prepared):
            return []
        paths = [_access_path(leaf) for leaf in plan.leaves if leaf.index]
        if isinstance(plan.writer, WriteOne):
            paths.insert(0, AccessPath("get", plan.writer.target.name))
        elif isinstance(plan.writer, WriteOperator) and not paths:
            paths.append(AccessPath("put", plan.writer.target.name))
        return paths

    def __str__(self) -> str:
        if self._run is not None and self._run.request.strict:
            return f"ExecuteStatement {self.access}".strip()
        if not (plan := self._prepared):
            return ""
        args = self._run or ()
        lines = list(_tree(plan.root, args))
        for number, operator in sorted(plan.subplans.items()):
            lines += [f"Subquery {number}:", *_tree(operator, args, "  ")]
        return "\n".join(lines)

    def refusal(self) -> DynamoDBError | None:
        """The error that DynamoDB would answer the same text with, if any."""
        return None if self._run is None else self._run.dry_run().refusal

    def difference(self) -> str | None:
        """Why DynamoDB, which accepts the same text, might answer otherwise."""
        run = self._run
        if run is None or run.request.strict or not (plan := run.plan):
            return None
        reasons = list(plan.checks.differences)
        if path := plan.qualifier:
            reasons.append(f"there {to_sql(path)} is a member of an attribute called {path.name}")
        if not reasons or self.refusal():
            return None
        return f"DynamoDB would answer otherwise: {', and '.join(reasons)}."

    def advice(self, classic: bool = False) -> list[str]:
        """How to spare DynamoDB each scan; with `classic`, by a Query in place of a statement.

        The scan that chooses a write's items gets no advice, since no index could serve it.
        """
        if self._run is None or not (plan := self._prepared):
            return []
        scans = (
            leaf
            for leaf in plan.leaves
            if leaf.index and not (leaf.read.target or _is_joined(leaf))
        )
        lines: list[str] = []
        with suppress(StorageError):  # The snapshot or transaction that it ran in has ended.
            lines += (line for scan in scans for line in advice(scan, self._run, classic))
        return list(dict.fromkeys(lines))


def _is_joined(scan: Scan) -> bool:
    """Whether the scan takes its keys from the other side of a join."""
    return any(type(node) is Outer for node in walk(*scan.expressions()))


def _access_path(leaf: Scan) -> AccessPath:
    if isinstance(leaf, VectorSearch):
        return AccessPath("search", leaf.read.source.name, leaf.vector_index.name)
    kind = "get" if isinstance(leaf, KeyLookup) else leaf.title.lower()
    return AccessPath(kind, leaf.read.source.name, leaf.index.name if leaf.index else None)


def _tree(operator: Operator, args: Args, indent: str = "") -> Iterator[str]:
    inputs = operator.inputs()
    if lines := operator.explain(args):
        yield indent + lines[0]
        yield from (f"{indent}    {detail}" for detail in lines[1:])
        indent += "  "
    if isinstance(operator, WriteOperator | CreateAndFill):  # Its lines show the Project below it.
        inputs = [] if isinstance(operator, WriteOne) else inputs[:1]
        if not isinstance(operator, InsertItems | CreateAndFill):
            inputs = [child for own in inputs for child in own.inputs()]
    for child in inputs:
        yield from _tree(child, args, indent)


def explain(run: Execution) -> list[str]:
    """The lines of EXPLAIN."""
    node = run.request.template.statement
    assert isinstance(node, ast.Explain)
    verdict, plan = run.dry_run(), Plan(run)
    prepared = None if run.request.strict and verdict.refusal else run.prepare()
    lines = str(plan).splitlines()
    if node.analyze and prepared:
        lines += ["", _analysis(run, prepared)]
    lines += ["", f"DynamoDB: {verdict}"]
    advised = plan.advice()
    hints = [verdict.refusal.hint, advised and "It would also scan."] if verdict.refusal else []
    notes = (*hints, plan.difference(), *advised)
    return lines + [f"  {note}" for note in notes if note and note != EXTENSION]


def _analysis(run: Execution, plan: PreparedStatement) -> str:
    stats, started = run.stats, perf_counter()
    is_forwarded = run.request.strict and not plan.writer
    count = sum(map(len, start_strictly(run)[2])) if is_forwarded else _count(run, plan)
    stats.seconds = perf_counter() - started
    outcome = "items that would be written" if plan.writer else "items returned"
    # ExecuteStatement does not say how many items it read.
    figures = [] if is_forwarded else [f"items read: {stats.items_read:,}"]
    figures += [f"{outcome}: {count:,}", f"capacity units: {stats.read_units:,.10g}"]
    return f"Ran: {', '.join(figures)}, time: {stats.seconds * 1000:,.2f} ms"


def _count(run: Execution, plan: PreparedStatement) -> int:
    if isinstance(plan.writer, WriteOperator):
        return len(plan.writer.checked(run))
    if isinstance(plan.writer, CreateAndFill):
        return len(plan.writer.checked(run)[1])
    count = sum(map(len, plan.root.rows(run)))
    if refusal := run.read_refusal():
        raise refusal
    return count


class Preview(Struct):
    kind: str
    """As `Result.kind`."""
    table: str | None = None
    """The table that it writes, defines or drops; for a SELECT, the first one that it reads."""
    whole_key: bool = False
    """Whether the statement is a write that names one item."""
    scans: tuple[str, ...] = ()
    """The tables that it would scan."""
    long_scans: tuple[str, ...] = ()
    """Those of them whose scan no small LIMIT ends early, as one ends `SELECT * FROM t LIMIT 5`."""
    writes_items: bool = False
    overwrites: bool = False
    """Whether it may change or delete stored items, as an INSERT without ON CONFLICT cannot."""
    count: Callable[[], int] = int
    """Counts the items that a write or DROP TABLE would touch, by reading them."""
    plan: Plan = Plan()
    stats: Stats = field(default_factory=Stats)
    """Once all of `changes()` are taken, what the write would use."""
    warnings: Callable[[], list[str]] = list
    """The warnings that the write would give, once all of `changes()` are taken."""
    _changes: Callable[[], Iterator[OldAndNew]] = lambda: iter(())

    @overload
    def changes(self) -> Iterator[OldAndNew]: ...
    @overload
    def changes(self, count: int) -> list[OldAndNew]: ...
    def changes(self, count: int | None = None) -> Iterable[OldAndNew]:
        """The items that a write would touch, as they are and as they would be: all of them as
        an iterator, or a list of the first `count`."""
        return self._changes() if count is None else list(islice(self._changes(), count))


def preview(run: Execution) -> Preview:
    try:
        return _preview(run)
    except FAILURES as error:
        raise run.request.located(error) from None


def _preview(run: Execution) -> Preview:
    node = run.request.template.statement
    if isinstance(node, ast.DropTable):
        with suppress(ResourceNotFoundException):
            source = named_table(run, node.table)
            scan = Scan(SourceRead(source, None), output=[], index=source.table.primary)
            return Preview("DROP TABLE", source.name, count=lambda: sum(map(len, scan.rows(run))))
    if isinstance(node, ast.CreateTable | ast.CreateIndex | ast.DropIndex | ast.AlterTable):
        database = written_database(run, node)
        return Preview(kind_of(node), ".".join(filter(None, (database, str(node.table.parts[-1])))))
    if isinstance(node, ast.Definition):
        return Preview(kind_of(node))
    if isinstance(node, ast.Control | ast.Explain):
        return Preview(node.verb if isinstance(node, ast.Control) else "EXPLAIN")

    verdict = accepted(run) if run.request.strict else None
    plan = run.database.unmetered().with_current_schema(run.prepare)
    full = [leaf for leaf in plan.leaves if type(leaf) is Scan and leaf.index]
    scans, sampled = [leaf.read.source.name for leaf in full], _sampled_scan(plan.root, run)
    long_scans = [leaf.read.source.name for leaf in full if leaf is not sampled]
    if verdict:
        scans = long_scans = [plan.tables[0].name] if verdict.action.startswith("scan") else []
    name = plan.tables[0].name if plan.tables else None
    if isinstance(plan.writer, WriteOperator):
        name = plan.writer.target.name
    elif plan.writer:
        name = ".".join(filter(None, (plan.writer.database, plan.writer.name)))
    return Preview(
        plan.kind,
        name,
        isinstance(plan.writer, WriteOne),
        tuple(scans),
        tuple(long_scans),
        plan.writer is not None,
        isinstance(plan.writer, WriteOperator) and plan.writer.overwrites,
        partial(_count_on_snapshot, run),
        Plan(run),
        run.stats,
        run.all_warnings,
        partial(_changes, run),
    )


def _sampled_scan(operator: Operator, args: Args) -> Scan | None:
    """The scan under a small LIMIT, if no operator between them drops or holds back a row."""
    from partiql.engine.executor.summarize import Summary  # Few runs need it.

    is_limited = False
    while isinstance(operator, Project | Extend | Summary | Limit):
        if isinstance(operator, Limit):
            offset, limit = operator.counts(args)
            is_limited |= limit is not None and offset + limit <= REMOTE_SAMPLE
        operator = operator.input
    return operator if is_limited and isinstance(operator, Scan) and not operator.terms else None


def _count_on_snapshot(run: Execution) -> int:
    with run.on_snapshot():
        return _count(run, run.prepare())


def _changes(run: Execution) -> Iterator[OldAndNew]:
    stats = run.stats
    stats.items_read = stats.items_written = 0
    stats.read_units = stats.write_units = 0.0
    with run.on_snapshot():
        plan = run.prepare()
        writer: WriteOperator
        if isinstance(plan.writer, CreateAndFill):
            writer, chosen, _ = plan.writer.checked(run)
        elif isinstance(plan.writer, WriteOperator):
            writer, chosen = plan.writer, plan.writer.checked(run)
        else:
            return
        if isinstance(writer, WriteOne):
            stats.read_units = 0.0  # The write itself reads nothing.
        table, writes = writer.target.table, (writer.write_of(one, run)[0] for one in chosen)
        backend = run.backend_of(writer.target.database)
        while batch := list(islice(writes, MAX_BATCH_GETS)):
            # The items were chosen by a few of their attributes, so they are fetched whole here.
            keys = list({write.key: table.key_of(write.item) for write in batch}.values())
            is_new = writer is not plan.writer
            found = [] if is_new else backend.lookup(table, keys, Stats())
            stored: dict[bytes, Item | None] = {table.encode_item_key(i): i for i in found}
            for write in batch:
                change = predict(write, stored.get(write.key))
                for charge in write_charges(change):
                    charge.units *= backend.price()
                    stats.charge(charge)
                stored[write.key] = change.new
                yield change.old, change.new and copy_item(change.new)
