> CREATE TABLE people (id STRING PRIMARY KEY)
> CREATE TABLE orders (buyer STRING, n NUMBER, PRIMARY KEY (buyer, n), LOCAL INDEX by_total (buyer, total NUMBER) PROJECT KEYS)
> INSERT INTO people (id, name) VALUES ('ann', 'Ann'), ('cy', 'Cy')
2 written
> INSERT INTO orders (buyer, n, state, total) VALUES ('ann', 1, 'open', 9), ('ann', 2, 'paid', 5), ('zed', 3, 'open', MISSING)
3 written

-- Each of these would change every item.
> DELETE FROM people WHERE NOT EXISTS (SELECT * FROM orders WHERE buyer = id)
! ValidationException: Nothing was changed. No item read from orders has id. The enclosing query has it: write people.id. (column 73)
> UPDATE orders SET note = (SELECT name FROM people WHERE id = buyer)
! ValidationException: Nothing was changed. No item read from people has buyer. The enclosing query has it: write orders.buyer. (column 62)
> DELETE FROM people WHERE id NOT IN (SELECT buyr FROM orders)
! ValidationException: Nothing was changed. No item read from orders has buyr. Did you mean buyer? (column 44)
> DELETE FROM orders WHERE buyer NOT IN (SELECT id FROM people WHERE name = "Ann")
! ValidationException: Nothing was changed. No item read from people has "Ann". Strings take single quotes: 'Ann'. (column 75)
> DELETE FROM orders WHERE buyer NOT IN (SELECT people.id FROM people)
1 written
> DELETE FROM orders WHERE orders.state IS MISSING
0 written
> DELETE FROM orders WHERE n NOT IN ('1', '2')
! ValidationException: Nothing was changed. n is a number in every item read, but n IN ['1', '2'] takes it for text. Strings take single quotes, and numbers none. (column 26)
> DELETE FROM orders WHERE buyer NOT IN (['ann', 'bo'])
! ValidationException: Nothing was changed. buyer is text in every item read, but buyer IN [['ann', 'bo']] takes it for a list. For the members of a list, write IN ? without parentheses. (column 26)
> UPSERT INTO people SELECT id, nam AS name FROM people
! ValidationException: Nothing was changed. No item read from people has nam. Did you mean name? (column 31)

-- These provide for the absence.
> UPDATE orders SET v = 1 WHERE v IS MISSING OR v < 1
2 written
> UPDATE orders SET w = 1 WHERE coalesce(w, 0) = 0 AND state <> NULL
! ValidationException: Nothing was changed. 2 of 2 items would match only by default, such as buyer = 'ann' AND n = 1, whose state is text. (column 54)
! The first of these statements takes such items, and the second leaves them:
UPDATE orders SET w = 1 WHERE coalesce(w, 0) = 0 AND (state <> NULL OR state IS STRING);
UPDATE orders SET w = 1 WHERE coalesce(w, 0) = 0 AND (state <> NULL AND state IS NOT STRING);
> DELETE FROM orders WHERE buyer NOT IN (SELECT p.id FROM people p)
0 written

-- Reads
> SELECT id, (SELECT COUNT(*) FROM orders WHERE buyer = id) FROM people
! ValidationException: No item read from orders has id. The enclosing query has it: write people.id. (column 55)
> SELECT orders.n FROM orders WHERE orders.state = 'open'
{'n': 1}
> SELECT -n AS n FROM orders ORDER BY -n
{'n': -2}
{'n': -1}
> SELECT upper(state) AS state, COUNT(*) FROM orders GROUP BY upper(state)
{'_2': 1, 'state': 'OPEN'}
{'_2': 1, 'state': 'PAID'}
> SELECT COUNT(*) FROM orders.by_total WHERE state = 'open'
{'_1': 1}
> SELECT p.id, o.n FROM people p LEFT JOIN orders o ON buyer = id GROUP BY p.id, o.n HAVING o.n IS NULL
{'id': 'cy', 'n': NULL}
> SELECT a.n FROM orders a JOIN orders b ON a.n = b.n ORDER BY n DESC
{'n': 2}
{'n': 1}
> SELECT n FROM orders WHERE (buyer, n) > ('ann', 1)
{'n': 2}
> SELECT CAST(1.256 AS DECIMAL(10, 2))
{'_1': 1.26}
> SELECT n FROM orders UNION SELECT n FROM orders
{'n': 1}
{'n': 2}
> UPDATE orders SET total = total / 7 * 1.2
! ValidationException: Attempting to store more than 38 significant digits in a Number
! Round it, as with round(x, 2).
> UPDATE orders SET total = totl * 2
! ValidationException: Nothing was changed. No item read from orders has totl. Did you mean total? (column 27)
