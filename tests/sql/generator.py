"""Random statements that mean the same to us, to SQLite and to DuckDB.

Every table and every query has the columns id, a, b and s, so any query can stand where a table
does. A statement is one text, in which marks show where the dialects part:

    «test»          a test of an attribute against written values, which is false where the
                    others would say unknown
    ⟦ours¦theirs⟧   two spellings
"""

import random
import re
from datetime import UTC, datetime, timedelta, timezone
from itertools import count

COLUMNS = ("id", "a", "b", "s")
WORDS = ("a", "ab", "abc", "b", "B", "é", "日本")
KEYS = {
    "tb0": "id NUMBER PRIMARY KEY, GLOBAL INDEX by_b (b NUMBER)",
    "tb1": "b NUMBER, id NUMBER, PRIMARY KEY (b, id), GLOBAL INDEX by_id (id)",
    "tb2": "id NUMBER PRIMARY KEY, GLOBAL INDEX by_b_id (b NUMBER, id) PROJECT KEYS",
}


def ours(text):
    return re.sub("⟦(.*?)¦.*?⟧", r"\1", text).replace("«", "(").replace("»", ")")


def theirs(text):
    return re.sub("⟦.*?¦(.*?)⟧", r"\1", text).replace("«", "coalesce(").replace("»", ", false)")


