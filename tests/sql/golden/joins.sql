> CREATE TABLE people (id NUMBER PRIMARY KEY)
> CREATE TABLE orders (ref STRING PRIMARY KEY)
> INSERT INTO people VALUE {'id': 1, 'name': 'Ann'}, {'id': 2, 'name': 'Bob'}, {'id': 3, 'name': 'Cy'}
3 written
> INSERT INTO orders VALUE {'ref': 'a', 'buyer': 1, 'lines': [{'sku': 'x', 'qty': 2}, {'sku': 'y', 'qty': 1}]}, {'ref': 'b', 'buyer': 1, 'lines': [{'sku': 'x', 'qty': 5}], 'tags': <<'gift'>>}, {'ref': 'c', 'buyer': 9, 'name': 'rush'}, {'ref': 'd', 'lines': []}
4 written

-- Unnesting
> SELECT o.ref, l.sku, i FROM orders o, o.lines l AT i
{'i': 0, 'ref': 'a', 'sku': 'x'}
{'i': 0, 'ref': 'b', 'sku': 'x'}
{'i': 1, 'ref': 'a', 'sku': 'y'}
> SELECT l.sku, SUM(l.qty) AS qty FROM orders o, o.lines l GROUP BY l.sku
{'qty': 1, 'sku': 'y'}
{'qty': 7, 'sku': 'x'}
> SELECT ref, sku FROM orders o, o.lines l WHERE qty > 1
{'ref': 'a', 'sku': 'x'}
{'ref': 'b', 'sku': 'x'}
> SELECT o.ref, t FROM orders o LEFT JOIN o.tags t ON true
{'ref': 'a'}
{'ref': 'b', 't': 'gift'}
{'ref': 'c'}
{'ref': 'd'}

-- Joins
> SELECT o.ref, p.name FROM orders o JOIN people p ON p.id = o.buyer
{'name': 'Ann', 'ref': 'a'}
{'name': 'Ann', 'ref': 'b'}
> SELECT o.ref, p.name FROM people p, orders o WHERE o.buyer = p.id AND o.ref <> 'a'
{'name': 'Ann', 'ref': 'b'}
> SELECT people.name, COUNT(orders.ref) AS n FROM people LEFT JOIN orders ON orders.buyer = people.id GROUP BY people.name
{'n': 0, 'name': 'Bob'}
{'n': 0, 'name': 'Cy'}
{'n': 2, 'name': 'Ann'}
> SELECT o.ref FROM orders o LEFT JOIN people p ON p.id = o.buyer WHERE p.id IS NULL
{'ref': 'c'}
{'ref': 'd'}
> SELECT o.ref FROM orders o LEFT JOIN people p ON p.id = o.buyer WHERE p.id IS MISSING
{'ref': 'c'}
{'ref': 'd'}
> SELECT o.ref FROM orders o LEFT JOIN people p ON p.id = o.buyer WHERE p.age IS NULL
{'ref': 'a'}
{'ref': 'b'}
{'ref': 'c'}
{'ref': 'd'}
? No item read from people has p.age.
> SELECT o.ref, p.name FROM orders o LEFT JOIN people p ON p.id = o.buyer AND o.ref = 'a'
{'name': 'Ann', 'ref': 'a'}
{'ref': 'b'}
{'ref': 'c'}
{'ref': 'd'}
> SELECT a.id, b.id FROM people a JOIN people b ON a.id < b.id
{'a.id': 1, 'b.id': 2}
{'a.id': 1, 'b.id': 3}
{'a.id': 2, 'b.id': 3}

-- A name that two sources have is never lost or guessed.
> SELECT * FROM people p JOIN orders o ON o.ref = 'c' WHERE p.id = 2
{'buyer': 9, 'id': 2, 'name': 'Bob', 'o.name': 'rush', 'ref': 'c'}
> SELECT name FROM people p, orders o
! ValidationException: name is ambiguous: put its table's alias before it (column 8)
> SELECT * FROM people, people
! ValidationException: Two sources are called people (column 23)
! Give one an alias with AS.
> SELECT * FROM people RIGHT JOIN orders ON true
{'buyer': 1, 'id': 1, 'lines': [{'sku': 'x', 'qty': 2}, {'sku': 'y', 'qty': 1}], 'name': 'Ann', 'ref': 'a'}
{'buyer': 1, 'id': 1, 'lines': [{'sku': 'x', 'qty': 5}], 'name': 'Ann', 'ref': 'b', 'tags': <<'gift'>>}
{'buyer': 1, 'id': 2, 'lines': [{'sku': 'x', 'qty': 2}, {'sku': 'y', 'qty': 1}], 'name': 'Bob', 'ref': 'a'}
{'buyer': 1, 'id': 2, 'lines': [{'sku': 'x', 'qty': 5}], 'name': 'Bob', 'ref': 'b', 'tags': <<'gift'>>}
{'buyer': 1, 'id': 3, 'lines': [{'sku': 'x', 'qty': 2}, {'sku': 'y', 'qty': 1}], 'name': 'Cy', 'ref': 'a'}
{'buyer': 1, 'id': 3, 'lines': [{'sku': 'x', 'qty': 5}], 'name': 'Cy', 'ref': 'b', 'tags': <<'gift'>>}
{'buyer': 9, 'id': 1, 'name': 'Ann', 'orders.name': 'rush', 'ref': 'c'}
{'buyer': 9, 'id': 2, 'name': 'Bob', 'orders.name': 'rush', 'ref': 'c'}
{'buyer': 9, 'id': 3, 'name': 'Cy', 'orders.name': 'rush', 'ref': 'c'}
{'id': 1, 'lines': [], 'name': 'Ann', 'ref': 'd'}
{'id': 2, 'lines': [], 'name': 'Bob', 'ref': 'd'}
{'id': 3, 'lines': [], 'name': 'Cy', 'ref': 'd'}
