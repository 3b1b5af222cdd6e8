> CREATE TABLE orders (orderId NUMBER PRIMARY KEY)
> CREATE TABLE people (id STRING PRIMARY KEY)
> CREATE TABLE bans (id STRING PRIMARY KEY)
> CREATE TABLE copies (id STRING PRIMARY KEY)
> INSERT INTO orders (orderId, buyer, state, total, createdAt, ttl) VALUES (1, 'ann', 'open', 10, '2026-01-01', 5), (2, 'ann', 'paid', 30, '2026-01-02', 5), (3, 'bo', 'open', 60, '2026-01-03', 5), (4, 'bo', 'paid', 5, '2026-01-04', 5), (5, 'bo', 'paid', 70, '2026-01-05', 5), (6, NULL, 'void', 0, '2026-01-06', 5)
6 written
> INSERT INTO orders VALUE {'orderId': 7, 'buyer': 'ann', 'total': 1, 'createdAt': '2026-01-07', 'ttl': 5, 'deletedAt': '2026-02-01'}
1 written
> INSERT INTO people (id, name, boss) VALUES ('ann', 'Ann', NULL), ('bo', 'Bo', 'ann'), ('cy', 'Cy', 'ann')
3 written
> INSERT INTO bans VALUE {'id': 'bo', 'ban': 'spam'}
1 written

-- Rule 1: an absent attribute IS NULL. IS MISSING and = NULL tell the two apart.
> SELECT COUNT(*) AS n FROM orders WHERE deletedAt IS NULL
{'n': 6}
> SELECT orderId FROM orders WHERE buyer = NULL
{'orderId': 6}
> SELECT orderId FROM orders WHERE state IS MISSING
{'orderId': 7}
> BEGIN
> DELETE FROM orders WHERE deletedAt IS NOT NULL
1 written
> DELETE FROM people WHERE id IN (SELECT t.id FROM (SELECT p.id, b.ban FROM people p LEFT JOIN bans b ON b.id = p.id) t WHERE t.ban IS NOT NULL)
1 written
> SELECT id FROM people
{'id': 'ann'}
{'id': 'cy'}
> ROLLBACK

-- Rule 2: a table's name qualifies its attributes.
> SELECT COUNT(*) FROM orders WHERE orders.state = 'open'
{'_1': 2}
> SELECT people.name FROM people JOIN bans ON bans.id = people.id
{'name': 'Bo'}
> INSERT INTO copies VALUE {'id': 'x', 'copies': {'n': 1}, 'n': 2}
1 written
> SELECT COUNT(*) FROM copies WHERE copies.n = 1
! ValidationException: copies.n is ambiguous: copies is the table, and a map in one of its items (column 35)
! Give the table an alias. With AS t, write t.copies.n for the map's member, or t.n for the attribute.
> SELECT c.copies.n FROM copies c
{'n': 1}
> DELETE FROM copies
1 written

-- Rule 3: NULL joins nothing.
> SELECT o.orderId, p.id FROM orders o JOIN people p ON o.buyer = p.boss WHERE o.orderId > 5
{'id': 'bo', 'orderId': 7}
{'id': 'cy', 'orderId': 7}
> SELECT orderId FROM orders WHERE orderId > 5 AND buyer IN (SELECT boss FROM people)
{'orderId': 7}

