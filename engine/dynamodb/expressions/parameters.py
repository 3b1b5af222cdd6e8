"""What the expression parameters of a request ask for, or the legacy parameters in their place.

`read_clauses` checks them and gives `RequestClauses`. The trees are cached by their texts and
placeholder names, so a repeated request pays only for the checks of its values.
"""

import re
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from partiql.engine import limits
from partiql.engine.dynamodb.expressions.legacy import translate_legacy
from partiql.engine.dynamodb.expressions.parsing import PlaceholderBinder, parse_expression
from partiql.engine.dynamodb.key_rules import check_not_stepped_into, query_conditions
from partiql.engine.dynamodb.responses import wants_old_on_failure
from partiql.engine.dynamodb.shapes import wrong_type
from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.expressions.key_predicates import KeyCondition
from partiql.engine.expressions.operands import Check
from partiql.engine.expressions.paths import compile_projection
from partiql.engine.expressions.updates import CompiledUpdate, target_of
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Write, WriteKind, key_write, put_write
from partiql.engine.values import validation
from partiql.engine.values.model import Args, Item, Json, Value
from partiql.engine.values.validation import check_item, check_name_size, check_value, text_size
from partiql.grammar.classic import StartRule
from partiql.grammar.nodes import Action, Arithmetic, Call, Node, Path, Slot, walk

MAX_CACHED = 512

_NAMES = "ExpressionAttributeNames"
_VALUES = "ExpressionAttributeValues"
_STARTS: dict[str, StartRule] = {
    "UpdateExpression": "update",
    "ConditionExpression": "condition",
    "KeyConditionExpression": "condition",
    "FilterExpression": "condition",
    "SearchConditionExpression": "condition",
    "ProjectionExpression": "projection",
}
"""The expressions in the order that they are checked."""
_LISTED_EXPRESSIONS = (
    *("ProjectionExpression", "FilterExpression", "KeyConditionExpression"),
    *("UpdateExpression", "ConditionExpression"),
)
"""The expressions in the order that a message lists them."""
_LEGACY = (
    *("AttributesToGet", "AttributeUpdates", "Expected", "QueryFilter", "ScanFilter"),
    *("ConditionalOperator", "KeyConditions"),
)
_NO_TEXTS = (None,) * len(_STARTS)
_has_none = frozenset((*_STARTS, *_LEGACY, _NAMES, _VALUES)).isdisjoint
_has_no_legacy = frozenset(_LEGACY).isdisjoint
_is_word = re.compile(r"\w+", re.ASCII).fullmatch


class ProjectionClause:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.names = list(dict.fromkeys(path.name for path in paths))
        self.apply = compile_projection(paths)


class UpdateClause(CompiledUpdate):
    """An update, with what UpdateItem needs to size it and to return its targets."""

    def __init__(self, actions: tuple[Action, ...]) -> None:
        super().__init__(actions)
        self.targets = ProjectionClause([target_of(action) for action in actions])
        stored = [action for action in actions if action.verb in ("SET", "ADD")]
        self._slots = [node.slot for node in walk(*stored) if isinstance(node, Slot)]
        self._overhead = 3 + sum(map(_expression_bytes, walk(*actions)))

    def check_size(self, sizes: Sequence[int]) -> None:
        """AWS applies the item size limit to the expression with its values, as to the result."""
        if self._overhead + sum(map(sizes.__getitem__, self._slots)) > limits.MAX_ITEM_BYTES:
            raise ValidationException(validation.UPDATE_TOO_LARGE)


def _expression_bytes(node: Node) -> int:
    """The bytes that a part of an update expression counts for, inferred from AWS-checked tests."""
    match node:
        case Action(verb):
            return 19 if verb in ("SET", "ADD") else 1
        case Path(_, steps):
            return 4 * len(steps) + sum(text_size(p) for p in node.parts if isinstance(p, str))
        case Arithmetic():
            return 49
        case Call():
            return 54
    return 0


class RequestClauses(Struct, frozen=True):
    """Requests may share the trees. `args`, which holds the values, and `sizes` belong to one."""

    update: UpdateClause | None = None
    condition: Predicate | None = None
    """The condition of a write, or the filter of a read."""
    key_conditions: dict[str, KeyCondition] = {}
    projection: ProjectionClause | None = None
    args: Args = ()
    sizes: Sequence[int] = ()
    legacy: bool = False
    containers: Collection[str] = ()
    """The attributes that a path steps into, as `a.b` and `a[0]` do into `a`."""
    checks: Sequence[tuple[str, Check]] = ()
    """The rules that depend on values, each with the member whose expression it checks."""
    names_size: int = 0

    def check_paths(self, table: Table) -> None:
        if self.containers:
            check_not_stepped_into(table, self.containers)

    def project(self, item: Item) -> Item:
        return self.projection.apply(item) if self.projection else item

    def write(self, kind: WriteKind, item: Item, size: int, request: Json, table: Table) -> Write:
        """The write with these clauses. `item` is the whole item of a put, and otherwise a key."""
        if kind == "put":
            write = put_write(table, item, size)
            write.predicate, write.args = self.condition, self.args
        else:
            write = key_write(kind, table, item, "any", self.condition, self.args, self.update)
            if self.update and not self.legacy:
                self.update.check_size(self.sizes)
        self.check_paths(table)
        write.return_old_on_failure = wants_old_on_failure(request)
        return write


_NO_CLAUSES = RequestClauses()
_cache: dict[Hashable, RequestClauses] = {}


