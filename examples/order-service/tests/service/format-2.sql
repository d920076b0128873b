-- A database as format 2 stores it. This file never changes.
CREATE TABLE signing_key (bytes BLOB NOT NULL);
CREATE TABLE orders (id INTEGER PRIMARY KEY, user TEXT NOT NULL, sku TEXT NOT NULL, quantity INTEGER NOT NULL, form TEXT);
CREATE INDEX orders_by_user ON orders (user);
CREATE UNIQUE INDEX orders_by_form ON orders (form);
CREATE TABLE payments (id INTEGER PRIMARY KEY, user TEXT NOT NULL, amount INTEGER NOT NULL);
CREATE TABLE votes (id INTEGER PRIMARY KEY);
PRAGMA user_version = 2;
INSERT INTO signing_key VALUES (zeroblob(32));
INSERT INTO orders VALUES (7, 'ann', '茶', 2, '67e55044-10b1-426f-9247-bb680e5fe0c8');