def random_items(rng, table, size):
    """`a` and `s` may be NULL or absent. `b` is a key of an index, so it can only be absent."""
    items = []
    for number in rng.sample(range(size + 3), size):
        item = {"id": number}
        if table == "tb1" or rng.random() < 0.8:
            item["b"] = rng.randint(0, max(3, size // 4))
        for name, value in (("a", rng.randint(-2, 4)), ("s", rng.choice(WORDS))):
            if rng.random() < 0.85:
                item[name] = value if rng.random() < 0.85 else None
        items.append(item)
    return items


class Generator:
    """Makes what SQLite can run. `scope` is always the list of the aliases in reach."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.tables = list(KEYS)
        self._numbers = count()

    def pick(self, *choices):
        """One of the choices. A function among them is called only if it is picked."""
        choice = self.rng.choice(choices)
        return choice() if callable(choice) else choice

    def fill(self, scope, depth, *patterns):
        """One of the patterns, with a random part for each placeholder."""
        parts = {
            "n": lambda: self.number(scope, depth - 1),
            "t": lambda: self.text(scope, depth - 1),
            "c": lambda: self.condition(scope, depth - 1),
            "e": lambda: self.fill(scope, depth - 1, *self.computed(self.NUMBERS, depth)),
            "x": lambda: self.fill(scope, depth - 1, *self.computed(self.TEXTS, depth)),
            "N": lambda: self.number_column(scope),
            "T": lambda: f"{self.rng.choice(scope)}.s",
            "k": lambda: str(self.rng.randint(0, 4)),
            "p": lambda: str(self.rng.randint(1, 3)),
            "w": lambda: repr(self.rng.choice(WORDS)),
            "o": lambda: self.pick("<", "<=", ">", ">="),
            "d": self.direction,
        }
        return re.sub(r"\$(.)", lambda found: parts[found[1]](), self.rng.choice(patterns))

    def computed(self, patterns, depth):
        """A test of what one of these gives is SQL's, since none is a bare attribute."""
        return [pattern for pattern in patterns if depth > 0 or "$c" not in pattern]

    def direction(self):
        nulls = self.pick("NULLS FIRST", "NULLS LAST", "⟦¦NULLS LAST⟧")
        return f"{self.pick('ASC', 'DESC')} {nulls}"

    def alias(self):
        return f"x{next(self._numbers)}"

    # Expressions

    NUMBERS = (
        *("($n + $n)", "($n - $k)", "($N * $k)", "abs($n)", "length($t)", "coalesce($n, $n)"),
        *("CASE WHEN $c THEN $n ELSE $n END", "CASE $N WHEN $k THEN $n END", "nullif($n, $k)"),
        *("CASE $N WHEN $N THEN 1 ELSE 0 END", "CAST($c AS INT)"),
    )
    TEXTS = ("($t || $t)", "coalesce($t, $w)", "substr($t, $p, $p)", "CASE WHEN $c THEN $t END")
    TESTS = (
        *("«$N = $k»", "«$T = $w»", "«$T $o $w»", "«$N IN ($k, $k)»", "«$N BETWEEN $k AND $k»"),
        *("($n $o $n)", "($n <> $n)", "($T <> $t)", "($e = $k)", "($x $o $w)", "($e IN ($k, $k))"),
        *("($n NOT IN ($N, $k))", "($n NOT BETWEEN $k AND $n)", "($x NOT LIKE 'a%')"),
        *("«$T LIKE 'a%'»", "$N IS NULL", "$t IS NOT NULL", "(($c) IS NULL)", "NOT ($c)"),
        *("$N ⟦<>¦IS DISTINCT FROM⟧ $k", "($c AND $c)", "($c OR $c)", "NOT ($c)"),
    )
    AGGREGATES = (
        *("count(*)", "count($n)", "count(DISTINCT $N)", "sum($n)", "min($n)", "max($n)"),
        *("round(avg($N) * 840)", "sum(DISTINCT $N)"),
    )
    TEXT_AGGREGATES = ("min($t)", "max($T)")

    def number_column(self, scope):
        return f"{self.rng.choice(scope)}.{self.pick('id', 'a', 'b')}"

    def number(self, scope, depth):
        if depth <= 0 or self.rng.random() < 0.45:
            return self.number_column(scope)
        if self.rng.random() < 0.2:
            return self.scalar_subquery(scope, depth)
        return self.fill(scope, depth, *self.NUMBERS)

    def text(self, scope, depth):
        is_leaf = depth <= 0 or self.rng.random() < 0.5
        return self.fill(scope, depth, *(["$T"] if is_leaf else self.TEXTS))

    def condition(self, scope, depth):
        if depth > 0 and self.rng.random() < 0.25:
            return self.subquery_test(scope, depth)
        return self.fill(scope, depth, *(t for t in self.TESTS if depth > 0 or "$c" not in t))

    def equality(self, one, others):
        if self.rng.random() < 0.2:
            return f"{one}.s = {self.rng.choice(others)}.s"
        sides = [self.number_column([one]), self.number_column(others) + self.pick("", "", " + 1")]
        return "{} = {}".format(*self.rng.sample(sides, 2))

    def link(self, one, others, depth):
        """Mostly an equality, which a join can use."""
        test = self.equality(one, others)
        scope = [one, one, *others]
        return self.pick(
            *[test] * 3,
            lambda: f"{test} AND {self.equality(one, others)}",
            lambda: f"{test} AND {self.condition(scope, depth)}",
            lambda: f"({test} OR {self.condition(scope, 0)})",
        )

    def correlated(self, scope, depth):
        """The FROM and WHERE of a subquery, and its alias."""
        alias = self.alias()
        where = self.pick(
            lambda: self.link(alias, scope, depth - 1),
            lambda: self.link(alias, scope, depth - 1),
            lambda: self.condition([alias, *scope], depth - 1),
            lambda: self.condition([alias], depth - 1),
        )
        source = f"{self.relation(depth - 1)} {alias}"
        if self.rng.random() < 0.15:
            source = f"({self.correlated_rows(scope, depth)}) {alias}"
        if self.rng.random() < 0.2:
            other = self.alias()
            source += f" {self.pick('JOIN', 'LEFT JOIN')} {self.relation(0)} {other}"
            source += f" ON {self.link(other, [alias], 0)}"
            where += self.pick("", lambda: f" AND {self.link(other, scope, 0)}")
        return f"FROM {source} WHERE {where}", alias

    def correlated_rows(self, scope, depth):
        """A derived table that refers to a query further out."""
        alias, name = self.alias(), self.alias()
        rows = (
            f"SELECT {self.select_list([alias, alias, *scope], 0)} FROM {self.relation(depth - 1)}"
        )
        rows += f" {alias} WHERE {self.link(alias, scope, 0)}"
        return self.pick(
            rows,
            f"{rows} UNION SELECT u.id, u.a, u.b, u.s FROM tb2 u",
            f"WITH {name} AS ({rows}) SELECT p.id, q.a, p.b, q.s FROM {name} p, {name} q",
        )

    def scalar_subquery(self, scope, depth):
        body, alias = self.correlated(scope, depth)
        column = self.number_column([alias])
        return self.pick(
            lambda: f"(SELECT {self.fill([alias], 1, *self.AGGREGATES)} {body})",
            lambda: f"(SELECT max({column}) + {self.number_column(scope)} {body})",
            lambda: f"(SELECT {column} {body} ORDER BY {column} {self.direction()} LIMIT 1)",
        )

    def subquery_test(self, scope, depth):
        body, alias = self.correlated(scope, depth)
        member = self.number_column([alias])
        known = f"⟦¦AND {member} IS NOT NULL⟧"  # Our IN ignores the NULLs of a subquery.
        return self.pick("", "NOT ") + self.pick(
            f"EXISTS (SELECT {self.pick('*', '1')} {body})",
            f"({self.number(scope, 0)} IN (SELECT {member} {body} {known}))",
        )

    # Queries

    def relation(self, depth):
        is_table = depth <= 0 or self.rng.random() < 0.55
        return self.rng.choice(self.tables) if is_table else f"({self.query(depth - 1)})"

    def join(self, alias, scope, depth):
        kind = self.pick("JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
        return f"{kind} {self.relation(depth)} {alias} ON {self.link(alias, scope, 0)}"

    def sources(self, depth, most=3):
        """FROM and WHERE, and the aliases."""
        scope = [self.alias()]
        text = f"FROM {self.relation(depth)} {scope[0]}"
        for _ in range(self.rng.choice([0, 0, 1, 1, most - 1]) if most > 1 else 0):
            text += f" {self.join(alias := self.alias(), scope, depth - 1)}"
            scope.append(alias)
        return text + self.pick("", *[lambda: f" WHERE {self.condition(scope, depth)}"] * 2), scope

    def select_list(self, scope, depth, **given):
        made = {name: given.get(name) or self.number(scope, depth) for name in COLUMNS[:3]}
        made["s"] = given.get("s") or self.text(scope, depth)
        return ", ".join(f"{value} AS {name}" for name, value in made.items())

    def plain(self, depth):
        body, scope = self.sources(depth)
        return f"SELECT {self.select_list(scope, depth)} {body}"

    def distinct(self, depth):
        body, scope = self.sources(depth)
        columns = "0 AS id, $N AS a, $n AS b, $T AS s"
        return f"SELECT DISTINCT {self.fill(scope, depth, columns)} {body}"

    def grouped(self, depth):
        body, scope = self.sources(depth)
        a, b, tested = (self.fill(scope, depth, *self.AGGREGATES) for _ in range(3))
        keys = {"id": self.number(scope, 0), "s": self.text(scope, 0)}
        keys = dict(self.rng.sample(sorted(keys.items()), self.pick(0, 1, 1, 2)))
        others = {"id": "count(*)", "s": self.fill(scope, 1, *self.TEXT_AGGREGATES), "a": a, "b": b}
        text = f"SELECT {self.select_list(scope, 0, **others | keys)} {body}"
        if not keys:
            return text
        having = self.pick(
            "", f" HAVING {tested} > 1", " HAVING count(*) > (SELECT min(m.b) FROM tb0 m)"
        )
        return f"{text} GROUP BY {self.group_by(list(keys.values()))}{having}"

    def group_by(self, keys):
        return ", ".join(keys)

    def total_order(self, alias):
        """Rows that tie in this order are equal, so it does not matter which comes first."""
        return ", ".join(f"{alias}.{c} {self.direction()}" for c in self.rng.sample(COLUMNS, 4))

    def limited(self, depth):
        body, scope = self.sources(depth, most=1)
        first = self.pick("", lambda: self.fill(scope, depth + 1, "$n $d, "))
        limit = self.fill(scope, 0, "LIMIT $k", "LIMIT $p OFFSET $k", "LIMIT 1$k")
        columns = ", ".join(f"{scope[0]}.{name}" for name in COLUMNS)
        order = first + self.total_order(scope[0])
        return f"SELECT {columns} {body} ORDER BY {order} {limit}"

    def chain(self, _):
        """Up to eight tables, with the links between them shuffled in WHERE."""
        scope = [self.alias() for _ in range(self.rng.randint(3, 8))]
        links = [
            f"{alias}.id = {self.number_column(scope[:n])}" for n, alias in enumerate(scope) if n
        ]
        links.append(self.condition(scope, 1))
        tables = [f"{self.rng.choice(list(KEYS))} {alias}" for alias in scope]
        self.rng.shuffle(links)
        self.rng.shuffle(tables)
        return (
            f"SELECT {self.select_list(scope, 0)} FROM {', '.join(tables)} "
            f"WHERE {' AND '.join(links)}"
        )

    def forms(self):
        return [self.plain, self.plain, self.distinct, self.grouped, self.limited, self.chain]

    def query(self, depth=2):
        return self.rng.choice(self.forms())(depth)


class ExtendedGenerator(Generator):
    """Adds what DuckDB has."""

    NUMBERS = (
        *Generator.NUMBERS,
        *("greatest($n, $n)", "least($n, $k)", "ifnull($n, $k)", "$N::INT::TEXT::INT", "($n % $p)"),
        *("TRY_CAST($T AS INT)", "POSITION($w IN $T)", "if($c, $n, $n)"),
        "EXTRACT(month FROM DATE '2024-01-31' + INTERVAL ($N) MONTH)",
        "EXTRACT(day FROM '2024-01-31'::DATE + $N * INTERVAL '1 month')",
        "date_diff('week', DATE '2024-02-27', DATE '2024-02-27' + INTERVAL ($N * 5) DAY)",
        "epoch(date_trunc('hour', to_timestamp($N * 2000)))::INT",
    )
    TEXTS = (
        *Generator.TEXTS,
        *("left($t, $k)", "right($t, $k)", "lpad($t, $k, $w)", "rpad($t, $k, '-')"),
        *("SUBSTRING($t FROM $p FOR $k)", "TRIM(LEADING 'a' FROM $t)", "$N::INT::TEXT"),
        *("regexp_replace($t, '[ab]', 'x', 'g')", "regexp_extract($t, 'a(.)', 1)"),
        "strftime(TIMESTAMP '2023-12-31 22:30:00' + INTERVAL ($N) HOUR, '%Y-%m-%d %H')",
        "CAST(TIMESTAMP '2024-03-01 01:00:00' - INTERVAL ($N) HOUR AS DATE)::TEXT",
    )
    TESTS = (
        *Generator.TESTS,
        *("«$T ILIKE 'b%'»", "regexp_matches($t, '^a.')", "($n IS DISTINCT FROM $n)"),
        *("($T IS NOT DISTINCT FROM $T)", "(($c) IS TRUE)", "(($c) IS NOT FALSE)"),
        *("«($N, $T) IN (($k, $w), ($k, $w))»", "«$N = ⟦:two¦2⟧»", "«$T $o ⟦:word¦'ab'⟧»"),
    )
    FRAMED = (
        *("count(*)", "sum($n)", "min($n)", "max($N)", "count($T)", "count(DISTINCT $N)"),
        *("sum($N) FILTER (WHERE $c)", "quantile_disc($N, 0.5)", "count(*) FILTER (WHERE $c)"),
    )
    AGGREGATES = (
        *Generator.AGGREGATES,
        *FRAMED,
        *("(median($N) * 2)", "(percentile_cont(0.25) WITHIN GROUP (ORDER BY $N) * 4)"),
        *("round(stddev($N) * 10.01)", "bool_or($c)::INT", "bool_and($c)::INT"),
    )
    TEXT_AGGREGATES = (
        *Generator.TEXT_AGGREGATES,
        *(
            "string_agg($T, ',' ORDER BY 1)",
            "array_to_string(array_agg($T ORDER BY 1) || ['.'], '+')",
        ),
        *("max_by($T, 1)", "min_by($T, 1)", "any_value($T ORDER BY 1)"),
    )
    PARAMETERS = {"two": 2, "word": "ab"}  # noqa: RUF012

    def fill(self, scope, depth, *patterns):
        """In a text aggregate, 1 stands for its argument, so that a tie changes nothing."""
        text = super().fill(scope, depth, *patterns)
        if patterns is not None and set(patterns) == set(self.TEXT_AGGREGATES):
            return re.sub(r"(\w+\.s)(, ',' ORDER BY| ORDER BY|,) 1\)", r"\1\2 \1)", text)
        return text

    def group_by(self, keys):
        listed = ", ".join(keys)
        return self.pick("ALL", listed, f"ROLLUP ({listed})", f"CUBE ({listed})")

    def subquery_test(self, scope, depth):
        if self.rng.random() < 0.8:
            return super().subquery_test(scope, depth)
        alias = self.alias()
        if self.rng.random() < 0.6:
            members = f"SELECT {self.number_column([alias])} FROM {self.relation(0)} {alias}"
            members += f" WHERE {self.condition([alias], 0)}"
            return self.fill(scope, 0, "($N $o ALL", "($N $o ANY") + f" ({members}))"
        rows = f"SELECT {alias}.b, {alias}.s FROM {self.relation(depth - 1)} {alias}"
        known = f"WHERE {alias}.b IS NOT NULL AND {alias}.s IS NOT NULL"
        return self.fill(scope, 0, "((($N, $T) IN (") + f"{rows} ⟦¦{known}⟧)) IS TRUE)"

    def join(self, alias, scope, depth):
        if self.rng.random() < 0.85:
            return super().join(alias, scope, depth)
        body, inner = self.correlated(scope, 1)
        columns = ", ".join(f"{inner}.{name}" for name in COLUMNS)
        limit = self.pick("", f"ORDER BY {self.total_order(inner)} LIMIT 2")
        kind = self.pick("JOIN", "LEFT JOIN")
        return f"{kind} LATERAL (SELECT {columns} {body} {limit}) {alias} ON true"

    def using(self, depth):
        scope, names = [self.alias()], self.pick(["a"], ["b"], ["id"], ["a", "s"], ["id", "b"])
        text = f"FROM {self.relation(depth)} {scope[0]}"
        for _ in range(self.pick(1, 1, 2)):
            scope.append(self.alias())
            text += (
                f" {self.pick('INNER', 'LEFT', 'RIGHT', 'FULL')} JOIN {self.relation(depth - 1)}"
            )
            text += f" {scope[-1]} USING ({', '.join(names)})"
        where = self.pick("", f" WHERE {names[0]} > 0", f" WHERE {self.condition(scope, 0)}")
        return f"SELECT {self.select_list(scope, 0, **{n: n for n in names})} {text}{where}"

    def values(self, _):
        alias = self.alias()
        rows = [self.fill([], 0, "($k, $k, $k, $w)", "($k, NULL, -$p, $w)") for _ in range(3)]
        return f"SELECT * FROM (VALUES (0, 1, 2, 'a'), {', '.join(rows)}) AS {alias}(id, a, b, s)"

    def starred(self, depth):
        """A table's attributes have no order, so the columns are listed again outside."""
        body, (alias,) = self.sources(depth, most=1)
        value = self.number([alias], depth)
        star = self.pick("*", f"* EXCLUDE (a), {value} AS a", f"{alias}.* REPLACE ({value} AS b)")
        where = self.pick("", " WHERE a > 0", " WHERE b = 1", " WHERE id = 2")
        return f"SELECT id, a, b, s FROM (SELECT {star} {body}) {self.alias()}{where}"

    def distinct_on(self, depth):
        body, (alias,) = self.sources(depth, most=1)
        key, columns = self.number_column([alias]), ", ".join(f"{alias}.{c}" for c in COLUMNS)
        order = f"{key}, {self.total_order(alias)}"
        return f"SELECT DISTINCT ON ({key}) {columns} {body} ORDER BY {order}"

    def set_operation(self, depth):
        def operand():
            alias = self.alias()
            few = "SELECT 0 AS id, $N AS a, $N % 2 AS b, $T AS s"
            return self.pick(
                f"{self.fill([alias], 0, few)} FROM {self.relation(depth - 1)} {alias}",
                f"SELECT 0 AS id, u.a, u.b % 2 AS b, u.s FROM {self.relation(0)} u",
                lambda: f"({self.query(depth - 1)})",
            )

        text = operand()
        for _ in range(self.pick(1, 1, 2, 3)):
            text += (
                f" {self.pick('UNION', 'INTERSECT', 'EXCEPT')}{self.pick('', ' ALL')} {operand()}"
            )
        order = ", ".join(f"{column} {self.direction()}" for column in (2, "s", "b", 1))
        return text + self.pick("", "", f" ORDER BY {order} LIMIT 5")

    def common(self, depth):
        name, query = f"c{next(self._numbers)}", self.query(depth - 1)
        if is_recursive := self.rng.random() < 0.4:
            alias, table = self.alias(), self.rng.choice(list(KEYS))
            step = f"SELECT {alias}.id, r.a + 1, {alias}.b, {alias}.s FROM {name} r"
            step += f" JOIN {table} {alias} ON {alias}.id = r.b WHERE r.a BETWEEN -2 AND 4"
            start = f"SELECT id::INT, a::INT, b::INT, s FROM ({query}) {self.alias()}"
            query = f"{start} UNION {self.pick('', 'ALL')} {step}"
        self.tables += [name] * 4
        body = self.query(depth - 1)
        del self.tables[-4:]
        body = f"SELECT * FROM ({body}) {self.alias()}" if body.startswith("WITH") else body
        return f"WITH {'RECURSIVE ' * is_recursive}{name}(id, a, b, s) AS ({query}) {body}"

    def frame(self):
        """No offset is 0, since DuckDB's answer to RANGE ... AND 0 PRECEDING varies by run."""
        bounds = ["UNBOUNDED PRECEDING", "$p PRECEDING", "CURRENT ROW", "$p FOLLOWING"]
        bounds.append("UNBOUNDED FOLLOWING")
        first = self.rng.randint(0, 3)
        last = self.rng.randint(max(first, 1), 4)
        return self.fill([], 0, f"BETWEEN {bounds[first]} AND {bounds[last]}")

    def window(self, scope):
        partition = self.fill(scope, 1, "", "PARTITION BY $n", "PARTITION BY $T, $N")
        total, partial = self.total_order(scope[0]), self.fill(scope, 0, "$N $d")
        by_row = ("first_value($N)", "last_value($N)", "nth_value($N, $p)", *self.FRAMED)
        by_row += ("first_value($N IGNORE NULLS)",)
        functions, window = self.pick(
            (("row_number()", "ntile($p)", "lag($N)", "lead($N, $k, 7)"), f"ORDER BY {total}"),
            (("rank()", "dense_rank()", *self.FRAMED), f"ORDER BY {partial}"),
            (self.FRAMED, ""),
            (self.FRAMED, f"ORDER BY {partial} {self.pick('RANGE', 'GROUPS')} {self.frame()}"),
            (by_row, f"ORDER BY {total} ROWS {self.frame()}"),
        )
        return self.fill(scope, 1, *functions), f"{partition} {window}"

    def windowed(self, depth):
        body, scope = self.sources(depth, most=1)
        call, window = self.window(scope)
        over, named = self.pick((f"({window})", ""), ("w", f" WINDOW w AS ({window})"))
        columns = self.select_list(scope, 0, a=f"{call} OVER {over}")
        qualify = self.pick("", f" QUALIFY {call} OVER {over} <= 2")
        return f"SELECT {columns} {body}{named}{qualify}"

    def forms(self):
        own = [self.using, self.values, self.starred, self.distinct_on, self.set_operation]
        return [*super().forms(), *own, self.common, self.windowed, self.windowed, self.grouped]

    # Writes

    def write(self):
        """An UPDATE, DELETE or INSERT of tb0, or a CREATE TABLE of `made`."""
        other = self.alias()
        source = f"(SELECT id, max(a) AS a, min(b) AS b, max(s) AS s FROM ({self.query(1)}) q"
        source += " WHERE id >= 0 GROUP BY id)"
        test = self.condition(["tb0", other], 1)
        rows = f"INSERT INTO tb0 (id, a, s) SELECT id, a, s FROM {source} {other} WHERE true"
        return self.pick(
            f"UPDATE tb0 SET a = {other}.b, s = coalesce({self.text(['tb0', other], 1)}, '') "
            f"FROM {source} {other} WHERE tb0.b = {other}.id AND {test}",
            f"DELETE FROM tb0 USING {self.relation(1)} {other} "
            f"WHERE {self.link(other, ['tb0'], 0)} AND {test}",
            f"UPDATE tb0 SET a = coalesce({self.number(['tb0'], 2)}, 9) "
            f"WHERE {self.condition(['tb0'], 2)}",
            f"{rows} ON CONFLICT DO NOTHING",
            f"{rows} ON CONFLICT (id) DO UPDATE SET a = coalesce(excluded.a + tb0.b, 9), "
            f"s = excluded.s "
            f"WHERE {self.condition(['tb0', 'excluded'], 0)}",
            f"CREATE TABLE made ⟦(id NUMBER PRIMARY KEY)¦⟧ AS SELECT * FROM {source} {other}",
        )


EVENT_KEYS = {
    "ev0": "id NUMBER PRIMARY KEY, GLOBAL INDEX by_iso (n NUMBER, iso STRING), "
    "GLOBAL INDEX by_day (n, day STRING), GLOBAL INDEX by_secs (n, secs NUMBER)",
    "ev1": "id NUMBER PRIMARY KEY",
}
STORED_TIMES = ("iso", "day", "secs", "mixed")


def random_moment(rng):
    """They are few, so that they often meet, and lie around the end of a month."""
    hours, milliseconds = rng.choice([-24, -3, 0, 0, 1, 21, 24]), rng.choice([0, 0, 0, 250])
    return datetime(2024, 3, 1, tzinfo=UTC) + timedelta(hours=hours, milliseconds=milliseconds)


def as_text(rng, moment):
    local = moment.astimezone(timezone(timedelta(hours=rng.choice([0, 0, 9, -8, 5.5]))))
    places = "milliseconds" if moment.microsecond or rng.random() < 0.2 else "seconds"
    text = local.isoformat(rng.choice("TTT "), places)
    return text.replace("+00:00", rng.choice(["Z", "Z", "+00:00", ""]))


def random_event(rng, table, number):
    """An item, and the instants that its STORED_TIMES stand for. Only ev1 may hold a NULL."""
    item, moments = {"id": number, "n": number % 2}, []
    for name in STORED_TIMES:
        form, moment = rng.choice(STORED_TIMES[:3]) if name == "mixed" else name, random_moment(rng)
        if number > 1 and rng.random() < 0.2:
            moment = None
            item |= {name: None} if table == "ev1" and rng.random() < 0.5 else {}
        elif form == "day":
            moment = moment.replace(hour=0, microsecond=0)
            item[name] = moment.date().isoformat()
        else:
            item[name] = as_text(rng, moment) if form == "iso" else moment.timestamp()
        moments.append(moment)
    return item, moments


class TimeGenerator(Generator):
    """Our tables hold times as text and as numbers, and DuckDB's hold the same as timestamps.

    Every inner query has the columns id and t, where t is a time. A stored value is compared only
    with a time, since two stored texts compare as text.
    """

    def stored(self, alias):
        return f"{alias}.{self.rng.choice(STORED_TIMES)}"

    def literal(self):
        moment = random_moment(self.rng)
        in_utc = f"TIMESTAMP '{moment:%Y-%m-%d %H:%M:%S.%f}'"
        return self.pick(
            f"DATE '{moment:%Y-%m-%d}'⟦¦::TIMESTAMP⟧",
            in_utc,
            f"⟦TIMESTAMPTZ '{as_text(self.rng, moment)}'¦{in_utc}⟧",
        )

    def written(self):
        """Text or a number that stands for a time."""
        moment = random_moment(self.rng)
        given = self.pick(repr(as_text(self.rng, moment)), moment.timestamp())
        return f"⟦{given}¦TIMESTAMP '{moment:%Y-%m-%d %H:%M:%S.%f}'⟧"

    def time(self, alias, depth=1):
        """A time made from an item of an event table."""
        stored, unit = self.stored(alias), self.pick("hour", "day", "week", "month")
        if depth and self.rng.random() < 0.4:
            one, two = self.time(alias, depth - 1), self.time(alias, depth - 1)
            return self.pick(
                f"coalesce({one}, {two}, {self.literal()})",
                f"{self.pick('greatest', 'least', 'nullif')}({one}, {two})",
                f"CASE WHEN {self.test(one, alias)} THEN {one} ELSE {two} END",
                f"CASE {stored} WHEN {one} THEN {two} ELSE {one} END",
            )
        return self.pick(
            f"{stored}⟦::TIMESTAMPTZ¦⟧",
            f"{stored}::DATE⟦¦::TIMESTAMP⟧",
            f"date_trunc('{unit}', {stored})⟦¦::TIMESTAMP⟧",
            f"({stored} {self.pick('+', '-')} INTERVAL '{self.pick('3 hours', '1 day')}')",
            f"⟦to_timestamp¦⟧({alias}.secs)",
            f"⟦epoch_ms({alias}.secs * 1000)¦{alias}.secs⟧",
        )

    def test(self, time, alias):
        stored, symbol = self.stored(alias), self.pick("=", "<>", "<", "<=", ">", ">=")
        negation = self.pick("", "NOT ")
        return self.pick(
            f"{stored} {symbol} {time}",
            f"{stored} {symbol} {self.literal()}",
            f"{alias}.n = 1 AND {stored} {symbol} {self.literal()}",
            f"{alias}.n = 0 AND {stored} BETWEEN {self.literal()} AND {self.literal()}",
            f"{time} {symbol} {self.written()}",
            f"{time} {negation}IN ({self.written()}, {self.written()})",
            f"{stored} {negation}IN ({time}, {self.literal()})",
            f"{stored} {negation}BETWEEN {time} AND {self.literal()}",
            f"{stored} IS {negation}DISTINCT FROM {time}",
            f"{time} - TIMESTAMP '2024-03-01 00:00:00' {symbol} INTERVAL '3 hours'",
        )

    def of_events(self):
        alias = self.alias()
        where = self.pick("true", lambda: self.test(self.time(alias), alias))
        table = self.pick(*EVENT_KEYS)
        return f"SELECT {alias}.id, {self.time(alias)} AS t FROM {table} {alias} WHERE {where}"

    def calendar(self):
        days = "generate_series(DATE '2024-02-28', DATE '2024-03-02', INTERVAL '1 day')"
        return f"SELECT 0 AS id, t FROM {days} {self.alias()}(t)"

    def rows(self, depth):
        if depth == 0:
            return self.pick(*[self.of_events] * 5, self.calendar)
        one, two, table = self.rows(depth - 1), self.rows(0), self.pick(*EVENT_KEYS)
        stored, way = self.stored("e"), self.direction()
        join = self.pick("JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
        operator = self.pick("UNION", "UNION ALL", "INTERSECT", "EXCEPT", "EXCEPT ALL")
        negation = self.pick("", "NOT")
        return self.pick(
            f"SELECT e.id, p.t FROM ({one}) p {join} {table} e ON {stored} = p.t",
            f"SELECT e.id, p.t FROM ({one}) p JOIN ev0 e ON e.n = p.id % 2 AND {stored} >= p.t",
            f"SELECT e.id, p.t FROM ({one}) p {join} {table} e ON {self.time('e')} = p.t",
            f"SELECT q.id, t FROM ({one}) p {join} ({two}) q USING (t)",
            f"SELECT q.id, p.t FROM ({one}) p {join} "
            f"(SELECT id, {stored} AS t FROM {table} e) q USING (t)",
            f"SELECT count(*) AS id, t FROM ({one}) p GROUP BY t",
            f"SELECT count(DISTINCT t) AS id, {self.pick('min', 'max')}(t) AS t "
            f"FROM ({one}) p GROUP BY p.id % 2",
            f"SELECT DISTINCT 0 AS id, t FROM ({one}) p",
            f"SELECT 0 AS id, t FROM ({one}) p {operator} SELECT 0, t FROM ({two}) q",
            f"SELECT id, t FROM ({one}) p ORDER BY t {way}, id NULLS LAST LIMIT 4",
            f"SELECT rank() OVER (ORDER BY t {way}) AS id, t FROM ({one}) p",
            f"SELECT count(*) OVER (PARTITION BY t) AS id, t FROM ({one}) p",
            f"SELECT id, lag(t) OVER (ORDER BY t {way}, id NULLS LAST) AS t FROM ({one}) p",
            f"SELECT id, t FROM ({one}) p WHERE t {negation} IN "
            f"(SELECT {stored} FROM {table} e WHERE n = 1 ⟦¦AND {stored} IS NOT NULL⟧)",
            f"SELECT id, {self.time('e')} AS t FROM {table} e WHERE {stored} {negation} IN "
            f"(SELECT t FROM ({one}) p ⟦¦WHERE t IS NOT NULL⟧)",
            f"SELECT (SELECT count(*) FROM {table} e WHERE {stored} = p.t) AS id, t FROM ({one}) p",
            f"SELECT id, t FROM ({one}) p WHERE «t {self.pick('=', '<', '>=')} {self.written()}»",
        )

    def query(self, depth=2):
        columns = "id, epoch(t) AS a, NULL AS b, strftime(t, '%Y-%m-%d %H') AS s"
        order = self.pick("", f" ORDER BY t {self.direction()}, id NULLS LAST LIMIT 99")
        return f"SELECT {columns} FROM ({self.rows(depth)}) r{order}"
