-- What users of PostgreSQL and DuckDB type either works, or is refused by name.
> CREATE TABLE people (id NUMBER PRIMARY KEY)
> INSERT INTO people (id, name, tags) VALUES (1, 'Ann', ['a', 'b']), (2, 'Bo', [])
2 written
> SELECT count(*) count, min(id) value, '2025-01-02T03:00:00Z'::date date FROM people ORDER BY value
{'count': 2, 'date': '2025-01-02', 'value': 1}
> SELECT * EXCEPT (tags) FROM people
{'id': 1, 'name': 'Ann'}
{'id': 2, 'name': 'Bo'}
> SELECT name, tag FROM people, unnest(tags) AS t(tag)
{'name': 'Ann', 'tag': 'a'}
{'name': 'Ann', 'tag': 'b'}
> SELECT p.id, l.n FROM people p LEFT JOIN LATERAL (SELECT q.id n FROM people q WHERE q.id > p.id) l ON true
{'id': 1, 'n': 2}
{'id': 2}
> SELECT generate_series(DATE '2024-02-28', DATE '2024-03-01', INTERVAL '1 day') AS days
{'days': ['2024-02-28', '2024-02-29', '2024-03-01']}
> SELECT generate_series(0, 1, 0.5)
! ValidationException: A series takes whole numbers, or two times and an INTERVAL
> INSERT INTO people AS p (id, name) VALUES (2, 'b') ON CONFLICT DO UPDATE SET name = p.name || excluded.name RETURNING p.name
{'name': 'Bob'}
1 written
> SELECT * FROM people a JOIN (SELECT 1 AS team) b USING (team)
no rows
? No item read from people has team.

> SELECT * FROM people WHERE id = ANY (ARRAY[1, 2])
! ValidationException: Statement wasn't well formed, can't be processed: ARRAY[...] is not supported (column 45)
! A list is written [1, 2].
> SELECT tags->>0 FROM people
{'_1': 'a'}
{'_1': NULL}
> SELECT list_transform(tags, x -> x) FROM people
! ValidationException: Unrecognized function: list_transform (column 8)
! Use a path such as l[*].name, or (SELECT VALUE ... FROM t.l x WHERE ...).
> SELECT tags[1:2] FROM people
! ValidationException: Statement wasn't well formed, can't be processed: A slice is not supported (column 14)
! Use list_slice(list, first, last) or substring.
> SELECT id // 2 FROM people
! ValidationException: Statement wasn't well formed, can't be processed: The operator // is not supported (column 12)
! Use floor(a / b).
> SELECT id, FROM people
! ValidationException: Statement wasn't well formed, can't be processed: A comma before FROM is not supported (column 12)
! Leave it out.
> SELECT lag(id) IGNORE NULLS OVER () FROM people
! ValidationException: Statement wasn't well formed, can't be processed: IGNORE NULLS after a call is not supported (column 23)
! Put it inside: lag(x IGNORE NULLS).
> SELECT substring(name FROM 'A(.)') FROM people
! ValidationException: Statement wasn't well formed, can't be processed: SUBSTRING with a pattern is not supported (column 28)
! Use regexp_extract(text, pattern, 1).
> SELECT * FROM public.people
! ValidationException: Statement wasn't well formed, can't be processed: A schema is not supported (column 15)
! Write the table's name alone.
> SELECT * FROM people a JOIN (people b CROSS JOIN people c) ON true
! ValidationException: Statement wasn't well formed, can't be processed: A join in parentheses is not supported (column 37)
! Put SELECT * FROM before it.
> VALUES (1), (2) ORDER BY 1
! ValidationException: Statement wasn't well formed, can't be processed: A clause after parentheses is not supported (column 17)
! Write SELECT * FROM (...) before it.
> TABLE people
! ValidationException: Statement wasn't well formed, can't be processed: TABLE as a query is not supported (column 1)
! Write SELECT * FROM before the name.
> WITH gone AS (DELETE FROM people RETURNING *) SELECT * FROM gone
! ValidationException: Statement wasn't well formed, can't be processed: A write inside WITH is not supported (column 15)
! Run it first, with RETURNING.
> UPDATE people SET (a, b) = (1, 2)
! ValidationException: Statement wasn't well formed, can't be processed: SET of several attributes at once is not supported (column 19)
! Write SET a = 1, b = 2.

-- These would run, but not as their writers meant.
> SELECT (SELECT sum(p.id)) FROM people p
! ValidationException: SUM names only attributes of an enclosing query (column 16)
! Move it out of the subquery.
> UPDATE people p SET friend = q.name FROM people q WHERE q.id = p.id + 1 RETURNING q.name
! ValidationException: RETURNING shows only the table that is written (column 83)
> DELETE FROM people WHERE lower('name') <> 'ann'
! ValidationException: Nothing was changed. lower tests the string 'name', and not an attribute. As a name, write name. (column 32)
> DELETE FROM people WHERE length('name') > 3
! ValidationException: Nothing was changed. length tests the string 'name', and not an attribute. As a name, write name. (column 33)

-- A derived table is not enclosed by its own columns, so this is only a slip.
> SELECT * FROM (SELECT id, team FROM people WHERE id = 1) t
{'id': 1}
? No item read from people has team.

-- A function that takes a lambda is refused with the way to write it.
> SELECT list_transform([1, 2], x -> x)
! ValidationException: Unrecognized function: list_transform (column 8)
! Use a path such as l[*].name, or (SELECT VALUE ... FROM t.l x WHERE ...).
> SELECT (SELECT VALUE x * 2 FROM t.l x WHERE x > 1) AS l FROM [{'l': [1, 2]}] t
{'l': [4]}

> SELECT {'a': {'B': 7}} -> lower('A') -> upper('b') AS v
{'v': 7}
