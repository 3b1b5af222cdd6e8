> CREATE TABLE pots (id NUMBER PRIMARY KEY)
> INSERT INTO pots (id, n) VALUES (1, 1), (2, 'two')
2 written

-- A statement that fails half way changes nothing.
> INSERT INTO pots (id) VALUES (3), (1)
! DuplicateItemException: Duplicate primary key exists in table
> UPDATE pots SET n = n + 1
! ValidationException: Nothing was changed. n is text in the item with id = 2, but n + 1 needs a number. (column 21)
! Convert it with CAST, or leave such items out with IS NUMBER or the like.
> SELECT * FROM pots
{'id': 1, 'n': 1}
{'id': 2, 'n': 'two'}

-- A transaction reads its own writes, outlives a failed statement, and takes DDL back too.
> BEGIN
> DELETE FROM pots WHERE id = 2
1 written
> INSERT INTO pots (id) VALUES (1)
! DuplicateItemException: Duplicate primary key exists in table
> CREATE INDEX by_n ON pots (n NUMBER)
> SELECT * FROM pots.by_n
{'id': 1, 'n': 1}
> BEGIN
! ValidationException: A transaction is open (column 1)
> ROLLBACK
> SELECT * FROM pots.by_n
! ValidationException: The table does not have the specified index (column 15)
! pots has no index.
> SELECT COUNT(*) FROM pots
{'_1': 2}
> COMMIT
! ValidationException: No transaction is open (column 1)