-- Rule 4: a write takes no item that matches only by default.
> DELETE FROM orders WHERE NOT (createdAt > now() - 86400)
0 written
? createdAt is text in 7 items, such as orderId = 1, but createdAt > now() - 86400 needs a number. now() - 86400 is a number. To compare times, write now() - INTERVAL '1 day'.
> DELETE FROM orders WHERE ttl NOT BETWEEN 'a' AND 'b'
! ValidationException: Nothing was changed. ttl is a number in every item read, but ttl BETWEEN 'a' AND 'b' takes it for text. Strings take single quotes, and numbers none. (column 26)
> DELETE FROM orders WHERE orderId NOT LIKE '1%'
! ValidationException: Nothing was changed. orderId is a number in every item read, but orderId LIKE '1%' takes it for text. Strings take single quotes, and numbers none. (column 26)
> DELETE FROM orders WHERE state <> 'paid'
! ValidationException: Nothing was changed. 1 of 4 items would match only by default, such as orderId = 7, which has no state. (column 26)
! The first of these statements takes such items, and the second leaves them:
DELETE FROM orders WHERE state <> 'paid' OR state IS NULL;
DELETE FROM orders WHERE state <> 'paid' AND state IS NOT NULL;
> DELETE FROM orders WHERE buyer NOT IN ('ann', 'bo')
! ValidationException: Nothing was changed. 1 of 1 items would match only by default, such as orderId = 6, whose buyer is NULL. (column 26)
! The first of these statements takes such items, and the second leaves them:
DELETE FROM orders WHERE buyer NOT IN ['ann', 'bo'] OR buyer IS NULL;
DELETE FROM orders WHERE buyer NOT IN ['ann', 'bo'] AND buyer IS NOT NULL;
> UPDATE orders SET live = true WHERE deletedAt IS NULL
6 written
> DELETE FROM people WHERE id IN (SELECT buyer FROM orders WHERE state <> 'open' AND total < 5)
! ValidationException: Nothing was changed. 1 of 1 items would match only by default, such as orderId = 7, which has no state. (column 64)
! The first of these statements takes such items, and the second leaves them:
DELETE FROM people WHERE id IN (SELECT buyer FROM orders WHERE (state <> 'open' OR state IS NULL) AND total < 5);
DELETE FROM people WHERE id IN (SELECT buyer FROM orders WHERE (state <> 'open' AND state IS NOT NULL) AND total < 5);
> BEGIN
> DELETE FROM orders WHERE state <> 'paid' AND state IS NOT MISSING
3 written
> DELETE FROM orders WHERE state <> 'paid' OR state IS MISSING
1 written
> UPDATE orders SET live = true WHERE deletedAt IS MISSING
3 written
> DELETE FROM people WHERE id IN (SELECT p.id FROM people p LEFT JOIN bans b ON b.id = p.id WHERE b.ban IS NULL)
2 written
> ROLLBACK

-- A write that names a whole key keeps DynamoDB's negation, and IS NULL must hold in both readings.
> BEGIN
> UPDATE orders SET n = 1 WHERE orderId = 7 AND state <> 'paid'
1 written
> UPDATE orders SET n = 1 WHERE orderId = 1 AND deletedAt IS NULL
1 written
> UPDATE orders SET n = 1 WHERE orderId = 1 AND deletedAt IS NOT NULL
! ConditionalCheckFailedException: The conditional request failed
> ROLLBACK

-- Rule 5: where SQL would bind a name differently, the statement is refused.
> SELECT p.id FROM people p WHERE NOT EXISTS (SELECT * FROM orders WHERE buyer IN (id))
! ValidationException: No item read from orders has id. The enclosing query has it: write p.id. (column 82)
> SELECT p.id FROM people p WHERE NOT EXISTS (SELECT * FROM orders WHERE buyer IN (p.id))
{'id': 'cy'}
> WITH b AS (SELECT id AS who FROM bans) DELETE FROM people WHERE id IN (SELECT id FROM b)
! ValidationException: There is no column id. For the enclosing query's, write people.id. (column 79)
> SELECT orderId FROM orders ORDER BY createdat DESC LIMIT 2
! ValidationException: No item read from orders has createdat. Did you mean createdAt? (column 37)
> SELECT total * 2 AS gross FROM orders WHERE gross > 50
! ValidationException: No item read from orders has gross. gross is an alias of the select list. Repeat its expression here, or put the query in a subquery and use it outside. (column 45)
> SELECT State, COUNT(*) FROM orders GROUP BY State
! ValidationException: No item read from orders has State. Did you mean state? (column 8)
> SELECT orderId FROM orders WHERE State = 'open'
no rows
? No item read from orders has State. Did you mean state?

