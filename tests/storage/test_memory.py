"""What the engine does with the process's memory, and with its collector."""

import gc
import subprocess
import sys
from weakref import ref

import pytest

import partiql
from partiql.engine.tables import stream_log
from tests.storage.helpers import create_table, put_number

OUT_OF_MEMORY = """
import resource, partiql

db = partiql.connect()
db.sql("CREATE TABLE app (id NUMBER PRIMARY KEY)")
db.sql("CREATE INDEX by_n ON app (n NUMBER)")
db.load("app", ({"id": {"N": str(n)}, "n": {"N": "1"}} for n in range(3000)))
db.sql("UPDATE app SET n = 1, filler = ? WHERE id < 0", [""])
usual = resource.getrlimit(resource.RLIMIT_AS)
for room in (1, 3, 9):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + room * 2**20, usual[1]))
    try:
        db.sql("UPDATE app SET n = 2, filler = ? WHERE id >= 0", ["." * 20_000])
    except (partiql.ValidationException, MemoryError):
        resource.setrlimit(resource.RLIMIT_AS, usual)
        db.sql("UPDATE app SET tried = true WHERE id = 0")
        print(*db.sql("SELECT VALUE SUM(n) FROM app"), *db.sql("SELECT VALUE SUM(n) FROM app.by_n"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_an_update_that_runs_out_of_memory_changes_nothing():
    done = subprocess.run([sys.executable, "-c", OUT_OF_MEMORY], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "3000 3000\n" * 3), done.stderr


def test_a_stream_in_memory_loses_its_oldest_records_past_its_size(monkeypatch):
    monkeypatch.setattr(stream_log, "MAX_MEMORY", 5000)
    db = partiql.connect()
    create_table(db, StreamSpecification={"StreamEnabled": True, "StreamViewType": "NEW_IMAGE"})
    arn = db.describe_table(TableName="app")["Table"]["LatestStreamArn"]
    (shard,) = db.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"]
    start = {"StreamArn": arn, "ShardId": shard["ShardId"], "ShardIteratorType": "TRIM_HORIZON"}
    put_number(db, "a", 0)
    behind = db.get_records(**db.get_shard_iterator(**start))["NextShardIterator"]
    for n in range(1, 200):
        put_number(db, "a", n)
    records = db.get_records(**db.get_shard_iterator(**start))["Records"]
    kept = [int(record["dynamodb"]["NewImage"]["n"]["N"]) for record in records]
    assert 20 < len(kept) < 60
    assert kept == list(range(200 - len(kept), 200))
    with pytest.raises(partiql.TrimmedDataAccessException):
        db.get_records(ShardIterator=behind)


def test_the_collector_is_never_touched(db, monkeypatch):
    create_table(db)
    touched = []
    for name in ("disable", "enable", "freeze", "set_threshold"):
        monkeypatch.setattr(gc, name, lambda *_, name=name: touched.append(name))
    db.load("app", ({"id": {"S": str(n)}, "n": {"N": "1"}} for n in range(600)))
    db.scan(TableName="app")
    db.execute_statement("SELECT * FROM app WHERE n = 1")
    list(db.sql("SELECT n, COUNT(*) FROM app GROUP BY n"))
    assert not touched


def test_a_dropped_database_is_freed_without_the_collector(kind, path):
    db = partiql.connect(path if kind == "file" else None)
    create_table(db)
    with db.transaction():
        put_number(db, "a", 1)
    store = ref(db._backend.store)
    gc.disable()
    try:
        del db
        assert store() is None
        assert not path.with_name(f"{path.name}-wal").exists()
    finally:
        gc.enable()
