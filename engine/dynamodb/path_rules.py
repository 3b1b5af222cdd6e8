"""What a filter, a projection or a path may name, once the table and the index are known.

PartiQL and the classic API refuse the same things here, in the same words.
"""

from collections.abc import Collection

from partiql.engine.errors import ValidationException, invalid
from partiql.engine.tables.schema import Index, Table

PATH_INTO_KEY = (
    "Key attributes must be scalars; list random access '[]' and map lookup '.' are not allowed: "
)


def check_no_path_into_keys(table: Table, containers: Collection[str]) -> None:
    """Refuse a classic path such as `pk.part`. `containers` are the attributes stepped into."""
    for index in (table.primary, *table.indexes):
        for name in filter(containers.__contains__, index.key_names):
            raise ValidationException(
                f"{PATH_INTO_KEY}{'IndexKey' if index.name else 'Key'}: {name}"
            )


def key_in_filter(key: str, member: str = "Filter Expression") -> ValidationException:
    return ValidationException(
        f"{member} can only contain non-primary key attributes: Primary key attribute: {key}"
    )


def unprojected_in_filter(
    table: Table, index: Index, names: list[str]
) -> ValidationException | None:
    """The refusal of a keyed read that filters on more than its index holds. A scan may do so."""
    if lacking := table.unprojected(index, names):
        return invalid(
            f"Secondary index {index.name} does not project one or more filter attributes: "
            f"[{', '.join(lacking)}]"
        )
    return None


def not_projected(index: Index, lacking: list[str]) -> ValidationException:
    return invalid(f"Global secondary index {index.name} does not project [{', '.join(lacking)}]")
