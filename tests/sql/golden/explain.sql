> CREATE TABLE app (pk STRING, sk STRING, PRIMARY KEY (pk, sk), GLOBAL INDEX inverse (sk, pk), LOCAL INDEX by_price (pk, price NUMBER) PROJECT KEYS, GLOBAL INDEX by_state (state STRING, due NUMBER))

-- The planner picks an index, and says how to name it for DynamoDB.
> EXPLAIN SELECT COUNT(*) FROM app WHERE sk = 'favorites#recipes#25' AND begins_with(pk, 'users')
Project count(*)
  Aggregate count(*)
    IndexQuery app.inverse
        key: sk = 'favorites#recipes#25' AND begins_with(pk, 'users')
DynamoDB: refuses: Unexpected path component at 1:8:5
  DynamoDB takes only a plain path here: no aggregate, function, literal or ?.
  It would also scan.
  To avoid a scan, write FROM "app"."inverse".
> EXPLAIN SELECT * FROM app WHERE sk = 'profile'
IndexQuery app.inverse
    key: sk = 'profile'
DynamoDB: scan app
  To avoid a scan, write FROM "app"."inverse".

-- An index is sparse: items without `due` would be hidden.
> EXPLAIN SELECT * FROM app WHERE state = 'open'
Scan app
    filter: state = 'open'
DynamoDB: scan app
  To avoid a scan, write FROM "app"."by_state". by_state is not chosen unless it is named, since it leaves out items without due.
> EXPLAIN SELECT * FROM app WHERE state = 'open' AND due < 5 AND title <> 'x'
IndexQuery app.by_state
    key: state = 'open' AND due < 5
    filter: title <> 'x'
DynamoDB: scan app
  To avoid a scan, write FROM "app"."by_state".
> EXPLAIN SELECT title FROM app WHERE pk = 'a' AND price > 5 ORDER BY price DESC LIMIT 3
Project title
  Limit 3
    IndexQuery app.by_price
        key: pk = 'a' AND price > 5
        fetch: each item from the table, as the index lacks attributes
        order: by key, backwards, so no sort is needed
DynamoDB: refuses: Unsupported clause: LIMIT at 1:78:1
  DynamoDB takes Limit as a member of the request, and counts items read, not matches.

-- Ranges and branches merge.
> EXPLAIN SELECT * FROM app WHERE pk = 'a' AND sk > '1' AND sk < '5'
Query app
    key: pk = 'a' AND sk > '1' AND sk < '5'
DynamoDB: scan app
  To avoid a scan, test pk once, with = or a written IN list, and sk once (BETWEEN has two ends).
> EXPLAIN SELECT * FROM app WHERE pk = 'a' AND (sk <= 'm' OR sk BETWEEN 'c' AND 'p' OR sk LIKE 'x%')
Query app
    key: pk = 'a' AND sk <= 'p'
    key: pk = 'a' AND begins_with(sk, 'x')
    filter: sk <= 'm' OR sk BETWEEN 'c' AND 'p' OR sk LIKE 'x%'
DynamoDB: refuses: Unsupported operator in Condition Expression. Operator: like
  DynamoDB has begins_with(a, 'x') and contains(a, 'x').
> EXPLAIN SELECT * FROM app WHERE pk IN ('a', 'b', 'c', 'd') AND sk IN ('x', 'y')
KeyLookup app
    key: pk = 'a' AND sk = 'x'
    key: pk = 'a' AND sk = 'y'
    key: pk = 'b' AND sk = 'x'
    key: pk = 'b' AND sk = 'y'
    key: pk = 'c' AND sk = 'x'
    ... and 3 more
DynamoDB: get app (8 reads)
> EXPLAIN SELECT * FROM app WHERE pk = 'a' AND pk = 'b'
Query app
    key: none can match
DynamoDB: scan app
  To avoid a scan, test pk once, with = or a written IN list.

> EXPLAIN SELECT * FROM app.inverse WHERE pk = 'a'
IndexScan app.inverse
    filter: pk = 'a'
DynamoDB: scan app.inverse
  To avoid a scan, write FROM "app".
> EXPLAIN SELECT * FROM app WHERE (note = 'x' OR note = 'y') AND cost >= 1 AND cost <= 9
Scan app
    filter: (note = 'x' OR note = 'y') AND cost >= 1 AND cost <= 9
DynamoDB: scan app
  To avoid a scan: CREATE INDEX by_note_cost ON app (note STRING, cost NUMBER); then write FROM "app"."by_note_cost", and test note once, with = or a written IN list, and cost once (BETWEEN has two ends).
> EXPLAIN SELECT * FROM app WHERE email = 'a@example.com' AND age > 30
Scan app
    filter: email = 'a@example.com' AND age > 30
DynamoDB: scan app
  To avoid a scan: CREATE INDEX by_email_age ON app (email STRING, age NUMBER); then write FROM "app"."by_email_age".
> EXPLAIN SELECT kind, COUNT(*) AS n FROM app GROUP BY kind HAVING n > 1 ORDER BY n DESC LIMIT 5
Project kind, count(*) AS n
  Limit 5
    TopN count(*) DESC
      Filter count(*) > 1
        Aggregate count(*)
            group by: kind
          Scan app
DynamoDB: refuses: Aliasing is not supported
> EXPLAIN SELECT f.pk, r.title FROM app f JOIN app r ON r.pk = substring(f.sk, 11) AND r.sk = 'details' WHERE f.pk = 'users#1'
Project f.pk, r.title
  LookupJoin ON r.pk = substring(f.sk, 11)
    Query app AS f
        key: pk = 'users#1'
    KeyLookup app AS r
        key: sk = 'details' AND pk = substring(f.sk, 11)
DynamoDB: refuses: Only select from a single table or index is supported.
> EXPLAIN SELECT a.pk, t FROM app a LEFT JOIN app b ON a.title = b.title, a.tags t
Project a.pk, t
  Unnest a.tags AS t
    LeftHashJoin ON b.title = a.title
      Scan app AS a
      Scan app AS b
DynamoDB: refuses: Only select from a single table or index is supported.
> EXPLAIN SELECT * FROM app WHERE pk IN (SELECT pk FROM app WHERE sk = 'profile')
Query app
    key: pk IN (subquery 1)
Subquery 1:
  Project pk
    IndexQuery app.inverse
        key: sk = 'profile'
DynamoDB: refuses: Unsupported token in expression: SELECT at 1:32:6
  It would also scan.
  To avoid a scan, test pk once, with = or a written IN list.
  To avoid a scan, write FROM "app"."inverse".

> EXPLAIN UPDATE app SET n = n + 1 WHERE pk = 'a' AND sk = 'b' AND version = 3
Update app
    SET n = n + 1
    key: pk = 'a' AND sk = 'b'
    fails unless: version = 3
DynamoDB: update one item of app
> EXPLAIN DELETE FROM app WHERE pk = 'a'
Delete app
  Query app
      key: pk = 'a'
DynamoDB: refuses: Where clause does not contain a mandatory equality on all key attributes
  DynamoDB writes one item at a time: WHERE pk = ... AND sk = ...
> EXPLAIN INSERT INTO app (pk, sk) VALUES ('a', 'b')
Insert app
  Values (1)
DynamoDB: refuses: Unsupported operation: Inserting multiple items in a single statement is not supported, use "INSERT INTO tableName VALUE item" instead
  DynamoDB inserts one item at a time: INSERT INTO t VALUE {'a': 1, 'b': 2}.
