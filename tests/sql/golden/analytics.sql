> CREATE TABLE sales (shop STRING, n NUMBER, PRIMARY KEY (shop, n))
> INSERT INTO sales (shop, n, total, "at") VALUES ('a', 1, 10, '2026-01-31T10:00:00Z'), ('a', 2, 30, '2026-02-01T23:30:00Z'), ('a', 3, 30, '2026-02-03T08:00:00Z'), ('b', 1, 5, '2026-02-14T12:00:00Z'), ('b', 2, NULL, '2026-03-01T00:00:00Z')
5 written
> CREATE TABLE shops (shop STRING PRIMARY KEY)
> INSERT INTO shops (shop, parent) VALUES ('a', 'c'), ('c', 'd'), ('d', NULL)
3 written

-- WITH and set operations
> WITH big AS (SELECT * FROM sales WHERE total > 5) SELECT shop, COUNT(*) AS n FROM big GROUP BY ALL
{'n': 3, 'shop': 'a'}
> WITH RECURSIVE up(shop, depth) AS (SELECT 'a', 0 UNION ALL SELECT s.parent, depth + 1 FROM up JOIN shops s USING (shop) WHERE s.parent IS NOT NULL) SELECT * FROM up ORDER BY depth
{'depth': 0, 'shop': 'a'}
{'depth': 1, 'shop': 'c'}
{'depth': 2, 'shop': 'd'}
> WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT MAX(i) FROM n
! ValidationException: The recursion of n passed 10,000 rounds (column 16)
! End it with a condition on its depth, or drop repeated rows with UNION.
> WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT [i] FROM n) SELECT COUNT(*) FROM n
! ValidationException: A computed list or map is over 200 levels deep
> SELECT shop FROM sales UNION SELECT shop FROM shops ORDER BY 1 DESC
{'shop': 'd'}
{'shop': 'c'}
{'shop': 'b'}
{'shop': 'a'}
> SELECT shop FROM sales INTERSECT SELECT shop FROM shops
{'shop': 'a'}
> SELECT shop FROM sales EXCEPT ALL SELECT shop FROM shops
{'shop': 'a'}
{'shop': 'a'}
{'shop': 'b'}
{'shop': 'b'}
> SELECT shop, n FROM sales UNION SELECT shop FROM shops
! ValidationException: This side of the set operation must list 2 columns, but it lists 1 (column 33)

-- Joins, sources and select lists
> SELECT shop, COUNT(n) AS n FROM sales FULL JOIN shops USING (shop) GROUP BY shop
{'n': 0, 'shop': 'c'}
{'n': 0, 'shop': 'd'}
{'n': 2, 'shop': 'b'}
{'n': 3, 'shop': 'a'}
> SELECT p.shop, s.n FROM sales s RIGHT JOIN shops p ON p.shop = s.shop AND s.n = 1
{'n': 1, 'shop': 'a'}
{'shop': 'c'}
{'shop': 'd'}
> SELECT * FROM (VALUES (1, 'x'), (2, 'y')) v(n, letter)
{'letter': 'x', 'n': 1}
{'letter': 'y', 'n': 2}
> SELECT DISTINCT ON (shop) shop, n FROM sales ORDER BY shop, "at" DESC
{'n': 3, 'shop': 'a'}
{'n': 2, 'shop': 'b'}
> SELECT * EXCLUDE ("at", total) FROM sales WHERE (shop, n) IN (('a', 2), ('b', 1))
{'n': 1, 'shop': 'b'}
{'n': 2, 'shop': 'a'}
> SELECT shop, (SELECT MAX(total) FROM sales s WHERE s.shop = p.shop) AS best FROM shops p
{'best': 30, 'shop': 'a'}
{'best': NULL, 'shop': 'c'}
{'best': NULL, 'shop': 'd'}

-- Windows and aggregates
> SELECT n, rank() OVER w AS r, dense_rank() OVER w AS d, ntile(2) OVER w AS half FROM sales WHERE shop = 'a' WINDOW w AS (ORDER BY total DESC, n = 1) ORDER BY n
{'d': 2, 'half': 2, 'n': 1, 'r': 3}
{'d': 1, 'half': 1, 'n': 2, 'r': 1}
{'d': 1, 'half': 1, 'n': 3, 'r': 1}
> SELECT n, lag(total, 1, 0) OVER (ORDER BY n) AS prev, SUM(total) OVER (ORDER BY n ROWS 1 PRECEDING) AS two FROM sales WHERE shop = 'a' ORDER BY n
{'n': 1, 'prev': 0, 'two': 10}
{'n': 2, 'prev': 10, 'two': 40}
{'n': 3, 'prev': 30, 'two': 60}
> SELECT n, COUNT(*) OVER (ORDER BY "at" RANGE INTERVAL 2 DAYS PRECEDING) AS near FROM sales WHERE shop = 'a' ORDER BY n
{'n': 1, 'near': 1}
{'n': 2, 'near': 2}
{'n': 3, 'near': 2}
> SELECT shop, n FROM sales QUALIFY row_number() OVER (PARTITION BY shop ORDER BY "at" DESC) = 1
{'n': 3, 'shop': 'a'}
{'n': 2, 'shop': 'b'}
> SELECT shop FROM sales WHERE row_number() OVER () = 1
! ValidationException: A window function cannot stand in WHERE (column 30)
! To test a window function, use QUALIFY.
> SELECT COUNT(*) FILTER (WHERE total > 5) AS big, max_by(shop, "at") AS latest, string_agg(DISTINCT shop, '+' ORDER BY shop DESC) AS shops, median(total) AS mid FROM sales
{'big': 3, 'latest': 'b', 'mid': 20, 'shops': 'b+a'}

