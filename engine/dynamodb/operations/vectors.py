"""SearchVectors. The rules for its condition are those of AWS's Developer Guide."""

from collections.abc import Iterator

from partiql.engine.dynamodb.expressions.parameters import RequestClauses, read_clauses
from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.limits import LEAST_VECTOR_BYTES, MAX_BATCH_RESPONSE_BYTES, MAX_TOP_K
from partiql.engine.tables.arns import table_name_of
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Table, VectorIndex
from partiql.engine.tables.vectors import Match, Search, as_compared, pack, unpack
from partiql.engine.values.model import Args, Item, Json, Value, type_of
from partiql.engine.values.validation import STORED, check_item, check_values
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Node, Parameter, Path, all_of, conjuncts, walk

_CONDITION = "SearchConditionExpression"
_TESTS = nodes.Compare | nodes.Between | nodes.In | nodes.Call


def search_vectors(backend: LocalBackend, request: Json) -> Json:
    name = table_name_of(request["TableName"])
    if (count := int(request["TopK"])) > MAX_TOP_K:
        raise ValidationException(
            f"Provided TopK value '{count}' is out of valid range. The value must be between 1 "
            f"and {MAX_TOP_K} inclusive"
        )
    vector = _search_vector(request["SearchVector"])
    clauses = read_clauses(request)
    condition = clauses.condition.condition if clauses.condition else None
    if fault := next(_expression_faults(condition), None):
        raise ValidationException(f"Invalid {_CONDITION}: {fault}")
    with backend.snapshot() as view:
        search = _plan(view.describe(name), request["IndexName"], vector, count, clauses)
        matches = view.reader.search(view.store, view.vector_cache, search)
    items = [_result_item(search.index, match, clauses) for match in matches]
    size = sum(match.size for match in matches)
    if size > MAX_BATCH_RESPONSE_BYTES < sum(check_item(item)[1] for item in items):
        raise ValidationException(
            "The search results exceed 16 MB: lower TopK, or ask for fewer attributes"
        )
    results = [{"Item": i, "Score": match.score} for i, match in zip(items, matches, strict=True)]
    response: Json = {"SearchResults": results}
    if request.get("ReturnConsumedCapacity") in ("TOTAL", "INDEXES"):
        # This is an estimate: AWS's own figure differs between equal calls (recorded).
        consumed = float(max(size, LEAST_VECTOR_BYTES))
        response["ConsumedCapacity"] = {"VectorSearchRequestBytes": consumed}
    return response


def _search_vector(elements: list[Value]) -> tuple[float, ...]:
    try:
        packed = pack(check_values(elements, STORED)[0])
    except ValidationException:
        packed = None
    if packed is None:
        raise ValidationException(
            "Search vector contains invalid values. All values in the search vector must be a "
            "32-bit floating-point number attribute"
        )
    return unpack(packed)


def _plan(
    table: Table, name: str, vector: tuple[float, ...], count: int, clauses: RequestClauses
) -> Search:
    if (index := table.vector_index(name)) is None:
        raise ValidationException(f"The table does not have the specified index: {name}")
    if len(vector) != index.dimensions:
        raise ValidationException(
            f"Input search vector dimension {len(vector)} does not match vector index dimension "
            f"{index.dimensions}"
        )
    condition = clauses.condition.condition if clauses.condition else None
    on_hash = _hash_test(index, condition)
    for test in _tests(condition):
        _check_attribute(index, test, clauses.args)

    key = {_attribute(on_hash): _values(on_hash, clauses.args)[0]} if on_hash else {}
    rest = all_of([term for term in conjuncts(condition) if term is not on_hash])
    args = [*map(as_compared, clauses.args)]
    return Search(table, index, key, vector, count, Predicate(rest), args)


def _tests(condition: Expr | None) -> list[Node]:
    """The comparisons and calls that AND, OR and NOT combine."""
    return [node for node in walk(condition) if isinstance(node, _TESTS)]


def _attribute(test: Node) -> str:
    return nodes.attribute_names(test)[0]


def _values(test: Node, args: Args) -> list[Value]:
    return [args[node.slot] for node in walk(test) if isinstance(node, Parameter)]


def _expression_faults(condition: Expr | None) -> Iterator[str]:
    tests = _tests(condition)
    for call in tests:
        if isinstance(call, nodes.Call) and not call.name.endswith("_exists"):
            yield f"The function is not allowed in a search condition; function: {call.name}"
    for test in tests:
        paths = [node for node in walk(test) if isinstance(node, Path)]
        if any(path.steps for path in paths):
            yield f"{_CONDITION} cannot have conditions on nested attributes"
        if isinstance(test, nodes.In) and nodes.attribute_names(test.choices):
            yield (
                "The IN operator list must contain only expression attribute values (:value), "
                "not attribute names"
            )
        if isinstance(test, nodes.Between) and nodes.attribute_names(test.low, test.high):
            yield (
                "The BETWEEN operator bounds must be expression attribute values (:value), not "
                "attribute names"
            )
        if len(paths) != 1:
            used = "Multiple attribute names" if paths else "No attribute name"
            yield f"Invalid condition in {_CONDITION}: {used} used in one condition"


def _hash_test(index: VectorIndex, condition: Expr | None) -> Node | None:
    """The one equality that chooses the partition, if the index has partitions."""
    if not index.partition:
        return None
    if condition is None:
        raise ValidationException(f"{_CONDITION} must be provided when SearchSchema has a HASH key")
    (name,) = index.key_names
    if not (tests := [test for test in _tests(condition) if _attribute(test) == name]):
        raise ValidationException(
            f"{_CONDITION} must have all HASH attributes in configured SearchSchema"
        )
    for test in tests:
        if _operator(test) != "=" or not any(test is term for term in conjuncts(condition)):
            raise ValidationException(
                f"{_CONDITION} must use = on the HASH attribute, not inside OR or NOT; "
                f"HASH attribute: {name}"
            )
    if len(tests) > 1:
        raise ValidationException(
            f"{_CONDITION} must contain only one condition on the HASH attribute; to search more "
            "than one HASH value, make one SearchVectors call for each value"
        )
    return tests[0]


def _operator(test: Node) -> str:
    return test.operator if isinstance(test, nodes.Compare) else type(test).__name__.upper()


def _check_attribute(index: VectorIndex, test: Node, args: Args) -> None:
    name, operator = _attribute(test), _operator(test)
    if (declared := next((a.type for a in index.search_schema if a.name == name), None)) is None:
        raise ValidationException(
            f"{_CONDITION} must not contain any attributes that is not in SearchSchema. "
            f"Invalid attribute: {name}"
        )
    if operator in ("<", "<=", ">", ">=", "BETWEEN") and declared != "N":
        raise ValidationException(
            f"{_CONDITION} allows this operator only on Number (N) attributes; "
            f"operator: {operator}, attribute: {name}, attribute type: {declared}"
        )
    for value in _values(test, args):
        if declared not in value:
            raise ValidationException(
                f"Type of '{name}' attribute in {_CONDITION} ({type_of(value)}) does not match "
                f"type in search schema ({declared})"
            )


def _result_item(index: VectorIndex, match: Match, clauses: RequestClauses) -> Item:
    """The vector is left out unless it is asked for, and is then the 32-bit copy (recorded)."""
    item = dict(match.entry)
    packed = item.pop(index.attribute)["B"]
    if clauses.projection and index.attribute in clauses.projection.names:
        from partiql.engine.tables.vector_matrix import shortest_decimals

        item[index.attribute] = {"L": [{"N": text} for text in shortest_decimals(packed)]}
    return clauses.project(item)
