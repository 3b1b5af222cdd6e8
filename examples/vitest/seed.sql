CREATE TABLE stock (id STRING PRIMARY KEY);
INSERT INTO stock VALUE {'id': 'tea', 'count': 10};
