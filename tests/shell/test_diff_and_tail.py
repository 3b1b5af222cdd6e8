import json
from pathlib import Path

import pytest

import partiql
from partiql.shell import tail

TEMPLATE = """
Parameters: {Stage: {Type: String}}
Resources:
  Orders:
    Type: AWS::DynamoDB::Table
    Properties:
      TableName: !Sub ${Stage}ers
      KeySchema: [{AttributeName: id, KeyType: HASH}]
      AttributeDefinitions: [{AttributeName: id, AttributeType: N}]
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}
"""


def rows_of(done):
    return [json.loads(line) for line in done.out.splitlines()]


def test_diff_gives_the_items_and_attributes_that_differ(run, orders):
    assert run("copy", orders.location, "old.db", "orders").status == 0
    assert run("diff", "old.db", orders.location) == (0, "", "")
    for statement in (
        "UPDATE orders SET total = '2', m.B = 'new' REMOVE paid WHERE id = 2",
        "DELETE FROM orders WHERE id = 9",
        "INSERT INTO orders VALUE {'id': 10, 'total': 1}",
    ):
        orders.db.sql(statement)
    done = run("diff", "old.db", orders.location)
    assert (done.status, done.err) == (1, "1 item added, 1 item changed, 1 item removed\n")
    lines = done.out.splitlines()
    assert lines[0] == "orders changed 2" and lines[4] == "orders removed 9"
    assert {*lines[1:4]} == {
        "  total: 2 → '2'",
        "  m.B: 'not binary' → 'new'",
        "  paid: 2 → MISSING",
    }
    assert lines[6:] == ["orders added 10", "  {'total': 1}"]
    changed, _, _ = rows_of(run("diff", "old.db", orders.location, "orders", "--format", "jsonl"))
    assert changed["key"] == {"id": 2} and changed["new"].keys() == {"total", "m"}
    assert run("diff", "old.db", orders.location, "--definitions").status == 0


def test_diff_pairs_items_whatever_their_keys_hold(run):
    keys = ["a", "a\0", "a#", "Z", "é", "\uffff", "😀"]
    for name, version in (("a.db", 1), ("b.db", True)):
        with partiql.connect(name) as db:
            db.sql("CREATE TABLE app (pk STRING, sk NUMBER, PRIMARY KEY (pk, sk))")
            items = [{"pk": pk, "sk": sk, "v": version} for pk in keys for sk in (-10, 9, 10)]
            db.sql("INSERT INTO app VALUE ?", [items[version is True :: 1 + (version is True)]])
    assert run("diff", "a.db", "b.db").err == "10 items changed, 11 items removed\n"


@pytest.mark.parametrize("orders", ["file"], indirect=True)
def test_diff_compares_definitions(run, orders, shop):
    run("copy", shop, orders.location, "app")
    orders.db.sql("DROP INDEX inverse ON app")
    orders.db.sql("CREATE INDEX inverse ON app (sk STRING, pk STRING) PROJECT KEYS")
    done = run("diff", shop, orders.location, "--format", "jsonl")
    assert [(row["table"], row["change"]) for row in rows_of(done)] == [
        ("app", "changed"),
        ("audit-log", "removed"),
        ("orders", "added"),
    ]
    assert rows_of(done)[0]["new"] == {"index inverse": "(sk STRING, pk STRING) PROJECT KEYS"}


def test_diff_ignores_the_order_of_projected_attributes_and_filters(run):
    create = """CREATE TABLE app (id STRING PRIMARY KEY, GLOBAL INDEX by_x (x STRING) PROJECT ({}),
        VECTOR INDEX near (v VECTOR(2)) USING COSINE FILTER ({}))"""
    for name, included, filters in [
        ("a.db", "p, q", "f STRING, g NUMBER"),
        ("b.db", "q, p", "g NUMBER, f STRING"),
        ("c.db", "q, p", "f STRING"),
    ]:
        run(name, "-c", create.format(included, filters))
    assert run("diff", "a.db", "b.db") == (0, "", "")
    (row,) = rows_of(run("diff", "a.db", "c.db", "--format", "jsonl"))
    assert row["new"] == {"index near": "(v VECTOR(2)) USING COSINE FILTER (f STRING)"}


def test_diff_finds_the_drift_from_a_template(run, orders):
    Path("template.yaml").write_text(TEMPLATE)
    orders.db.sql("CREATE TABLE unrelated (id NUMBER PRIMARY KEY)")
    call = ["diff", "template.yaml", orders.location, "--parameter", "Stage=ord"]
    assert run(*call)[:2] == (1, "orders changed definition\n  ttl: 'expires' → MISSING\n")
    expiry = {"AttributeName": "expires", "Enabled": True}
    orders.db.update_time_to_live(TableName="orders", TimeToLiveSpecification=expiry)
    assert run(*call) == (0, "", "")


