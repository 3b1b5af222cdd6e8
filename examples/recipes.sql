-- A recipe service in one table. Run it with: partiql examples/recipes.sql
--
--   pk          sk                     what it is
--   users#1     profile                a user
--   users#1     favorites#recipes#2    that user likes that recipe
--   recipes#2   details                a recipe
--
-- The index `inverse` swaps the two keys, so it answers "who likes this recipe?".

CREATE TABLE app (pk STRING, sk STRING, PRIMARY KEY (pk, sk), GLOBAL INDEX inverse (sk, pk));

INSERT INTO app VALUE {'pk': 'users#1', 'sk': 'profile', 'name': 'Hana', 'city': '京都'};
INSERT INTO app VALUE {'pk': 'users#2', 'sk': 'profile', 'name': 'Omar', 'city': 'Leeds'};
INSERT INTO app VALUE {'pk': 'recipes#1', 'sk': 'details', 'title': '肉じゃが', 'minutes': 40,
                       'tags': <<'stew', 'beef'>>};
INSERT INTO app VALUE {'pk': 'recipes#2', 'sk': 'details', 'title': '親子丼', 'minutes': 20,
                       'tags': <<'rice', 'chicken'>>};
INSERT INTO app VALUE {'pk': 'recipes#3', 'sk': 'details', 'title': 'Shakshuka', 'minutes': 25,
                       'tags': <<'eggs'>>};

-- Get a user: the whole key makes this a lookup.
SELECT * FROM app WHERE pk = 'users#1' AND sk = 'profile';
EXPLAIN SELECT * FROM app WHERE pk = 'users#1' AND sk = 'profile';

-- Get several recipes.
SELECT pk, title, minutes, tags FROM app WHERE pk IN ['recipes#1', 'recipes#2'] AND sk = 'details';

-- Add favourites, and remove one.
INSERT INTO app VALUE {'pk': 'users#1', 'sk': 'favorites#recipes#1'};
INSERT INTO app VALUE {'pk': 'users#1', 'sk': 'favorites#recipes#2'};
INSERT INTO app VALUE {'pk': 'users#1', 'sk': 'favorites#recipes#3'};
INSERT INTO app VALUE {'pk': 'users#2', 'sk': 'favorites#recipes#2'};
DELETE FROM app WHERE pk = 'users#1' AND sk = 'favorites#recipes#3';

-- List a user's favourites: a query of one partition.
SELECT sk FROM app WHERE pk = 'users#1' AND begins_with(sk, 'favorites#');
EXPLAIN SELECT sk FROM app WHERE pk = 'users#1' AND begins_with(sk, 'favorites#');

-- Who likes a recipe: a query of the index.
SELECT pk FROM "app"."inverse" WHERE sk = 'favorites#recipes#2' AND begins_with(pk, 'users#');
EXPLAIN SELECT pk FROM "app"."inverse" WHERE sk = 'favorites#recipes#2' AND begins_with(pk, 'users#');

-- Quick recipes: no key helps, so this scans.
SELECT title, minutes FROM app WHERE minutes < 30;
EXPLAIN SELECT title, minutes FROM app WHERE minutes < 30;
