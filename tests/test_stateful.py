"""Random writes through every interface, against dicts: with DDL, transactions and reopenings,
and beside other tasks, threads, connections and processes, and results that are left open."""

import asyncio
import contextvars
import copy
import itertools
import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import partiql
from partiql import dbapi
from partiql.engine.storage import file, sqlite
from partiql.engine.storage.transactions import no_waiting
from partiql.engine.values.plain import from_python, item_to_python
from tests.dynamodb.builders import defined, index, stream, table
from tests.storage.helpers import child_processes, elsewhere

NAMES = st.sampled_from(["shed", "shed", "barn"])
PARTITIONS = st.sampled_from(["a", "b"])
# The number does not fit the global index: a write is refused, and a fill skips the item.
GROUPS = st.sampled_from(["x", "y", "z", 7])
PROJECTIONS = st.sampled_from(["ALL", "KEYS_ONLY"])
WHERE_KEY = "WHERE pk = ? AND sk = ?"
LOG_BYTES = 32 * 1024
LARGEST_COMMIT = 64 * 1024


def typed(plain):
    return from_python(plain)["M"]


@dataclass
class Model:
    """One table. `n` is the key of its local index, and `g` of its global one, if it has that."""

    items: dict = field(default_factory=dict)
    projection: str | None = None

    def global_entries(self):
        held = ("pk", "sk", "g", "n") if self.projection == "ALL" else ("pk", "sk", "g")
        fitting = [item for item in self.items.values() if isinstance(item.get("g"), str)]
        return [{name: item[name] for name in held} for item in fitting]


class Write(NamedTuple):
    verb: str
    table: str
    pk: str
    sk: int
    g: object

    @property
    def key(self):
        return {"pk": self.pk, "sk": self.sk}

    @property
    def item(self):
        return self.key | {"g": self.g, "n": 0}

    def apply(self, tables):
        """Change the model, and say whether the write is accepted."""
        if (model := tables.get(self.table)) is None:
            return False
        if model.projection and self.verb in ("put", "insert", "set") and self.g == 7:
            return False
        old = model.items.get((self.pk, self.sk))
        if self.verb == "delete":
            model.items.pop((self.pk, self.sk), None)
        elif self.verb == "put" or (self.verb == "insert" and not old):
            model.items[self.pk, self.sk] = self.item
        elif self.verb == "insert" or not old:
            return False
        elif self.verb == "set":
            old["g"] = self.g
        elif self.verb == "remove":
            old.pop("g", None)
        else:
            old["n"] += 1
        return True

    def classic(self):
        """The kind of action and its request."""
        request = {"TableName": self.table}
        if self.verb == "insert":
            request["ConditionExpression"] = "attribute_not_exists(pk)"
        if self.verb in ("put", "insert"):
            return "Put", request | {"Item": typed(self.item)}
        request["Key"] = typed(self.key)
        if self.verb == "delete":
            return "Delete", request
        expression, values = {
            "set": ("SET g = :v", typed({":v": self.g})),
            "remove": ("REMOVE g", None),
            "add": ("ADD n :v", typed({":v": 1})),
        }[self.verb]
        return "Update", request | {
            "UpdateExpression": expression,
            "ConditionExpression": "attribute_exists(pk)",
            "ExpressionAttributeValues": values,
        }

    def sql(self):
        """The statement and its plain parameters."""
        name, key = self.table, [self.pk, self.sk]
        return {
            "insert": (
                f"INSERT INTO {name} VALUE {{'pk': ?, 'sk': ?, 'g': ?, 'n': 0}}",
                [*key, self.g],
            ),
            "set": (f"UPDATE {name} SET g = ? {WHERE_KEY}", [self.g, *key]),
            "remove": (f"UPDATE {name} REMOVE g {WHERE_KEY}", key),
            "add": (f"UPDATE {name} SET n = n + 1 {WHERE_KEY}", key),
            "delete": (f"DELETE FROM {name} {WHERE_KEY}", key),
        }[self.verb]

    def statement(self):
        text, parameters = self.sql()
        return {"Statement": text, "Parameters": list(map(from_python, parameters))}


