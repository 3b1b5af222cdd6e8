> CREATE TABLE stock (sku STRING PRIMARY KEY)
> CREATE TABLE moves (n NUMBER PRIMARY KEY)
> INSERT INTO stock (sku, qty) VALUES ('tea', 1), ('jam', 2)
2 written
> INSERT INTO moves (n, sku, qty) VALUES (1, 'tea', 10), (2, 'tea', 5), (3, 'rye', 7)
3 written

-- The key of a new table is the one that the query keeps or groups by, or is named.
> CREATE TABLE sums AS SELECT sku, SUM(qty) AS qty FROM moves GROUP BY sku
> SHOW CREATE TABLE sums
CREATE TABLE sums (
    sku STRING,
    PRIMARY KEY (sku)
)
> CREATE TABLE lost AS SELECT qty FROM moves
! ValidationException: A table needs one PRIMARY KEY (column 14)
! Write CREATE TABLE lost PRIMARY KEY (id) AS ...
> CREATE TABLE clash PRIMARY KEY (sku) AS SELECT sku, qty FROM moves
! ValidationException: Nothing was created: two rows have sku = 'tea'
! Choose a key that is unique: CREATE TABLE t PRIMARY KEY (a, b) AS ...
> CREATE TABLE flags AS SELECT qty > 5 AS big FROM moves GROUP BY 1
! ValidationException: A key is a STRING, NUMBER or BINARY, not BOOL (column 1)
> SHOW TABLES
{'name': 'moves'}
{'name': 'stock'}
{'name': 'sums'}

-- An item may be given only one new value.
> UPDATE stock s SET qty = s.qty + m.qty FROM moves m WHERE m.sku = s.sku
! ValidationException: Nothing was changed: the item with sku = 'tea' matches several rows, which give it different values
! Keep one row for each item, as with DISTINCT ON or GROUP BY.
> UPDATE stock s SET qty = s.qty + m.qty FROM sums m WHERE m.sku = s.sku RETURNING *
{'qty': 16, 'sku': 'tea'}
1 written
> DELETE FROM moves m USING stock s WHERE s.sku = m.sku AND s.note <> 'kept'
! ValidationException: Nothing was changed. No item read from stock has s.note. If you mean it, test it with IS MISSING. (column 59)
> DELETE FROM moves m USING stock s WHERE s.sku = m.sku
2 written

-- ON CONFLICT
> INSERT INTO stock SELECT * FROM sums ON CONFLICT DO NOTHING
1 written
> INSERT INTO stock SELECT * FROM sums ON CONFLICT (sku) DO UPDATE SET qty = stock.qty + excluded.qty WHERE stock.qty < 10
1 written
> INSERT INTO stock (sku, qty) VALUES ('tea', 1), ('tea', 2) ON CONFLICT DO UPDATE SET qty = excluded.qty
! ValidationException: Nothing was changed: the statement gives sku = 'tea' twice
! Keep one row for each key, as with DISTINCT ON.
> INSERT INTO stock (sku, qty) VALUES ('tea', 1) ON CONFLICT (qty) DO NOTHING
! ValidationException: Only the primary key can conflict (column 51)
! Write ON CONFLICT (sku), or leave the names out.
> SELECT * FROM stock
{'qty': 14, 'sku': 'rye'}
{'qty': 16, 'sku': 'tea'}
{'qty': 2, 'sku': 'jam'}
