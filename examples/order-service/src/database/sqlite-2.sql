ALTER TABLE orders ADD COLUMN form TEXT;
CREATE UNIQUE INDEX orders_by_form ON orders (form);
PRAGMA user_version = 2;