@pytest.mark.parametrize("rest", [["missing.db"], ["missing.yaml"], ["shop.db", "apq"], []])
def test_trouble_in_a_diff_is_no_difference(run, shop, rest):
    assert run("diff", shop, *rest)[:2] == (2, "")
    assert not Path("missing.db").exists()


def test_tail_shows_old_and_new_values_as_they_come(run, orders, monkeypatch):
    stream = {"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"}
    assert "has no stream" in run("tail", orders.location, "orders").err
    orders.db.update_table(TableName="orders", StreamSpecification=stream)
    orders.db.sql("INSERT INTO orders VALUE {'id': 77}")
    writes = ["UPDATE orders SET total = 5 WHERE id = 1", "DELETE FROM orders WHERE id = 77"]
    monkeypatch.setattr(tail, "sleep", lambda _: orders.db.sql(writes.pop(0)))
    done = run("tail", orders.location, "orders", "--limit", "2")
    lines = [line.partition("Z ")[2] or line for line in done.out.splitlines()]
    assert (done.status, lines) == (0, ["changed 1", "  total: 1 → 5", "removed 77"])

    orders.db.update_table(TableName="orders", StreamSpecification={"StreamEnabled": False})
    orders.db.update_table(TableName="orders", StreamSpecification=stream)
    orders.db.sql("UPDATE orders SET total = 6 WHERE id = 1")
    ending = {"TableName": "orders", "StreamSpecification": {"StreamEnabled": False}}
    monkeypatch.setattr(tail, "sleep", lambda _: orders.db.update_table(**ending))
    done = run("tail", orders.location, "orders", "--from-start", "--format", "jsonl")
    assert [(row["old"]["total"], row["new"]["total"]) for row in done.rows] == [(5, 6)]
    assert done.err.endswith("has ended.\n")


class SplittingStream:
    """Our own streams have one shard. This one splits as DynamoDB's do, and pages its list."""

    def __init__(self):
        self.shards = {"old": (None, [1]), "parent": ("old", [2, 3, 4])}
        self.closed = {"old"}
        self.has_expired = False

    def describe_stream(self, StreamArn, ExclusiveStartShardId=None):
        names = list(self.shards)[::-1]
        name = names[names.index(ExclusiveStartShardId) + 1 if ExclusiveStartShardId else 0]
        ends = {"EndingSequenceNumber": "9"} if name in self.closed else {}
        shard = {
            "ShardId": name,
            "ParentShardId": self.shards[name][0],
            "SequenceNumberRange": ends,
        }
        status = "DISABLED" if self.closed >= {*names} else "ENABLED"
        more = {"LastEvaluatedShardId": name} if name != names[-1] else {}
        return {"StreamDescription": {"StreamStatus": status, "Shards": [shard], **more}}

    def get_shard_iterator(self, StreamArn, ShardId, ShardIteratorType, SequenceNumber=None):
        numbers = self.shards[ShardId][1]
        place = len(numbers) if ShardIteratorType == "LATEST" else 0
        if SequenceNumber:
            place = numbers.index(SequenceNumber) + 1
        return {"ShardIterator": f"{ShardId} {place}"}

    def get_records(self, ShardIterator):
        name, place = ShardIterator.split()
        numbers = self.shards[name][1][int(place) :][:1]
        if numbers == [6] and not self.has_expired:
            self.has_expired = True
            raise partiql.ExpiredIteratorException
        reply = {"Records": [{"dynamodb": {"SequenceNumber": number}} for number in numbers]}
        if numbers or name not in self.closed:
            reply["NextShardIterator"] = f"{name} {int(place) + len(numbers)}"
        return reply

    def split(self):
        self.shards["parent"][1].extend([5, 6, 7])
        self.shards |= {"left": ("parent", [8]), "right": ("parent", [8])}
        self.closed |= set(self.shards)


@pytest.mark.parametrize(("from_start", "first"), [(True, 1), (False, 5)])
def test_tail_reads_a_parent_to_its_end_before_its_children(monkeypatch, from_start, first):
    stream = SplittingStream()
    monkeypatch.setattr(tail, "_LISTING_SECONDS", 0)
    monkeypatch.setattr(tail, "sleep", lambda _: None)
    reader = tail.StreamReader(stream, "arn", from_start)
    stream.split()
    numbers = [record["dynamodb"]["SequenceNumber"] for page in reader.pages() for record in page]
    assert numbers == [*range(first, 9), 8] and stream.has_expired
