"""Random calls on each store, beside a stack of plain dicts."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from partiql.engine.storage import file, tree
from tests.storage.helpers import contents, open_store

spaces = st.sampled_from(["a", "ab"])
keys = st.sampled_from([b"", b"\0", b"\0\0", b"a", b"a\0", b"a\xff", b"b", b"\xff"])
in_transaction = precondition(lambda self: len(self.levels) > 1)


class StoreModel(RuleBasedStateMachine):
    def __init__(self, kind, path):
        super().__init__()
        self.kind, self.path = kind, path
        self.store = open_store(kind, path)
        self.other_thread = ThreadPoolExecutor(1)
        self.levels = [{}]  # The committed state, then that of each open level.
        self.snapshots = []  # Each with the state that it must show.

    def teardown(self):
        self.other_thread.shutdown()
        self.store.close()

    @precondition(lambda self: len(self.levels) < 4)
    @rule()
    def begin(self):
        self.store.transactions.begin()
        self.levels.append(dict(self.levels[-1]))

    @in_transaction
    @rule(entries=st.dictionaries(st.tuples(spaces, keys), st.binary(max_size=2), min_size=1))
    def put(self, entries):
        for place, value in entries.items():
            self.store.put(*place, value)
        self.levels[-1].update(entries)

    @in_transaction
    @rule(space=spaces, key=keys)
    def delete(self, space, key):
        self.store.delete(space, key)
        self.levels[-1].pop((space, key), None)

    @in_transaction
    @rule(space=spaces)
    def drop(self, space):
        self.store.drop(space)
        self.levels[-1] = {at: value for at, value in self.levels[-1].items() if at[0] != space}

    @in_transaction
    @rule()
    def commit(self):
        self.store.transactions.commit()
        del self.levels[-2]

    @in_transaction
    @rule(depth=st.integers(0, 3))
    def rollback(self, depth):
        self.store.transactions.rollback(depth)
        del self.levels[depth + 1 :]

    @precondition(lambda self: self.kind == "file" and self.levels[0])
    @rule()
    def reopen(self):
        self.store.close()
        self.store = open_store(self.kind, self.path)
        del self.levels[1:], self.snapshots[:]

    @rule()
    def take_snapshot(self):
        self.snapshots = [*self.snapshots[-2:], (self.store.snapshot(), dict(self.levels[-1]))]

    @precondition(lambda self: self.levels[0] or self.levels[-1])
    @rule(
        space=spaces,
        low=keys,
        high=st.none() | keys,
        reverse=st.booleans(),
        limit=st.integers(1, 5),
    )
    def read(self, space, low, high, reverse, limit):
        def check(store, model):
            within = [k for s, k in model if s == space and low <= k and (high is None or k < high)]
            first = sorted(within, reverse=reverse)[:limit]
            expected = first, [model[space, key] for key in first], len(within) > limit
            assert store.range(space, low, high, reverse, limit) == expected
            assert store.get(space, low) == model.get((space, low))

        check(self.store, self.levels[-1])
        self.other_thread.submit(check, self.store, self.levels[0]).result()
        for snapshot, model in self.snapshots:
            check(snapshot, model)

    @invariant()
    def this_thread_sees_its_writes_and_another_the_committed_ones(self):
        assert self.store.transactions.depth() == len(self.levels) - 1
        assert contents(self.store) == self.levels[-1]
        assert self.other_thread.submit(contents, self.store).result() == self.levels[0]
        assert all(contents(snapshot) == model for snapshot, model in self.snapshots)


def test_store_behaves_as_the_model(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "MAX_CHILDREN", 4)
    monkeypatch.setattr(file, "SPILL_BYTES", 500)
    paths = (tmp_path / f"{n}.db" for n in count())
    run_state_machine_as_test(
        lambda: StoreModel(kind, next(paths)),
        settings=settings(max_examples=30, stateful_step_count=40),
    )
