> CREATE TABLE dishes (cook STRING, n NUMBER, PRIMARY KEY (cook, n))
> INSERT INTO dishes (cook, n, kind, price) VALUES ('ann', 1, 'soup', 4.5), ('ann', 2, 'cake', 3), ('bob', 1, 'soup', 6), ('bob', 2, NULL, NULL), ('cy', 1, MISSING, 10)
5 written

-- LIMIT counts matches.
> SELECT cook, n FROM dishes WHERE price > 4 ORDER BY cook, n LIMIT 2 OFFSET 1
{'cook': 'bob', 'n': 1}
{'cook': 'cy', 'n': 1}
> SELECT n FROM dishes LIMIT 0
no rows
> SELECT n FROM dishes LIMIT -1
! ValidationException: LIMIT takes a whole number, 0 or more (column 29)

-- NULL and absent sort last, or first under DESC.
> SELECT cook, price FROM dishes ORDER BY price
{'cook': 'ann', 'price': 3}
{'cook': 'ann', 'price': 4.5}
{'cook': 'bob', 'price': 6}
{'cook': 'cy', 'price': 10}
{'cook': 'bob', 'price': NULL}
> SELECT cook, price FROM dishes ORDER BY 2 DESC LIMIT 2
{'cook': 'cy', 'price': 10}
{'cook': 'bob', 'price': 6}
> SELECT cook, price AS p FROM dishes ORDER BY p DESC NULLS LAST LIMIT 1
{'cook': 'cy', 'p': 10}
> SELECT VALUE x FROM [{'a': 1}, 'b', 10, [1], NULL, 9, true, x'00', <<1>>] x ORDER BY x
{'_1': true}
{'_1': 9}
{'_1': 10}
{'_1': 'b'}
{'_1': x'00'}
{'_1': [1]}
{'a': 1}
{'_1': <<1>>}
{'_1': NULL}
? x is a map or text or a list or a boolean or binary or a set in 6 rows, but ORDER BY x needs one type, and most have a number.
> SELECT n FROM dishes ORDER BY 'price'
! ValidationException: ORDER BY a constant does nothing (column 31)
! A name takes double quotes.

-- An absent value is left out of the row.
> SELECT DISTINCT kind FROM dishes
{'kind': 'cake'}
{'kind': 'soup'}
{'kind': NULL}
> SELECT VALUE kind FROM dishes
{'_1': 'cake'}
{'_1': 'soup'}
{'_1': 'soup'}
{'_1': NULL}
> SELECT VALUE {'who': cook, 'what': kind} FROM dishes WHERE n = 1
{'what': 'soup', 'who': 'ann'}
{'what': 'soup', 'who': 'bob'}
{'who': 'cy'}
> SELECT *, price * 2 AS twice FROM dishes WHERE cook = 'cy'
{'cook': 'cy', 'n': 1, 'price': 10, 'twice': 20}
> SELECT d FROM dishes d WHERE d.cook = 'cy'
{'d': {'cook': 'cy', 'n': 1, 'price': 10}}
> SELECT d.*, d.n + 1 FROM dishes AS d WHERE d.cook = 'cy'
{'_2': 2, 'cook': 'cy', 'n': 1, 'price': 10}
> SELECT n, n FROM dishes
! ValidationException: Duplicate identifiers in select clause: n (column 11)
! Give one of them another name with AS.

-- Aggregates skip absent and NULL.
> SELECT COUNT(*), COUNT(kind), COUNT(DISTINCT kind), SUM(price), AVG(price), MIN(kind), MAX(price) FROM dishes
{'_1': 5, '_2': 3, '_3': 2, '_4': 23.5, '_5': 5.875, '_6': 'cake', '_7': 10}
> SELECT COUNT(*) AS count, SUM(price) AS total FROM dishes WHERE cook = 'nobody'
{'count': 0, 'total': NULL}
> SELECT kind, COUNT(*) AS c FROM dishes GROUP BY kind
{'c': 1, 'kind': 'cake'}
{'c': 2, 'kind': 'soup'}
{'c': 2, 'kind': NULL}
> SELECT upper(cook) AS who, SUM(price) AS price FROM dishes GROUP BY who HAVING SUM(price) > 6 ORDER BY price DESC
{'price': 10, 'who': 'CY'}
{'price': 7.5, 'who': 'ANN'}
> SELECT cook, n FROM dishes GROUP BY cook
! ValidationException: n has no single value in a group (column 14)
! Add it to GROUP BY, or put it in an aggregate such as MIN.
> SELECT * FROM dishes WHERE COUNT(*) > 1
! ValidationException: COUNT cannot stand in WHERE (column 28)
! To test a group, use HAVING.
> SELECT SUM(kind) FROM dishes
! ValidationException: kind is text in the item with cook = 'ann' AND n = 1, but sum(kind) needs a number. (column 8)
! Convert it with CAST, or leave such items out with IS NUMBER or the like.

-- Conditions have two values.
> SELECT cook, n FROM dishes WHERE kind <> 'soup'
{'cook': 'ann', 'n': 2}
{'cook': 'bob', 'n': 2}
{'cook': 'cy', 'n': 1}
? 2 items match only by default, such as cook = 'bob' AND n = 2, whose kind is NULL. To leave such items out, write (kind <> 'soup' AND kind IS NOT NULL) for kind <> 'soup'.
> SELECT cook, n FROM dishes WHERE kind = NULL
{'cook': 'bob', 'n': 2}
> SELECT cook, n FROM dishes WHERE kind NOT LIKE 's%' AND price IS NUMBER
{'cook': 'ann', 'n': 2}
{'cook': 'cy', 'n': 1}
? 1 item matches only by default, such as cook = 'cy' AND n = 1, which has no kind. To leave such items out, write (NOT kind LIKE 's%' AND kind IS NOT NULL) for NOT kind LIKE 's%'.
> SELECT n FROM dishes WHERE kind = "soup"
no rows
? No item read from dishes has "soup". Strings take single quotes: 'soup'.
> SELECT n FROM dishes WHERE pricee > 1
no rows
? No item read from dishes has pricee. Did you mean price?
> SELECT n FROM dishes WHERE cook = 1
no rows
? cook is text in every item read, but cook = 1 takes it for a number. Strings take single quotes, and numbers none.

-- Subqueries
> SELECT cook, n FROM dishes WHERE cook IN (SELECT cook FROM dishes WHERE kind = 'cake')
{'cook': 'ann', 'n': 1}
{'cook': 'ann', 'n': 2}
> SELECT cook FROM dishes WHERE price = (SELECT MAX(price) FROM dishes)
{'cook': 'cy'}
> SELECT MAX(c) FROM (SELECT cook, COUNT(*) AS c FROM dishes GROUP BY cook) t
{'_1': 2}
> SELECT EXISTS(SELECT * FROM dishes WHERE price > 99) AS dear
{'dear': false}
> SELECT cook FROM dishes WHERE price = (SELECT price FROM dishes)
! ValidationException: A subquery that stands for one value gave several rows (column 40)
! For a list of them, write SELECT VALUE. For any one, add LIMIT 1.
> SELECT cook FROM dishes d WHERE n IN (SELECT n FROM dishes WHERE cook = d.cook)
{'cook': 'ann'}
{'cook': 'ann'}
{'cook': 'bob'}
{'cook': 'bob'}
{'cook': 'cy'}
