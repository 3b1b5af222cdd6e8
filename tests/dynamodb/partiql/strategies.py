"""Items and DynamoDB conditions over a small domain, so that conditions often hit."""

from hypothesis import strategies as st

import partiql

TABLE = """CREATE TABLE app (pk STRING, sk NUMBER, g STRING, h NUMBER, PRIMARY KEY (pk, sk),
    LOCAL INDEX by_h (pk, h), GLOBAL INDEX by_g (g, h),
    GLOBAL INDEX inverse (sk, pk) PROJECT KEYS)"""
KEYS = {"app": ("pk", "sk"), "app.by_h": ("pk", "h"), "app.by_g": ("g", "h")}

texts = st.sampled_from(["a", "ab", "b", "a\0", "😀"])
numbers = st.sampled_from([-10, -1.5, 0, 1, 2, 10])
DOMAINS = {"pk": texts, "g": texts, "sk": numbers, "h": numbers, "x": texts | numbers}
items = st.fixed_dictionaries(
    {name: DOMAINS[name] for name in ("pk", "sk")},
    optional={name: DOMAINS[name] for name in ("g", "h", "x")},
)


def database(rows):
    db = partiql.connect()
    db.sql(TABLE)
    db.sql("UPSERT INTO app VALUE ?", [rows])
    return db


def literal(value):
    return f"'{value}'" if isinstance(value, str) else str(value)


@st.composite
def predicates(draw, name):
    one, two = sorted(
        draw(st.tuples(DOMAINS[name], DOMAINS[name])), key=lambda v: (str(type(v) is str), v)
    )
    operator = draw(st.sampled_from(["=", "<", "<=", ">", ">=", "<>"]))
    forms = [f"{name} {operator} {literal(one)}", f"{literal(one)} {operator} {name}"]
    forms += [f"{name} IN [{literal(one)}, {literal(two)}]", f"{name} IS MISSING"]
    forms += [f"{name} BETWEEN {literal(one)} AND {literal(two)}"]
    forms += [f"begins_with({name}, {literal(one)})"] * isinstance(one, str)
    return draw(st.sampled_from(forms))


@st.composite
def conditions(draw, partition, sort):
    """Mostly keyed branches, with the odd term that makes DynamoDB scan."""

    def branch():
        terms = [f"{partition} = {literal(draw(DOMAINS[partition]))}"]
        for name in draw(st.lists(st.sampled_from([sort, sort, "x", partition]), max_size=2)):
            terms.append(draw(st.sampled_from(["", "", "", "NOT "])) + draw(predicates(name)))
        return " AND ".join(draw(st.permutations(terms)))

    return " OR ".join(branch() for _ in range(draw(st.integers(1, 3))))
