-- A database as format 1 stores it. This file never changes.
CREATE TABLE signing_key (bytes BLOB NOT NULL);
CREATE TABLE orders (id INTEGER PRIMARY KEY, user TEXT NOT NULL, sku TEXT NOT NULL, quantity INTEGER NOT NULL);
CREATE INDEX orders_by_user ON orders (user);
CREATE TABLE payments (id INTEGER PRIMARY KEY, user TEXT NOT NULL, amount INTEGER NOT NULL);
CREATE TABLE votes (id INTEGER PRIMARY KEY);
PRAGMA user_version = 1;
INSERT INTO signing_key VALUES (zeroblob(32));
INSERT INTO orders VALUES (7, 'ann', '茶', 2);
