"""The copy-on-write tree, beside sorted dicts."""

from random import Random

import pytest

from partiql.engine.storage import tree


def check(root, model, pick):
    low, high = sorted(b"%03d" % pick.randrange(400) for _ in range(2))
    limit, reverse = pick.randrange(1, 60), pick.random() < 0.5
    within = sorted((key for key in model if low <= key < high), reverse=reverse)
    expected = within[:limit], [model[key] for key in within[:limit]], len(within) > limit
    assert tree.entries_between(root, low, high, reverse, limit) == expected
    assert tree.find(root, low) == model.get(low)


@pytest.mark.parametrize("first_count", [0, 1, 4, 5, 17, 65, 300])
def test_every_version_keeps_its_entries(first_count, monkeypatch):
    monkeypatch.setattr(tree, "MAX_CHILDREN", 4)
    pick = Random(first_count)
    model = {b"%03d" % n: b"built" for n in range(first_count)}
    root, versions = tree.build([(list(model), list(model.values()))]), []
    for round in range(60):
        versions.append((root, dict(model)))
        edit, share_deleted = object(), 0.2 if round < 20 else 1 if round < 50 else 0
        for _ in range(pick.randrange(150)):
            key = b"%03d" % pick.randrange(400)
            value = None if pick.random() < share_deleted else bytes(pick.randrange(4))
            root = tree.assign(root, key, value, edit)
            model.pop(key, None) if value is None else model.update({key: value})
    for root, model in versions:
        keys = sorted(model)
        values = [model[key] for key in keys]
        assert tree.entries_between(root, b"", None, False, 1000) == (keys, values, False)
        assert root.size == tree.build([(keys, values)]).size
        for _ in range(5):
            check(root, model, pick)
