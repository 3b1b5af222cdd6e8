"""Rules of DynamoDB's PartiQL that the conformance cases leave out."""

import pytest

import partiql
from tests.dynamodb.app_table import nested

MALFORMED = "Statement wasn't well formed, can't be processed: "
WHERE = "SELECT sk FROM tbl WHERE "
KEY = "pk = 'a' AND sk = 1"
FIRST = "Validation failed in TransactStatements[0]: "
SIXTY_BY_SIXTY = f"pk IN {[str(n) for n in range(60)]} AND sk IN {list(range(60))}"


@pytest.fixture
def db():
    with partiql.connect() as database:
        database.sql("CREATE TABLE tbl (pk STRING, sk NUMBER, PRIMARY KEY (pk, sk))")
        database.sql("CREATE TABLE other (pk STRING PRIMARY KEY)")
        database.execute_statement("INSERT INTO tbl VALUE {'pk': 'a', 'sk': 1, 'x': 1}")
        yield database


def entries(*statements):
    return [{"Statement": statement} for statement in statements]


def refusal(operation, **request):
    with pytest.raises(partiql.DynamoDBError) as caught:
        operation(**request)
    return caught.value.response["Error"]["Message"]


@pytest.mark.parametrize(
    ("statement", "start"),
    [
        ("DROP TABLE tbl", "Unsupported operation: DropTable"),
        (WHERE + "x IS STRING(3)", MALFORMED),
        (WHERE + "x NOT", MALFORMED + "Unexpected token after expression"),
        (WHERE + "exists = 1", MALFORMED + "Unexpected keyword"),
        (WHERE + "@value = 1", MALFORMED),
        (WHERE + "m.@k = 1", MALFORMED + "Invalid path dot component"),
        ("INSERT INTO tbl (a, value) VALUES (1, 2)", MALFORMED + "Unexpected keyword"),
        ("INSERT INTO tbl;", MALFORMED + "Unexpected term"),
        ("INSERT INTO tbl VALUE {'a': 1e200, 'a': 1}", "Number overflow"),
        ("INSERT INTO tbl VALUE {'a': 1, 'a': 1e200}", "Duplicate keys in tuple"),
        (WHERE + "x = 1 AND " * 151 + "x < true", "The expression contains too many operators"),
        (WHERE + "x < true" + " AND x = 1" * 151, "Incorrect operand type"),
        (WHERE + SIXTY_BY_SIXTY, "Too many decomposed read operations"),
    ],
    ids=lambda text: text[-40:],
)
def test_statement_is_refused(db, statement, start):
    assert refusal(db.execute_statement, Statement=statement).startswith(start)


def test_unkeyed_branch_after_thousands_of_keyed_ones_makes_a_scan(db):
    found = db.execute_statement(f"{WHERE}{SIXTY_BY_SIXTY} OR x = 1")
    assert found["Items"] == [{"sk": {"N": "1"}}]


@pytest.mark.parametrize(
    ("statement", "start"),
    [
        (WHERE + "pk = 1", FIRST + "Select statements within"),
        (WHERE + "pk = 1 AND sk = 1 AND x = 1", FIRST + "Select statements within"),
        (WHERE + "pk = 'a' AND sk >= 1", FIRST + "Select statements within"),
        (WHERE + KEY + " AND sk = 2", FIRST + "Select statements within"),
        (WHERE + "pk = 1 AND sk = 1", "Transaction cancelled"),
        (WHERE + "pk = '' AND sk = 1", "One or more parameter values are not valid"),
        (f"EXISTS({WHERE}{KEY} AND pk = 'a')", FIRST + "EXISTS() must contain"),
        (f"EXISTS({WHERE}{KEY} AND x = 1 ORDER BY y)", FIRST + "EXISTS() must contain"),
        (f"EXISTS({WHERE}{KEY} AND pk = 'b')", "Transaction cancelled"),
    ],
)
def test_transaction_judges_form_before_key_values(db, statement, start):
    message = refusal(db.execute_transaction, TransactStatements=entries(statement))
    assert message.startswith(start)


def test_batch_capacity_lists_tables_by_first_use_even_if_that_failed(db):
    statements = entries(
        "UPDATE tbl SET x = 2 WHERE pk = 'absent' AND sk = 1",
        "INSERT INTO other VALUE {'pk': 'a'}",
        f"UPDATE tbl SET x = 2 WHERE {KEY}",
    )
    response = db.batch_execute_statement(Statements=statements, ReturnConsumedCapacity="TOTAL")
    assert response["ConsumedCapacity"] == [
        {"TableName": "tbl", "CapacityUnits": 2.0},
        {"TableName": "other", "CapacityUnits": 1.0},
    ]


def test_an_inserted_parameter_that_is_just_too_deep_has_the_short_message(db):
    insert = {"Statement": "INSERT INTO other VALUE {'pk': 'a', 'v': ?}"}
    message = refusal(db.execute_statement, **insert, Parameters=[nested(32)])
    assert message == "Nesting Levels have exceeded supported limits"
