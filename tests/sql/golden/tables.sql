> CREATE TABLE app (pk STRING, sk STRING, price NUMBER, PRIMARY KEY (pk, sk), LOCAL INDEX by_price (pk, price) PROJECT KEYS, GLOBAL INDEX inverse (sk, pk) PROJECT (title, "value"))
> CREATE TABLE IF NOT EXISTS app (id STRING PRIMARY KEY)
> CREATE TABLE "my-blobs" (id BINARY PRIMARY KEY)
> CREATE INDEX by_email ON app (email STRING, sk)
> CREATE INDEX IF NOT EXISTS by_email ON app (email STRING)
> SHOW TABLES
{'name': 'app'}
{'name': 'my-blobs'}
> DESCRIBE app
{'kind': 'global index', 'name': 'by_email', 'partition_key': 'email STRING', 'projection': 'ALL', 'sort_key': 'sk STRING'}
{'kind': 'global index', 'name': 'inverse', 'partition_key': 'sk STRING', 'projection': '(title, "value")', 'sort_key': 'pk STRING'}
{'kind': 'local index', 'name': 'by_price', 'partition_key': 'pk STRING', 'projection': 'KEYS', 'sort_key': 'price NUMBER'}
{'kind': 'table', 'name': 'app', 'partition_key': 'pk STRING', 'sort_key': 'sk STRING'}
> SHOW CREATE TABLE app
CREATE TABLE app (
    pk STRING,
    sk STRING,
    price NUMBER,
    email STRING,
    PRIMARY KEY (pk, sk),
    LOCAL INDEX by_price (pk, price) PROJECT KEYS,
    GLOBAL INDEX inverse (sk, pk) PROJECT (title, "value"),
    GLOBAL INDEX by_email (email, sk)
)
> DROP INDEX by_emial ON app
! ValidationException: The table does not have the specified index (column 12)
! Did you mean by_email?
> DROP INDEX by_email ON app
> DROP INDEX IF EXISTS by_email ON app
> DROP TABLE "my-blobs"
> DROP TABLE IF EXISTS "my-blobs"
> DROP TABLE ap_p
! ResourceNotFoundException: Requested resource not found (column 12)
! There is no table ap_p. Did you mean app?
> SELECT * FROM "app.inverse"
! ResourceNotFoundException: Requested resource not found (column 15)
! For an index, quote each name by itself: "app"."inverse".
> CREATE TABLE bad (id STRING)
! ValidationException: A table needs one PRIMARY KEY (column 14)
! For two attributes, write PRIMARY KEY (pk, sk).
> CREATE TABLE bad (id STRING PRIMARY KEY, title STRING)
! ValidationException: title is in no key, so its type would not be enforced (column 42)
! Declare only key attributes. Items can have any others.
> CREATE TABLE bad (id BOOL PRIMARY KEY)
! ValidationException: A key is a STRING, NUMBER or BINARY, not BOOL (column 19)
> CREATE TABLE bad (PRIMARY KEY (id))
! ValidationException: id has no type (column 32)
! Write id STRING, NUMBER or BINARY.
> CREATE INDEX again ON app (price STRING)
! ValidationException: price is already a NUMBER (column 28)
