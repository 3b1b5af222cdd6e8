-- Numbers are exact; division rounds half-even to 38 digits.
> SELECT 0.1 + 0.2, 99999999999999999999999999999999999999 - 1, 2 / 3, 7 / 2, -7 % 3, -(1 + 2), -0.0
{'_1': 0.3, '_2': 99999999999999999999999999999999999998, '_3': 0.66666666666666666666666666666666666667, '_4': 3.5, '_5': -1, '_6': -3, '_7': 0}
> SELECT 1 / 0
! ValidationException: Division by zero
> SELECT 1e126
! ValidationException: Number overflow. Attempting to store a number with magnitude larger than supported range (column 8)
> SELECT round(2.5), round(-1.255, 2), round(1250, -2), floor(-1.5), ceil(1.2), trunc(1.99, 1), abs(-3), sign(-3), mod(7, 4), power(2, 100), sqrt(16)
{'_1': 3, '_10': 1267650600228229401496703205376, '_11': 4, '_2': -1.26, '_3': 1300, '_4': -2, '_5': 2, '_6': 1.9, '_7': 3, '_8': -1, '_9': 3}

-- NULL passes through; a wrong type gives nothing.
> SELECT 1 + NULL AS a, 1 + 'x' AS b, lower(NULL) AS c, lower(1) AS d, coalesce(MISSING, NULL, 3) AS e, nullif(1, 1) AS f
{'a': NULL, 'c': NULL, 'e': 3, 'f': NULL}
? 'x' is text, but 1 + 'x' needs a number.
? 1 is a number, but lower(1) needs text.

> SELECT 'a' || 'b' || 1, concat('x', 'y'), upper('ab'), length('日本語'), octet_length('日本語'), size('😀'), trim('  a '), ltrim('xxa', 'x')
{'_1': 'ab1', '_2': 'xy', '_3': 'AB', '_4': 3, '_5': 9, '_6': 2, '_7': 'a', '_8': 'a'}
> SELECT substring('abcdef', 2, 3), substr('abcdef', 0, 2), replace('a-b', '-', '+'), strpos('abc', 'c'), split('a#b', '#'), split_part('a#b#c', '#', -1)
{'_1': 'bcd', '_2': 'a', '_3': 'a+b', '_4': 3, '_5': ['a', 'b'], '_6': 'c'}
> SELECT 'abc' LIKE 'a_c', 'abc' LIKE 'A%', 'a%c' LIKE 'a!%c' ESCAPE '!', 'abab' LIKE '%ab', 'ab' LIKE 'a%b%b'
{'_1': true, '_2': false, '_3': true, '_4': true, '_5': false}
> SELECT CASE WHEN 1 > 2 THEN 'a' WHEN 2 > 1 THEN 'b' END, CASE 3 WHEN 1 THEN 'a' END, CASE 3 WHEN 1 THEN 'a' ELSE 'z' END
{'_1': 'b', '_2': NULL, '_3': 'z'}
> SELECT CAST('12.50' AS NUMBER), CAST(-1.9 AS INT), CAST(5 AS STRING), CAST('a' AS BINARY), CAST(<<2, 1>> AS LIST), CAST('true' AS BOOL)
{'_1': 12.5, '_2': -1, '_3': '5', '_4': x'61', '_5': [1, 2], '_6': true}
> SELECT CAST('twelve' AS NUMBER)
! ValidationException: Cannot cast 'twelve' to NUMBER
> SELECT to_iso(1798761600), to_iso(0.25), to_epoch('2027-01-01'), to_epoch('2027-01-01T09:00:00.5+09:00')
{'_1': '2027-01-01T00:00:00Z', '_2': '1970-01-01T00:00:00.250Z', '_3': 1798761600, '_4': 1798761600.5}
> SELECT to_iso(1798761600000)
! ValidationException: 1.79876e+12 seconds is outside the years 1 to 9999. Are they milliseconds?
! For milliseconds, use epoch_ms(x).
> SELECT [10, 20][1], {'a': {'b': 1}}.a.b, type_of(<<'a'>>), 1 = true, 1 IN (true), [1] = [1.0]
{'_1': 20, '_2': 1, '_3': 'SS', '_4': false, '_5': false, '_6': true}
? 1 is a number, but 1 = true takes it for a boolean.
? 1 is a number, but 1 IN [true] takes it for a boolean.

-- Refusals name the cause.
> SELECT lenght('a')
! ValidationException: Unrecognized function: lenght (column 8)
! Did you mean length?
> SELECT lower('a', 'b')
! ValidationException: lower takes 1 argument, not 2 (column 8)
! It is lower(s: text) -> text.
> SELECT CAST(1 AS DATE)
{'_1': '1970-01-01'}
> SELECT "hello"
! ValidationException: "hello" names an attribute, but a SELECT without FROM has no item (column 8)
! Strings take single quotes: 'hello'.
> 1 + 1
! ValidationException: This is an expression, not a statement (column 1)
! For the value of an expression, put SELECT before it.
> SELEKT * FROM dishes
! ValidationException: Statement wasn't well formed, can't be processed: Expected data manipulation (column 1)
! Did you mean SELECT for SELEKT?
> SELECT * FORM dishes
! ValidationException: Statement wasn't well formed, can't be processed: Expected FROM after SELECT list (column 10)
! Did you mean FROM for FORM?
> SELECT a FROM dishes WHER a = 1
! ValidationException: Statement wasn't well formed, can't be processed: Unexpected token after expression (column 22)
! Did you mean WHERE for WHER?
> SELECT * FROM my-table
! ValidationException: Statement wasn't well formed, can't be processed: Unexpected keyword (column 18)
! A name with a dash needs double quotes: "my-table".
> DELETE FROM my-table WHERE a = 1
! ValidationException: Statement wasn't well formed, can't be processed: Unexpected token after expression (column 15)
! A name with a dash needs double quotes: "my-table".
> SELECT * FROM dishes WHERE value = 1
! ValidationException: Statement wasn't well formed, can't be processed: Unexpected keyword (column 28)
! value is a reserved word. As a name, write "value".
> SELECT key, b FROM dishes
! ValidationException: Statement wasn't well formed, can't be processed: Unexpected keyword (column 8)
! key is a reserved word. As a name, write "key".
> SELECT value FROM dishes
! ValidationException: Statement wasn't well formed, can't be processed: Expected data manipulation (column 14)
! value is a reserved word. As a name, write "value".
> SELECT * FROM dishes WHERE name = 'O'Hara'
! ValidationException: Statement wasn't well formed, can't be processed:  (column 42)
! Double a quote inside a string: 'O''Hara'.
> SELECT * FROM dishes WHERE name == 'x'
! ValidationException: Statement wasn't well formed, can't be processed: Unexpected operator (column 34)
! Equality is a single =.
> SELECT * FROM dishes WHERE a = 1 ORder=2
! ValidationException: Statement wasn't well formed, can't be processed: Unexpected token after expression (column 39)
! ORder is a reserved word. As a name, write "ORder".
