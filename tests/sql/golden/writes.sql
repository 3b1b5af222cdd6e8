> CREATE TABLE tasks (id NUMBER PRIMARY KEY, GLOBAL INDEX by_rank (state STRING, rank NUMBER))
> INSERT INTO tasks (id, state, rank) VALUES (1, 'open', 1), (2, 'open', 2), (3, 'done', 3)
3 written
> INSERT INTO tasks (id) VALUES (1)
! DuplicateItemException: Duplicate primary key exists in table
> INSERT INTO tasks (id, state) VALUES (4)
! ValidationException: Each row needs 2 values, in parentheses (column 38)
> INSERT INTO tasks VALUE {'id': 4, 'state': "open"}
! ValidationException: "open" names an attribute, but INSERT has no item (column 44)
! Strings take single quotes: 'open'.
> INSERT INTO tasks VALUE {'state': 'open'}
! ValidationException: Key attribute should be present in the item: Key id
! Every item needs id.
> UPSERT INTO tasks VALUE {'id': 3, 'state': 'done', 'rank': 30, 'blob': x'00ff'} RETURNING ALL OLD *
{'id': 3, 'rank': 3, 'state': 'done'}
1 written
> INSERT INTO tasks SELECT id + 10 AS id, state FROM tasks
3 written
> INSERT INTO tasks (id, note) SELECT id + 20, 'copy' FROM tasks WHERE id = 1
1 written

-- Each item is touched once, though the update moves it in the index being read.
> UPDATE tasks SET rank = rank + 10 WHERE state = 'open' AND rank > 0 RETURNING *
{'id': 1, 'rank': 11, 'state': 'open'}
{'id': 2, 'rank': 12, 'state': 'open'}
2 written
> UPDATE tasks t SET t.note = upper(t.state) || '!' WHERE t.id IN (11, 13) RETURNING MODIFIED NEW *
{'note': 'DONE!'}
{'note': 'OPEN!'}
2 written
> UPDATE tasks SET id = 5 WHERE state = 'open'
! ValidationException: One or more parameter values were invalid: Cannot update attribute id. This attribute is part of the key (column 18)

-- A whole key still fails when its condition does.
> UPDATE tasks SET rank = 0 WHERE id = 1 AND rank = 1
! ConditionalCheckFailedException: The conditional request failed
> UPDATE tasks SET rank = 0 WHERE id = 99
! ConditionalCheckFailedException: The conditional request failed
> DELETE FROM tasks WHERE id = 1 AND state = 'done'
! ConditionalCheckFailedException: The conditional request failed
> DELETE FROM tasks WHERE id = 99
0 written
> DELETE FROM tasks WHERE id = '1'
! ValidationException: Key attribute's data type should match its data type in table's schema: Key id (column 30)
! id is a NUMBER.

-- A slip must not empty the table.
> DELETE FROM tasks WHERE state <> "done"
0 written
? No item read from tasks has "done". Strings take single quotes: 'done'.
> DELETE FROM tasks WHERE NOT stat = 'done'
! ValidationException: Nothing was changed. No item read from tasks has stat. Did you mean state? (column 29)
> UPDATE tasks SET rank = 0 WHERE tasks.state <> 'done'
! ValidationException: Nothing was changed. 1 of 5 items would match only by default, such as id = 21, which has no tasks.state. (column 33)
! The first of these statements takes such items, and the second leaves them:
UPDATE tasks SET rank = 0 WHERE tasks.state <> 'done' OR tasks.state IS NULL;
UPDATE tasks SET rank = 0 WHERE tasks.state <> 'done' AND tasks.state IS NOT NULL;
> DELETE FROM tasks WHERE stat = 'done'
0 written
? No item read from tasks has stat. Did you mean state?
> DELETE FROM tasks WHERE rank IS MISSING
4 written
> SELECT * FROM tasks
{'blob': x'00ff', 'id': 3, 'rank': 30, 'state': 'done'}
{'id': 1, 'rank': 11, 'state': 'open'}
{'id': 2, 'rank': 12, 'state': 'open'}
> DELETE FROM tasks
3 written
