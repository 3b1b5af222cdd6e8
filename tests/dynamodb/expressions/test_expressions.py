import pytest

from partiql.engine.dynamodb.expressions import parameters
from partiql.grammar.parser import load_parser
from partiql.grammar.tokens import grammar_text
from tests.dynamodb.app_table import KEY, ONE, STORED, nested, plain, refusal, stored, values

VALUES = values(n=1, big=9, s="x", t=True, l=[1])["ExpressionAttributeValues"]
MISUSED = "The function is not allowed to be used this way in an expression; function: "
TYPE = "Incorrect operand type for operator or function; operator"
NEEDS_PATH = "Operator or function requires a document path; operator or function: "
UNDEFINED = "An expression attribute value used in expression is not defined; attribute value: "
PATHS = "with each other; must remove or rewrite one of these paths; path one: "


def using(text):
    used = {key: value for key, value in VALUES.items() if key in text}
    return {"ExpressionAttributeValues": used or None}


def syntax(token, near):
    return f'Syntax error; token: "{token}", near: "{near}"'


def test_the_grammar_has_no_conflicts(monkeypatch):
    monkeypatch.setattr("partiql.grammar.parser._cache_file", lambda name: False)
    starts = ["condition", "projection", "update"]
    strict = load_parser("classic", grammar_text("classic"), start=starts, strict=True)
    assert strict.parse("a = b", "condition")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("!!!", syntax("!", "!!")),
        (" ", syntax("<EOF>", "")),
        ("a = 1", syntax("1", "= 1")),
        ("a = :n ORder = :n", syntax("ORder", ":n ORder =")),
        ("a[-1] = :n", syntax("-", "[-1")),
        ("a = :n + :n", syntax("+", ":n + :n")),
        ("é = :n", syntax("é", "é =")),
        ("((a = b)) AND", syntax("<EOF>", "AND")),
        (
            "a" * 4097,
            "Expression size has exceeded the maximum allowed size;",
        ),
        ("a = b AND ((nope(c)))", "The expression has redundant parentheses;"),
        ("((a)) = b", "The expression has redundant parentheses;"),
        ("size(year) OR Contains(a, b)", "Invalid function name; function: Contains"),
        ("size(year)", f"{MISUSED}size"),
        ("NOT size(a)", f"{MISUSED}size"),
        ("contains(a, b) = c", f"{MISUSED}contains"),
        ("if_not_exists(a, b) = c", f"{MISUSED}if_not_exists"),
        (":u = a.yEar", "Attribute name is a reserved keyword; reserved keyword: yEar"),
        (
            "a" + ".a[0]" * 16 + " = b",
            "The document path has too many nesting levels; nesting levels: 33",
        ),
        ("a = :u AND a < :t", f"{UNDEFINED}:u"),
        ("a < :t AND a = :u", f"{TYPE} or function: <, operand type: BOOL"),
        ("a BETWEEN :l AND :l", f"{TYPE} or function: BETWEEN, operand type: L"),
        ("attribute_exists(:n)", f"{NEEDS_PATH}attribute_exists"),
        (
            "attribute_type(:n, a)",
            "The second operand must be an expression attribute value; "
            "operator or function: attribute_type",
        ),
        ("size(size(a)) = b", f"{TYPE} or function: size, operand type: N"),
        ("a[2147483648] = b", "List index is not within the allowable range; index: [2147483648]"),
        (
            "contains(a)",
            "Incorrect number of operands for operator or function; operator or function: "
            "contains, number of operands: 1",
        ),
        (
            "attribute_type(a, :s)",
            "Invalid attribute type name found; type: x, valid types: "
            "{S,SS,N,NS,B,BS,BOOL,NULL,L,M}",
        ),
        (
            "a BETWEEN :big AND :n",
            "The BETWEEN operator requires upper bound to be greater than or equal to lower bound; "
            "lower bound operand: AttributeValue: {N:9}, "
            "upper bound operand: AttributeValue: {N:1}",
        ),
        (
            "a=b OR(a=b AND(" * 200 + "a=b" + "))" * 200,
            "The expression contains too many operators; operator count: 301",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_refused_conditions(app, text, message):
    got = refusal(app.scan, TableName="absent", FilterExpression=text, **using(text))
    assert got == f"Invalid FilterExpression: {message}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SET _x = :n", syntax("_", "SET _x")),
        ("ſET a = :n", syntax("ſ", "ſET")),
        ("SET a = b + c + d", syntax("+", "c + d")),
        ("ADD a b", syntax("b", "a b")),
        ("a" * 4097, "Expression size has exceeded the maximum allowed size;"),
        ("SET a = ((b + c))", "The expression has redundant parentheses;"),
        ("SET a = size(b)", "The function is not allowed in an update expression; function: size"),
        (
            "remove #u REMOVE b",
            'The "REMOVE" section can only be used once in an update expression;',
        ),
        ("SET a = :n, a = :u", f"{UNDEFINED}:u"),
        (
            "SET l[0] = :s + :s REMOVE l",
            f"Two document paths overlap {PATHS}[l, [0]], path two: [l]",
        ),
        ("REMOVE a.b, a[0]", f"Two document paths conflict {PATHS}[a, b], path two: [a, [0]]"),
        ("SET a = if_not_exists(:n, a)", f"{NEEDS_PATH}if_not_exists"),
        ("SET a = a - :s", f"{TYPE} or function: -, operand type: S"),
        ("SET a = list_append(a, :n)", f"{TYPE} or function: list_append, operand type: N"),
        ("ADD a :l", f"{TYPE}: ADD, operand type: LIST, typeSet: ALLOWED_FOR_ADD_OPERAND"),
        (
            "DELETE a :n",
            f"{TYPE}: DELETE, operand type: NUMBER, typeSet: ALLOWED_FOR_ADD_OPERAND",
        ),
        (
            "SET " + ",".join(f"a{n}=b+c" for n in range(301)),
            "The expression contains too many operators; operator count: 301",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_refused_updates(app, text, message):
    got = refusal(
        app.update_item, TableName="absent", Key=KEY, UpdateExpression=text, **using(text)
    )
    assert got == f"{ONE}Invalid UpdateExpression: {message}"


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("n > :n or n < :n And n = :big", True),
        ("(n > :n or n < :n) And n = :big", False),
        ("not n > :n AND n = :big", False),
        ("(n) between (:n) and :big", True),
        ("size(l) in (:n, size(ss))", True),
        ("\tm . k\n=\r\n:n", True),
        ("m" + ".k" * 31 + " <> :n", True),
        ("NOT " * 299 + "n = :n", True),
        ("NOT(" * 298 + "n = :n" + ")" * 298, False),
        ("NOT(n=:n OR " * 99 + "n=:n" + ")" * 99, True),
        ("(" * 149 + "n=:n" + ") OR n>:n" * 149, True),
        ("n=:n OR(n>:n AND(" * 74 + "n>:n" + "))" * 74, True),
    ],
    ids=lambda text: str(text)[:30],
)
def test_accepted_conditions(app, text, matches):
    assert app.scan(TableName="app", FilterExpression=text, **using(text))["Count"] == matches


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("set n = (n - :n)", {"n": 4}),
        ("SET c = (if_not_exists(c, :big)) + :n", {"c": 10}),
        ("add n :n set l = list_append(:l, if_not_exists(l, :l))", {"n": 6, "l": [1, 1, 2]}),
    ],
)
def test_accepted_updates(app, text, changes):
    app.update_item(TableName="app", Key=KEY, UpdateExpression=text, **using(text))
    assert stored(app) == [STORED | changes]


