import partiql
from partiql.engine.tables.local import LocalBackend
from tests.dynamodb.builders import index, item, put, refusal, scan, stream, table

YEAR = 365 * 86_400


def switch(db, enabled=True, name="until"):
    wanted = {"Enabled": enabled, "AttributeName": name}
    return db.update_time_to_live(TableName="shed", TimeToLiveSpecification=wanted)


def make(db, **more):
    db.create_table(**table(**more))
    switch(db)


def test_only_the_active_attribute_can_be_switched_off(db):
    make(db)
    assert refusal(switch, db=db) == "TimeToLive is already enabled"
    for enabled in (True, False):
        assert refusal(switch, db=db, enabled=enabled, name="other") == (
            "TimeToLive is active on a different AttributeName: current AttributeName is until"
        )
    switch(db, False)
    described = db.describe_time_to_live(TableName="shed")
    assert described == {"TimeToLiveDescription": {"TimeToLiveStatus": "DISABLED"}}


def test_sweep_takes_numbers_of_the_last_five_years(db, clock):
    make(db, names="pk g", GlobalSecondaryIndexes=[index("idx", "g")])
    now = clock.seconds
    kept = {"ancient": now - 6 * YEAR, "future": now + 1, "text": str(now - 1)}
    for pk, until in (kept | {"past": now - 0.5, "old": now - 4 * YEAR}).items():
        put(db, pk, g="x", until=until)
    put(db, "without", g="x")
    assert len(scan(db)) == 6
    assert db.expire() == 2
    assert scan(db) == scan(db, IndexName="idx") == [*kept, "without"]


def test_sweep_commits_a_page_at_a_time(db, clock):
    make(db)
    db.load("shed", (item(str(n), until=clock.seconds - 1) for n in range(1200)))
    commits = []
    db.on_change("shed", lambda event: commits.append(len(event["Records"])))
    assert db.expire() == 1200
    assert commits == [1000, 200]


def test_item_renewed_during_the_sweep_survives(db, clock, monkeypatch):
    make(db)
    put(db, "a", until=clock.seconds - 1)

    def renew_first(source, work):
        monkeypatch.undo()
        put(db, "a", until=10**12)
        return source.atomically(work)

    monkeypatch.setattr(LocalBackend, "atomically", renew_first)
    assert db.expire() == 0
    assert scan(db) == ["a"]


def test_idle_sweep_does_not_write(tmp_path, clock):
    with partiql.connect(tmp_path / "idle.db") as db:
        make(db, StreamSpecification=stream("KEYS_ONLY"))
        put(db, "a", until=clock.seconds + YEAR)
        clock.seconds += 2 * 86_400
        db.expire()
    with partiql.connect(tmp_path / "idle.db", read_only=True) as db:
        assert db.expire() == 0