def writes(*verbs):
    verbs = st.sampled_from([*verbs, "insert", "set", "add", "remove", "delete"])
    return st.builds(Write, verbs, NAMES, PARTITIONS, st.sampled_from([-1, 10]), GROUPS)


def in_order(items):
    return sorted(items, key=lambda item: (item["pk"], item["sk"]))


def look_and_write(db, text, parameters):
    """What an outsider sees of the tables, and the name of the error that its write gets."""
    seen = {name: in_order(db.sql(f"SELECT * FROM {name}")) for name in db.table_names()}
    try:
        with no_waiting():
            db.sql(text, parameters)
    except partiql.DynamoDBError as error:
        return seen, type(error).__name__
    return seen, None


def open_look_and_write(path, *statement):
    with partiql.connect(path) as db:
        return look_and_write(db, *statement)


class Machine(RuleBasedStateMachine):
    def __init__(self, path, process):
        super().__init__()
        self.path, self.db, self.process = path, partiql.connect(path), process
        self.held_log_size = LOG_BYTES
        """The most that open results have made the log grow to."""
        self.tables = {}
        self.open_levels = []
        """Each open transaction, with the model as it was when that began, and its handle."""
        self.open_results = []
        """Each result that is not read yet, with the rows that it must give."""

    def teardown(self):
        self.roll_back_all()
        self.db.close()

    def expect(self, accepted, call, *arguments, **request):
        if accepted:
            call(*arguments, **request)
        else:
            with pytest.raises(partiql.DynamoDBError) as refusal:
                call(*arguments, **request)
            assert not isinstance(refusal.value, partiql.StorageError)

    def apply_together(self, group):
        after = copy.deepcopy(self.tables)
        is_distinct = len({(write.table, write.pk, write.sk) for write in group}) == len(group)
        if accepted := is_distinct and all(write.apply(after) for write in group):
            self.tables = after
        return accepted

    @initialize(group=st.lists(writes(), min_size=4, max_size=6), projection=PROJECTIONS)
    def start_with_items_and_an_index(self, group, projection):
        self.create_table("shed")
        for write in group:
            self.classic_write(write._replace(verb="put", table="shed"))
        self.create_or_drop_index("shed", projection)

    @rule(write=writes("put"))
    def classic_write(self, write):
        kind, request = write.classic()
        self.expect(write.apply(self.tables), self.db.call, f"{kind}Item", request)

    @rule(write=writes())
    def partiql_write(self, write):
        self.expect(write.apply(self.tables), self.db.execute_statement, **write.statement())

    @rule(write=writes())
    def sql_write(self, write):
        self.expect(write.apply(self.tables), self.db.sql, *write.sql())

    @rule(group=st.lists(writes("put"), min_size=1, max_size=3))
    def classic_transaction(self, group):
        actions = [dict([write.classic()]) for write in group]
        self.expect(self.apply_together(group), self.db.transact_write_items, TransactItems=actions)

    @rule(group=st.lists(writes(), min_size=1, max_size=3))
    def partiql_transaction(self, group):
        request = {"TransactStatements": [write.statement() for write in group]}
        self.expect(self.apply_together(group), self.db.execute_transaction, **request)

    @precondition(lambda self: "shed" in self.tables)
    @rule(g=GROUPS)
    def update_many(self, g):
        chosen = [item for item in self.tables["shed"].items.values() if item.get("g") == g]
        assert self.db.sql("UPDATE shed SET n = n - 1 WHERE g = ?", [g]).rowcount == len(chosen)
        for item in chosen:
            item["n"] -= 1

    @precondition(lambda self: "shed" in self.tables)
    @rule(pk=PARTITIONS)
    def load_that_fails_halfway(self, pk):
        twice = [typed({"pk": pk, "sk": 5, "g": "x", "n": 0})] * 2
        self.expect(False, self.db.load, "shed", twice)

    @rule(name=NAMES)
    def create_table(self, name):
        request = table("pk / sk", TableName=name, StreamSpecification=stream("NEW_IMAGE")) | {
            "AttributeDefinitions": defined("pk") + defined("sk n", "N"),
            "LocalSecondaryIndexes": [index("by_n", "pk / n")],
        }
        self.expect(name not in self.tables, self.db.create_table, **request)
        self.tables.setdefault(name, Model())

    @rule(name=st.sampled_from(["barn", "barn", "barn", "shed"]))
    def drop_table(self, name):
        self.expect(self.tables.pop(name, None), self.db.sql, f"DROP TABLE {name}")

    @rule(name=NAMES, projection=PROJECTIONS)
    def create_or_drop_index(self, name, projection):
        model = self.tables.get(name)
        update = {"Create": index("by_g", "g", {"ProjectionType": projection})}
        if model and model.projection:
            update, projection = {"Delete": {"IndexName": "by_g"}}, None
        request = {"AttributeDefinitions": defined("g"), "GlobalSecondaryIndexUpdates": [update]}
        self.expect(model, self.db.update_table, TableName=name, **request)
        if model:
            model.projection = projection

    @rule()
    def begin(self):
        level = self.db.transaction()
        self.open_levels.append((level, copy.deepcopy(self.tables), level.__enter__()))

    @precondition(lambda self: self.open_levels)
    @rule()
    def commit(self):
        self.open_levels.pop()[0].__exit__(None, None, None)

    @precondition(lambda self: self.open_levels)
    @rule()
    def roll_back(self):
        level, self.tables, _ = self.open_levels.pop()
        level.__exit__(ZeroDivisionError, ZeroDivisionError(), None)

    def roll_back_all(self):
        while self.open_levels:
            self.roll_back()

    @precondition(lambda self: self.path)
    @rule()
    def reopen(self):
        self.roll_back_all()
        self.open_results.clear()
        self.db.close()
        self.db = partiql.connect(self.path)

    @property
    def committed(self):
        return self.open_levels[0][1] if self.open_levels else self.tables

    @rule(write=writes(), is_started_inside=st.booleans())
    def write_from_a_task(self, write, is_started_inside):
        async def task():
            if is_started_inside or not self.open_levels:
                self.sql_write(write)
                return
            assert self.db.table_names() == sorted(self.committed)
            with pytest.raises(partiql.BusyError):
                self.db.sql(*write.sql())

        with asyncio.Runner() as runner:
            runner.run(task(), context=None if is_started_inside else contextvars.Context())

    @precondition(lambda self: self.open_levels)
    @rule(write=writes(), fails=st.booleans())
    def write_through_the_handle_on_another_thread(self, write, fails):
        def nested(handle):
            with suppress(ZeroDivisionError), handle.transaction() as inner:
                elsewhere(self.expect, write.apply(after), inner.sql, *write.sql())
                if fails:
                    raise ZeroDivisionError
                self.tables = after

        after = copy.deepcopy(self.tables)
        elsewhere(nested, self.open_levels[-1][2])

    @rule(write=writes(), in_a_process=st.booleans())
    def write_from_outside(self, write, in_a_process):
        if in_a_process and self.path:
            seen, error = self.process.submit(open_look_and_write, self.path, *write.sql()).result()
        else:
            seen, error = elsewhere(look_and_write, self.db, *write.sql())
        assert seen == {name: in_order(m.items.values()) for name, m in self.committed.items()}
        if self.open_levels:
            assert error == "BusyError"
        else:
            assert error != "BusyError" and (error is None) == write.apply(self.tables)

    @precondition(lambda self: not self.open_levels)
    @rule(write=writes(), end=st.sampled_from(["COMMIT", "ROLLBACK", "a failed task"]))
    def transaction_in_the_cells_of_a_notebook(self, write, end):
        async def cell(work, *arguments):
            work(*arguments)

        def begin_and_write():
            self.db.sql("BEGIN")
            self.sql_write(write)
            if end == "a failed task":
                raise ZeroDivisionError

        before = copy.deepcopy(self.tables)
        with suppress(ZeroDivisionError):
            asyncio.run(cell(begin_and_write))
            asyncio.run(cell(self.tables_indexes_and_streams_match_the_model))
            asyncio.run(cell(self.db.sql, end))
        if end != "COMMIT":
            self.tables = before

    @rule(write=writes(), commits=st.booleans())
    def write_from_a_second_connection(self, write, commits):
        def use(connection):
            if "shed" in self.committed:
                (count,) = connection.execute("SELECT COUNT(*) FROM shed").fetchone()
                assert count == len(self.committed["shed"].items)
            after = copy.deepcopy(self.tables)
            if self.open_levels or not write.apply(after):
                with pytest.raises(dbapi.DatabaseError):
                    connection.execute(*write.sql())
            else:
                connection.execute(*write.sql())
                self.tables_indexes_and_streams_match_the_model()
                if commits:
                    connection.commit()
                    self.tables = after
            connection.close()

        contextvars.Context().run(use, dbapi.connect(self.path or self.db))

    @precondition(lambda self: "shed" in self.tables)
    @rule(source=st.sampled_from(["shed", "shed.by_n"]))
    def open_result(self, source):
        rows = in_order(copy.deepcopy(self.tables["shed"].items).values())
        frozen = self.db.snapshot()
        self.open_results.append((self.db.sql(f"SELECT * FROM {source}"), frozen, source, rows))

    @precondition(lambda self: self.open_results)
    @rule()
    def finish_result(self):
        """So few rows are read at once, so a snapshot taken with the result is read late too."""
        result, snapshot, source, rows = self.open_results.pop(0)
        with snapshot as frozen:
            assert in_order(result) == in_order(frozen.sql(f"SELECT * FROM {source}")) == rows

    @rule(name=NAMES, g=GROUPS)
    def planned_read(self, name, g):
        """The planner may choose the global index, but only if that loses no row."""
        if model := self.tables.get(name):
            rows = self.db.sql(f"SELECT * FROM {name} WHERE g = ?", [g])
            assert in_order(rows) == in_order(i for i in model.items.values() if i.get("g") == g)

    def scan(self, name, index_name=None):
        found = self.db.scan(TableName=name, IndexName=index_name)["Items"]
        return in_order(map(item_to_python, found))

    def replay_stream(self, name):
        arn = self.db.describe_table(TableName=name)["Table"]["LatestStreamArn"]
        (shard,) = self.db.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"]
        start = self.db.get_shard_iterator(
            StreamArn=arn, ShardId=shard["ShardId"], ShardIteratorType="TRIM_HORIZON"
        )
        changes = [record["dynamodb"] for record in self.db.get_records(**start)["Records"]]
        latest = {str(change["Keys"]): change.get("NewImage") for change in changes}
        return in_order(item_to_python(image) for image in latest.values() if image)

    @precondition(lambda self: self.path)
    @invariant()
    def the_log_stays_short_unless_a_result_holds_it(self):
        size = os.path.getsize(f"{self.path}-wal")
        if self.open_results:
            self.held_log_size = max(self.held_log_size, size)
        assert size <= 2 * self.held_log_size + LARGEST_COMMIT

    @invariant()
    def tables_indexes_and_streams_match_the_model(self):
        assert self.db.list_tables()["TableNames"] == sorted(self.tables)
        for name, model in self.tables.items():
            items = in_order(model.items.values())
            assert self.scan(name) == items
            assert self.scan(name, "by_n") == items
            assert self.replay_stream(name) == items
            assert bool(self.db.schema(name).index("by_g")) == bool(model.projection)
            if model.projection:
                assert self.scan(name, "by_g") == in_order(model.global_entries())


@pytest.mark.parametrize("store", ["memory", "file"])
def test_database_agrees_with_dicts(store, tmp_path, monkeypatch):
    monkeypatch.setattr(file, "LOG_BYTES", LOG_BYTES)
    monkeypatch.setattr(file, "_LOG_PATIENCE", 0)
    small_log = sqlite.PRAGMAS.replace(str(sqlite.LOG_BYTES), str(LOG_BYTES))
    monkeypatch.setattr(sqlite, "PRAGMAS", small_log)
    paths = (tmp_path / f"{n}.db" if store == "file" else None for n in itertools.count())
    with child_processes() as process:
        process.submit(int).result()  # It is forked now, while no file is open.
        run_state_machine_as_test(
            lambda: Machine(next(paths), process),
            settings=settings(max_examples=30, stateful_step_count=40),
        )
