> CREATE TABLE carts (id STRING PRIMARY KEY)
> INSERT INTO carts VALUE {'id': 'a', 'lines': [{'sku': 'tea', 'qty': 2}, {'sku': 'jam', 'qty': 1}], 'fees': {'post': 3, 'wrap': 1}, 'date': '2026-01-01'}, {'id': 'b', 'lines': [], 'fees': {}}
2 written

-- Wildcards, and functions of a list
> SELECT id, lines[*].sku AS skus, COLL_SUM(lines[*].qty) AS qty, CARDINALITY(lines) AS n FROM carts
{'id': 'a', 'n': 2, 'qty': 3, 'skus': ['tea', 'jam']}
{'id': 'b', 'n': 0, 'qty': NULL, 'skus': []}
> SELECT id, COLL_MAX(c.fees.*) AS dearest, keys(fees) AS names FROM carts c
{'dearest': 3, 'id': 'a', 'names': ['post', 'wrap']}
{'dearest': NULL, 'id': 'b', 'names': []}
> SELECT c.date FROM carts c WHERE c.id = 'a'
{'date': '2026-01-01'}

-- Maps to rows, and rows to a map
> SELECT c.id, fee, amount FROM carts c, UNPIVOT c.fees AS amount AT fee
{'amount': 1, 'fee': 'wrap', 'id': 'a'}
{'amount': 3, 'fee': 'post', 'id': 'a'}
> PIVOT l.qty AT l.sku FROM carts c, c.lines l
{'jam': 1, 'tea': 2}
> SELECT id, (PIVOT l.qty AT l.sku FROM c.lines l) AS basket FROM carts c
{'basket': {'tea': 2, 'jam': 1}, 'id': 'a'}
{'basket': {}, 'id': 'b'}

-- Subqueries that build lists, LET and GROUP AS
> SELECT id, (SELECT VALUE upper(l.sku) FROM c.lines l WHERE l.qty > 1) AS many FROM carts c
{'id': 'a', 'many': ['TEA']}
{'id': 'b', 'many': []}
> SELECT id, (SELECT l.sku, l.qty * 2 AS twice FROM c.lines l ORDER BY l.sku) AS doubled FROM carts c ORDER BY id
{'doubled': [{'sku': 'jam', 'twice': 2}, {'sku': 'tea', 'twice': 4}], 'id': 'a'}
{'doubled': [], 'id': 'b'}
> SELECT id FROM carts c WHERE EXISTS (SELECT * FROM c.lines l WHERE l.sku = 'jam')
{'id': 'a'}
> SELECT id, n FROM carts LET size(lines) AS n WHERE n > 0
{'id': 'a', 'n': 2}
> SELECT id, (SELECT VALUE m.l.sku FROM g m) AS skus FROM carts c, c.lines l GROUP BY c.id AS id GROUP AS g
{'id': 'a', 'skus': ['tea', 'jam']}
