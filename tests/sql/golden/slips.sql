> CREATE TABLE people (id STRING PRIMARY KEY)
> CREATE TABLE orders (buyer STRING, n NUMBER, PRIMARY KEY (buyer, n), LOCAL INDEX by_total (buyer, total NUMBER) PROJECT KEYS)
> INSERT INTO people (id, name) VALUES ('ann', 'Ann'), ('cy', 'Cy')
2 written
> INSERT INTO orders (buyer, n, state, total) VALUES ('ann', 1, 'open', 9), ('ann', 2, 'paid', 5), ('zed', 3, 'open', MISSING)
3 written

-- Each of these would change every item.
> DELETE FROM people WHERE NOT EXISTS (SELECT * FROM orders WHERE buyer = id)
! ValidationException: A subquery cannot refer to the outer id (column 73)
! Use a JOIN, or IN (SELECT ...).
> UPDATE orders SET note = (SELECT name FROM people WHERE id = buyer)
! ValidationException: A subquery cannot refer to the outer buyer (column 62)
! Use a JOIN, or IN (SELECT ...).
> DELETE FROM people WHERE id NOT IN (SELECT buyr FROM orders)
! ValidationException: Nothing was changed: the statement uses buyr, which no item read from orders has. Did you mean buyer? To match items without it, write buyr IS MISSING. (column 44)
> DELETE FROM orders WHERE buyer NOT IN (SELECT id FROM people WHERE name = "Ann")
! ValidationException: Nothing was changed: the statement uses "Ann", which no item read from people has. "Ann" names an attribute. Strings take single quotes: 'Ann'. To match items without it, write "Ann" IS MISSING. (column 75)
> DELETE FROM orders WHERE buyer NOT IN (SELECT people.id FROM people)
! ValidationException: Nothing was changed: the statement uses people.id, which no item read from people has. As on DynamoDB, people here is an attribute. Drop it, or use an alias. (column 47)
> DELETE FROM orders WHERE orders.state IS MISSING
! ValidationException: Nothing was changed: the statement uses orders.state, which no item read from orders has. As on DynamoDB, orders here is an attribute. Drop it, or use an alias. (column 26)
> DELETE FROM orders WHERE n NOT IN ('1', '2')
! ValidationException: Nothing was changed: WHERE sets n against a value of type S, which it has in no item read, so every item differs. Strings take single quotes, and numbers none. (column 26)
> DELETE FROM orders WHERE buyer NOT IN (['ann', 'bo'])
! ValidationException: Nothing was changed: WHERE sets buyer against a value of type L, which it has in no item read, so every item differs. For the members of a list parameter, write IN ? without parentheses. (column 26)
> UPSERT INTO people SELECT id, nam AS name FROM people
! ValidationException: Nothing was changed: the statement uses nam, which no item read from people has. Did you mean name? To match items without it, write nam IS MISSING. (column 31)

-- These provide for the absence.
> UPDATE orders SET v = 1 WHERE v IS MISSING OR v < 1
3 written
> UPDATE orders SET w = 1 WHERE coalesce(w, 0) = 0 AND state <> NULL
3 written
> DELETE FROM orders WHERE buyer NOT IN (SELECT p.id FROM people p)
1 written

-- Reads
> SELECT id, (SELECT COUNT(*) FROM orders WHERE buyer = id) FROM people
! ValidationException: A subquery cannot refer to the outer id (column 55)
! Use a JOIN, or IN (SELECT ...).
> SELECT orders.n FROM orders WHERE orders.state = 'open'
no rows As on DynamoDB, orders here is an attribute. Drop it, or use an alias.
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
! ValidationException: Lists have no order in a condition (column 28)
! For (a, b) > (x, y), write a > x OR (a = x AND b > y).
> SELECT CAST(1.256 AS DECIMAL(10, 2))
! ValidationException: Unknown type: DECIMAL(n) (column 8)
! A type takes no size. Use round() or substring().
> SELECT n FROM orders UNION SELECT n FROM orders
! ValidationException: Statement wasn't well formed, can't be processed: Unexpected token after expression (column 22)
! UNION is not supported. Join the conditions with OR, or run two statements.
> UPDATE orders SET total = total / 7 * 1.2
! ValidationException: Attempting to store more than 38 significant digits in a Number
! Round it, as with round(x, 2).
> UPDATE orders SET total = totl * 2
! ValidationException: The provided expression refers to an attribute that does not exist in the item (column 27)
! totl * 2 has no value in an item to be updated.