-- Rule 6: other slips are told, and stop a write.
> SELECT COUNT(*) FROM orders WHERE stauts = 'paid'
{'_1': 0}
? No item read from orders has stauts.
> SELECT COUNT(*) FROM orders WHERE state <> "paid"
{'_1': 0}
? No item read from orders has "paid". Strings take single quotes: 'paid'.
> SELECT COUNT(*) FROM orders WHERE total > '50'
{'_1': 0}
? total is a number in every item read, but total > '50' takes it for text. Strings take single quotes, and numbers none.
> SELECT COUNT(*) FROM people WHERE id = $1
{'_1': 0}
? No item read from people has $1. A parameter is written ? or :name.
> UPDATE orders SET n = 1 WHERE stauts = 'paid' OR total > 50
2 written
? No item read from orders has stauts.
> SELECT deletedAt FROM orders WHERE orderId = 1
{}
> SELECT COUNT(*) FROM orders WHERE gone IS MISSING AND coalesce(lost, 1) = 1
{'_1': 7}

-- Rule 7: nothing is invented.
> DELETE FROM orders WHERE attribute_exists('gone')
! ValidationException: Nothing was changed. attribute_exists tests the string 'gone', and not an attribute. As a name, write gone. (column 43)
> DELETE FROM people WHERE 'name' <> 'Ann'
! ValidationException: Nothing was changed. 'name' <> 'Ann' compares two strings, so it is the same for every item. A name takes double quotes, or none. (column 26)
> SELECT id FROM people WHERE 'boss' IS NOT NULL LIMIT 5
! ValidationException: IS tests the string 'boss', and not an attribute. As a name, write boss. (column 29)
> INSERT INTO copies SELECT 'C#' || id AS id, c.* FROM people c
3 written
> SELECT * FROM copies
{'boss': 'ann', 'id': 'C#bo', 'name': 'Bo'}
{'boss': 'ann', 'id': 'C#cy', 'name': 'Cy'}
{'boss': NULL, 'id': 'C#ann', 'name': 'Ann'}
> INSERT INTO copies SELECT id, upper(name) FROM people
! ValidationException: Column _2 has no name to be stored under (column 31)
! Write upper(name) AS name, or list the attributes after the table.

-- Words that would be taken for an alias.
> SELECT * FROM people ANTI JOIN bans ON true
! ValidationException: Statement wasn't well formed, can't be processed: ANTI JOIN is not supported (column 22)
! Use WHERE [NOT] EXISTS (SELECT ...).
> SELECT 2fa FROM people
! ValidationException: Statement wasn't well formed, can't be processed: 2fa is not a number (column 8)
! As a name, write "2fa". An alias needs a space before it.
> SELECT COUNT(*) FROM orders
{'_1': 7}

-- Aliases and the targets of an UPDATE keep their letter case too.
> SELECT O.total FROM orders o
! ValidationException: No item read from orders has O.total. Did you mean o.total? (column 8)
> SELECT orders.total FROM orders o
! ValidationException: No item read from orders has orders.total. Did you mean o.total? (column 8)
> SELECT buyer AS b FROM orders ORDER BY B
! ValidationException: No item read from orders has B. Did you mean b? (column 40)
> UPDATE people SET Name = 'x'
! ValidationException: Nothing was changed. No item read has Name. Did you mean name? To add it anyway, use the condition Name IS MISSING. (column 19)
> UPDATE people REMOVE BOSS
! ValidationException: Nothing was changed. No item read has BOSS. Did you mean boss? (column 22)
> UPDATE people SET NAME = name REMOVE name
3 written
> UPDATE people SET name = 'x' WHERE name IS MISSING
3 written
> UPDATE people SET Name = 'x' WHERE id = 'cy'
1 written
? No item read has Name. Did you mean NAME? To add it anyway, use the condition Name IS MISSING.
> DELETE FROM people WHERE id NOT IN (SELECT buyer FROM orders)
1 written
> SELECT COUNT(*) FROM people WHERE name
{'_1': 0}
? name is text in every item read, but name takes it for a boolean.
