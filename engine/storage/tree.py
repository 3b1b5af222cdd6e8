"""A copy-on-write B+tree of byte keys.

Each writer has an `edit` token, which is any new object. It changes in place the nodes that carry
its token, and copies any other node before changing it. So once a writer has given up its token,
the root is an immutable version of the tree, which any thread may read without a lock. The root's
token then also serves as the name of that version.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from partiql.engine.storage.store import EntryBatch

# A write copies one node on each level, so wider nodes make single writes slower.
MAX_CHILDREN = 64
# What Python spends on an entry besides its bytes: two object headers and two pointers.
ENTRY_OVERHEAD = 82


class TreeNode(Struct, gc=False):
    """A leaf has a value for each key. A branch has one more child than keys, and each of its
    keys is the lowest that the following child may hold."""

    keys: list[bytes]
    children: list[Any]
    is_branch: bool
    edit: object
    size: int = 0
    """In a root, about how many bytes of memory the tree takes."""
    shares_keys: bool = False
    """Most writes leave a node's keys alone, so a copy borrows the list until it must change it."""


EMPTY = TreeNode([], [], False, object())


def build(batches: Iterable[tuple[list[bytes], list[bytes]]]) -> TreeNode:
    """A tree of keys and values that come in key order."""
    keys: list[bytes] = []
    children: list[Any] = []
    for some_keys, values in batches:
        keys += some_keys
        children += values
    size = sum(map(len, keys)) + sum(map(len, children)) + ENTRY_OVERHEAD * len(keys)
    # In full nodes, the first insert into each would split it.
    is_branch, width = False, MAX_CHILDREN * 2 // 3
    while len(children) > MAX_CHILDREN:
        starts = range(0, len(children), width)
        # A branch leaves out the lowest key of its first child.
        children = [
            TreeNode(keys[at + is_branch : end], children[at:end], is_branch, None)
            for at in starts
            for end in [at + width]
        ]
        keys, is_branch = keys[::width], True
    return TreeNode(keys[is_branch:], children, is_branch, object(), size)


def find(node: TreeNode, key: bytes) -> bytes | None:
    while node.is_branch:
        node = node.children[bisect_right(node.keys, key)]
    at = bisect_right(keys := node.keys, key) - 1
    return node.children[at] if at >= 0 and keys[at] == key else None


def count(node: TreeNode) -> int:
    return sum(map(count, node.children)) if node.is_branch else len(node.keys)


def entries_between(
    root: TreeNode, low: bytes, high: bytes | None, reverse: bool, limit: int
) -> EntryBatch:
    """The first `limit` entries with `low <= key < high`."""
    keys: list[bytes] = []
    values: list[bytes] = []
    stack = [root]
    while stack and len(keys) <= limit:
        node = stack.pop()
        own = node.keys
        stop = len(own) if high is None else bisect_left(own, high)
        if node.is_branch:
            within = node.children[bisect_right(own, low) : stop + 1]
            stack += within if reverse else reversed(within)
        else:
            start = bisect_left(own, low)
            keys += reversed(own[start:stop]) if reverse else own[start:stop]
            values += reversed(node.children[start:stop]) if reverse else node.children[start:stop]
    more = len(keys) > limit
    del keys[limit:], values[limit:]
    return keys, values, more


def assign(root: TreeNode, key: bytes, value: Any, edit: object) -> TreeNode:
    """Set a key's value, or remove the key if the value is None. Returns the new root.

    If this raises, the nodes that carry `edit` may be damaged. No other node is touched.
    """
    if root.edit is not edit:
        root = TreeNode(root.keys, root.children[:], root.is_branch, edit, root.size, True)
    node = root
    while node.is_branch:
        at = bisect_right(node.keys, key)
        siblings = node.children
        node = siblings[at]
        if node.edit is not edit:
            node = siblings[at] = TreeNode(
                node.keys, node.children[:], node.is_branch, edit, 0, True
            )
    keys, values = node.keys, node.children
    at = bisect_left(keys, key)
    if at == len(keys) or keys[at] != key:
        if value is None:
            return root
        _own_keys(node).insert(at, key)
        values.insert(at, value)
        root.size += len(key) + len(value) + ENTRY_OVERHEAD
        return _split(root, node, _path(root, key)) if len(values) > MAX_CHILDREN else root
    if value is not None:
        root.size += len(value) - len(values[at])
        values[at] = value
        return root
    root.size -= len(key) + len(values[at]) + ENTRY_OVERHEAD
    del _own_keys(node)[at], values[at]
    return root if values else _prune(root, _path(root, key))


def _path(node: TreeNode, key: bytes) -> list[tuple[TreeNode, int]]:
    """Each branch above a key's leaf, with the position of the child that leads to it."""
    path = []
    while node.is_branch:
        path.append((node, at := bisect_right(node.keys, key)))
        node = node.children[at]
    return path


def _own_keys(node: TreeNode) -> list[bytes]:
    if node.shares_keys:
        node.keys, node.shares_keys = node.keys[:], False
    return node.keys


def _split(root: TreeNode, node: TreeNode, path: list[tuple[TreeNode, int]]) -> TreeNode:
    """Halve a node that is too full, and then each ancestor that overflows in turn."""
    half = MAX_CHILDREN // 2
    while len(node.children) > MAX_CHILDREN:
        keys = node.keys
        right = TreeNode(keys[half:], node.children[half:], node.is_branch, node.edit)
        cut = half - 1 if node.is_branch else half
        divider = keys[cut]
        del keys[cut:], node.children[half:]
        if not path:
            return TreeNode([divider], [node, right], True, node.edit, root.size)
        node, at = path.pop()
        _own_keys(node).insert(at, divider)
        node.children.insert(at + 1, right)
    return root


def _prune(root: TreeNode, path: list[tuple[TreeNode, int]]) -> TreeNode:
    """Unlink an empty leaf. As in most databases, nodes that are only sparse are not merged."""
    for node, at in reversed(path):
        del node.children[at]
        if node.children:
            del _own_keys(node)[max(at - 1, 0)]
            return root
    return EMPTY
