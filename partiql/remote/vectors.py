"""The nearest items of a remote table, by SearchVectors."""

from collections.abc import Callable
from decimal import Decimal

from partiql.engine.errors import ValidationException
from partiql.engine.limits import MAX_TOP_K
from partiql.engine.tables.vectors import Search
from partiql.engine.values.model import Item, Json
from partiql.engine.values.numbers import number_text
from partiql.engine.values.validation import check_item


def search_request(search: Search) -> Json:
    """It asks for keys alone: the index has neither the exact vector nor, maybe, all attributes."""
    names = {f"#k{n}": name for n, name in enumerate(search.table.primary.key_names)}
    request: Json = {
        "TableName": search.table.name,
        "IndexName": search.index.name,
        "SearchVector": [{"N": number_text(Decimal(repr(each)))} for each in search.vector],
        "TopK": MAX_TOP_K,
        "ProjectionExpression": ", ".join(names),
        "ExpressionAttributeNames": names,
    }
    for name, value in search.partition.items():
        names["#hash"] = name
        request["SearchConditionExpression"] = "#hash = :hash"
        request["ExpressionAttributeValues"] = {":hash": value}
    return request


def first_passing(
    search: Search, response: Json, lookup: Callable[[list[Item]], list[Item]]
) -> list[Item]:
    """Fetch the results in order, until enough of them pass the statement's condition."""
    keys = [check_item(result["Item"])[0] for result in response["SearchResults"]]
    found: list[Item] = []
    for start in range(0, len(keys), search.count):
        found += search.predicate.passing(lookup(keys[start : start + search.count]), search.args)
        if len(found) >= search.count:
            return found
    if len(keys) == MAX_TOP_K:
        raise ValidationException(
            f"A remote vector index gives only its {MAX_TOP_K} nearest items. {len(found)} of them "
            f"match, and {search.count} are wanted"
        ).at(None, "Lower the LIMIT, or read the table instead of the index.")
    return found