@pytest.mark.parametrize(
    ("names", "sent", "message"),
    [
        ({"a": "a"}, None, 'ExpressionAttributeNames contains invalid key: Syntax error; key: "a"'),
        (None, {":": {}}, 'ExpressionAttributeValues contains invalid key: Syntax error; key: ":"'),
        ({"#" + "a" * 255: "a"}, None, "a key that is too long; size of key: 256"),
        ({"#a": ""}, None, "contains invalid value: Empty attribute name for key #a"),
        (None, {}, "ExpressionAttributeValues must not be empty"),
        (None, {":v": {"N": "x"}}, "The parameter cannot be converted to a numeric value: x"),
        (None, {":v": nested(33)}, "nested levels beyond supported limit"),
        ({"#a": "a", "#b": "b"}, VALUES, "Names unused in expressions: keys: {#a, #b}"),
    ],
)
def test_refused_placeholders(app, names, sent, message):
    given = {"ExpressionAttributeNames": names, "ExpressionAttributeValues": sent}
    assert refusal(app.scan, TableName="app", FilterExpression="a = b", **given).endswith(message)


def test_a_cached_expression_takes_each_requests_names_and_values(app):
    def scan(name, **given):
        names = {"ExpressionAttributeNames": {"#a": name}}
        text = "#a BETWEEN :lo AND :hi"
        return app.scan(TableName="app", FilterExpression=text, **names, **values(**given))

    assert plain(scan("n", lo=1, hi=9)["Items"]) == [STORED]
    assert plain(scan("n", hi=9, lo=1)["Items"]) == [STORED]
    assert scan("n", lo=6, hi=9)["Items"] == scan("s", lo=1, hi=9)["Items"] == []
    assert refusal(scan, name="n", lo=9, hi=1).startswith("Invalid FilterExpression: The BETWEEN")


def test_the_cache_is_bounded(app, monkeypatch):
    monkeypatch.setattr(parameters, "MAX_CACHED", 4)
    for n in range(10):
        app.scan(TableName="app", ProjectionExpression=f"bounded{n}")
        assert 0 < len(parameters._cache) <= 4