def read_clauses(request: Json) -> RequestClauses:
    """Check all that can be checked without the table. The request's shape has been checked."""
    if _has_none(request):
        return _NO_CLAUSES
    texts = tuple(map(request.get, _STARTS))
    args: list[Value] = []
    sizes = []
    if texts == _NO_TEXTS:
        _check_combination(request)
        return _with_trees(_NO_CLAUSES, translate_legacy(request, args), args=args, legacy=True)
    if has_legacy := not _has_no_legacy(request):
        check_not_mixed([request])

    names, values = request.get(_NAMES), request.get(_VALUES)
    if names == {} or values == {}:
        raise ValidationException(f"{_NAMES if names == {} else _VALUES} must not be empty")
    names, values = names or {}, values or {}
    key = texts, tuple(names.items()), tuple(values)
    cached = _cache.get(key)
    names_size = cached.names_size if cached else _check_placeholders(names, values)
    for sent in values.values():
        value, size = check_value(sent)
        args.append(value)
        sizes.append(size)
    if names_size + sum(sizes) > limits.MAX_SUBSTITUTION_BYTES:
        raise ValidationException(f"{_VALUES} exceeds max size")
    if cached is None:
        cached = _bind(request, PlaceholderBinder(names, values, args), names_size)
        # A full cache is emptied. Unlike evicting the oldest, that needs no lock or work on a hit.
        if len(_cache) >= MAX_CACHED:
            _cache.clear()
        if sum(map(len, names.values())) <= limits.MAX_EXPRESSION_BYTES:
            _cache[key] = cached
    else:
        for member, check in cached.checks:
            try:
                check(args)
            except ValidationException as error:
                raise _invalid(member, error) from None
    clauses = replace(cached, args=args, sizes=sizes)
    return _with_trees(clauses, translate_legacy(request, args)) if has_legacy else clauses


def read_action_clauses(action: Json) -> RequestClauses:
    """For an action of a transaction. Without an expression, its placeholders are ignored."""
    if _has_none(action) or tuple(map(action.get, _STARTS)) == _NO_TEXTS:
        return _NO_CLAUSES
    return read_clauses(action)


def _check_combination(request: Json) -> None:
    check_not_mixed([request])
    if all(request.get(member) is None for member in _STARTS):
        for member in (_NAMES, _VALUES):
            if request.get(member) is not None:
                raise ValidationException(f"{member} can only be specified when using expressions")


def read_attributes(request: Json, member: str) -> tuple[Item, int]:
    """A checked item or key, and its size. Parameters that clash come before its faults."""
    try:
        return check_item(request[member])
    except ValidationException:
        _check_combination(request)
        raise


def check_not_mixed(parts: Iterable[Json]) -> None:
    """Refuse legacy parameters beside expressions, in any of the parts of one request."""
    given = {member for part in parts for member, value in part.items() if value is not None}
    legacy = [member for member in _LEGACY if member in given]
    expressions = [member for member in _LISTED_EXPRESSIONS if member in given]
    if "KeyConditions" in legacy and "KeyConditionExpression" not in expressions:
        # `KeyConditions` may go with any other expression (AWS-checked tests).
        legacy.remove("KeyConditions")
    if legacy and expressions:
        raise ValidationException(
            "Can not use both expression and non-expression parameters in the same request: "
            f"Non-expression parameters: {{{', '.join(legacy)}}} "
            f"Expression parameters: {{{', '.join(expressions)}}}"
        )


def _check_placeholders(names: dict[str, str], values: Json) -> int:
    """Returns how many bytes the placeholders take, with the names that they stand for."""
    for member, mark, keys in ((_NAMES, "#", names), (_VALUES, ":", values)):
        for key in keys:
            if not isinstance(key, str):
                raise wrong_type("Map", keys)
            if (size := text_size(key)) > limits.MAX_PLACEHOLDER_BYTES:
                raise ValidationException(
                    f"{member} contains invalid key: The expression attribute map contains a key "
                    f"that is too long; size of key: {size}"
                )
            if not (key.startswith(mark) and _is_word(key, 1)):
                raise ValidationException(
                    f'{member} contains invalid key: Syntax error; key: "{key}"'
                )
    for key, name in names.items():
        if not text_size(name):
            raise ValidationException(
                f"{_NAMES} contains invalid value: Empty attribute name for key {key}"
            )
        check_name_size(name)
    return sum(map(text_size, (*names, *names.values(), *values)))


def _bind(request: Json, binder: PlaceholderBinder, names_size: int) -> RequestClauses:
    trees, checks = {}, []
    for member, start in _STARTS.items():
        if (text := request.get(member)) is not None:
            try:
                trees[member], passed = binder.bind(parse_expression(text, start))
            except ValidationException as error:
                raise _invalid(member, error) from None
            checks += [(member, check) for check in passed]
    binder.check_all_used()
    shared = RequestClauses(containers=binder.containers, checks=checks, names_size=names_size)
    return _with_trees(shared, trees)


def _with_trees(
    clauses: RequestClauses, trees: dict[str, tuple[Any, ...]], **fields: Any
) -> RequestClauses:
    for member, roots in trees.items():
        if member == "UpdateExpression":
            fields["update"] = UpdateClause(roots)
        elif member == "ProjectionExpression":
            fields["projection"] = ProjectionClause(roots)
        elif member == "KeyConditionExpression":
            fields["key_conditions"] = query_conditions(roots[0])
        else:
            fields["condition"] = Predicate(roots[0])
    return replace(clauses, **fields)


def _invalid(member: str, error: ValidationException) -> ValidationException:
    return ValidationException(f"Invalid {member}: {error.message}")