-- Dates are text or epoch seconds, and an interval is no value.
> SELECT date_trunc('month', "at") AS m, COUNT(*) AS n FROM sales GROUP BY 1 ORDER BY 1
{'m': '2026-01-01T00:00:00Z', 'n': 1}
{'m': '2026-02-01T00:00:00Z', 'n': 3}
{'m': '2026-03-01T00:00:00Z', 'n': 1}
> SELECT "at" + INTERVAL 1 MONTH AS a, "at"::DATE - INTERVAL '2 days' AS b, 0 + 2 * INTERVAL '1 hour' AS c, EXTRACT(dow FROM "at") AS d FROM sales WHERE shop = 'a' AND n = 1
{'a': '2026-02-28T10:00:00Z', 'b': '2026-01-29', 'c': 7200, 'd': 6}
> SELECT strftime("at" AT TIME ZONE 'Asia/Tokyo', '%d %b %H:%M') AS tokyo FROM sales WHERE shop = 'a' AND n = 2
{'tokyo': '02 Feb 08:30'}
> SELECT TIMESTAMP WITH TIME ZONE '2026-01-01 09:00:00+09:00' AS a, CAST('2026-01-01' AS TIMESTAMP WITHOUT TIME ZONE) AS b
{'a': '2026-01-01T00:00:00Z', 'b': '2026-01-01T00:00:00Z'}
> SELECT COUNT(*) AS n FROM sales WHERE date_trunc('month', "at") = DATE '2026-02-01'
{'n': 3}
> WITH m AS (SELECT date_trunc('day', "at") AS d FROM sales GROUP BY 1) SELECT d FROM m WHERE d IN ('2026-02-01', '2026-03-01')
{'d': '2026-02-01T00:00:00Z'}
{'d': '2026-03-01T00:00:00Z'}
> SELECT n FROM sales WHERE "at"::TIMESTAMP BETWEEN '2026-02-01 23:00:00' AND '2026-02-03 09:00+01:00' ORDER BY n
{'n': 2}
{'n': 3}
> SELECT COUNT(*) AS n FROM sales WHERE "at" + INTERVAL 1000 YEARS > now()
{'n': 5}
> SELECT COUNT(*) AS n FROM sales WHERE "at" > now() - INTERVAL 1000 YEARS
{'n': 5}
> SELECT COUNT(*) AS n FROM sales WHERE "at"::DATE + 1 = TIMESTAMP '2026-02-01 00:00:00' OR "at"::DATE = NULL
{'n': 1}
> SELECT COUNT(*) AS n FROM sales WHERE "at"::DATE = 'soon'
{'n': 0}
? 'soon' is text, but CAST("at" AS DATE) = 'soon' needs an ISO 8601 time.
> SELECT n FROM sales WHERE now() - 5 > INTERVAL '1 day'
no rows
? now() - 5 is a number, but now() - 5 > CAST('1 day' AS INTERVAL) needs an interval.
> SELECT INTERVAL 1 DAY
{'_1': '1 day'}
> SELECT '1 day'::INTERVAL
{'_1': '1 day'}
> SELECT INTERVAL 1 DAY * 2
{'_1': '2 days'}

-- What we lack is refused by its name.
> SELECT * FROM sales NATURAL JOIN shops
! ValidationException: Statement wasn't well formed, can't be processed: NATURAL JOIN is not supported (column 21)
! Name the attributes: JOIN t USING (id).
> SELECT shop FROM sales GROUP BY ROLLUP (shop)
{'shop': 'a'}
{'shop': 'b'}
{'shop': NULL}
> SELECT TIME '10:00:00'
! ValidationException: Statement wasn't well formed, can't be processed: A time without a date is not supported (column 8)
! Use a TIMESTAMP, and strftime(t, '%H:%M:%S') for its time of day.
> SELECT now() + INTERVAL '1 2' DAY TO HOUR
! ValidationException: Statement wasn't well formed, can't be processed: An interval with a range of fields or a precision is not supported (column 35)
! Write INTERVAL '1 day 2 hours'.
> SELECT TOP 3 * FROM sales
! ValidationException: Statement wasn't well formed, can't be processed: SELECT TOP is not supported (column 12)
! End the query with LIMIT n.
> SELECT * FROM PIVOT total AT shop FROM sales
! ValidationException: Statement wasn't well formed, can't be processed: PIVOT without parentheses is not supported (column 15)
! As a value or a source, write (PIVOT value AT name FROM ...).
> MERGE INTO shops USING sales ON true
! ValidationException: Statement wasn't well formed, can't be processed: MERGE is not supported (column 7)
! Use INSERT ... ON CONFLICT, or UPDATE ... FROM.
