"""The recipe service of recipes.sql, through DynamoDB's three PartiQL operations."""

import partiql


def statement(text: str, *values: object) -> dict:
    return {"Statement": text, "Parameters": [partiql.from_python(value) for value in values]}


def select(text: str, *values: object) -> list[dict]:
    response = partiql.execute_statement(**statement(text, *values))
    return [partiql.item_to_python(item) for item in response["Items"]]


def like(user: str, recipe: str) -> None:
    """Add a favourite, but only for a recipe that exists."""
    exists = "EXISTS(SELECT * FROM app WHERE pk = ? AND sk = 'details' AND title IS NOT MISSING)"
    partiql.execute_transaction(
        TransactStatements=[
            statement(exists, recipe),
            statement("INSERT INTO app VALUE {'pk': ?, 'sk': ?}", user, f"favorites#{recipe}"),
        ]
    )


partiql.default_database().sql(
    "CREATE TABLE app (pk STRING, sk STRING, PRIMARY KEY (pk, sk), GLOBAL INDEX inverse (sk, pk))"
)

USER = "INSERT INTO app VALUE {'pk': ?, 'sk': 'profile', 'name': ?, 'city': ?}"
RECIPE = "INSERT INTO app VALUE {'pk': ?, 'sk': 'details', 'title': ?, 'minutes': ?}"
partiql.batch_execute_statement(
    Statements=[
        statement(USER, "users#1", "Hana", "京都"),
        statement(USER, "users#2", "Omar", "Leeds"),
        statement(RECIPE, "recipes#1", "肉じゃが", 40),
        statement(RECIPE, "recipes#2", "親子丼", 20),
        statement(RECIPE, "recipes#3", "Shakshuka", 25),
    ]
)

print("A user:", select("SELECT * FROM app WHERE pk = ? AND sk = 'profile'", "users#1"))

TITLE = "SELECT title FROM app WHERE pk = ? AND sk = 'details'"
batch = partiql.batch_execute_statement(
    Statements=[statement(TITLE, "recipes#1"), statement(TITLE, "recipes#2")]
)
print("Two recipes:", [entry["Item"]["title"]["S"] for entry in batch["Responses"]])

for number in (1, 2, 3):
    like("users#1", f"recipes#{number}")
like("users#2", "recipes#2")
partiql.execute_statement(
    **statement("DELETE FROM app WHERE pk = ? AND sk = ?", "users#1", "favorites#recipes#3")
)
try:
    like("users#2", "recipes#99")
except partiql.TransactionCanceledException as error:
    print("No such recipe:", [reason["Code"] for reason in error.response["CancellationReasons"]])

FAVORITES = "SELECT sk FROM app WHERE pk = ? AND begins_with(sk, 'favorites#')"
print("Favourites of users#1:", select(FAVORITES, "users#1"))

FANS = """SELECT pk FROM "app"."inverse" WHERE sk = ? AND begins_with(pk, 'users#')"""
print("Who likes recipes#2:", select(FANS, "favorites#recipes#2"))
