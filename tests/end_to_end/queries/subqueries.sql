-- Semi and anti joins
SELECT id FROM customers c WHERE EXISTS (SELECT * FROM orders WHERE customer = c.id AND total > credit);
SELECT id FROM customers c WHERE NOT EXISTS (SELECT 1 FROM orders WHERE customer = c.id LIMIT 1) AND credit > 0;
SELECT id FROM customers WHERE id IN (SELECT customer FROM orders WHERE id IN (SELECT order_id FROM items WHERE quantity = 1));
SELECT id FROM customers WHERE id NOT IN (SELECT customer FROM orders);
SELECT id FROM customers WHERE id NOT IN (SELECT customer FROM orders WHERE customer > 0);
SELECT id FROM customers WHERE id NOT IN (SELECT customer FROM nothing);
SELECT id FROM customers c WHERE id NOT IN (SELECT customer FROM orders WHERE region = c.region AND total > 480);
-- Marks, with SQL's NULL
SELECT id, id IN (SELECT customer FROM orders), id NOT IN (SELECT customer FROM nothing) FROM customers;
SELECT id, id IN (SELECT customer FROM orders WHERE region = c.region AND paid) FROM customers c;
SELECT id FROM customers c WHERE credit < 0 OR id IN (SELECT customer FROM orders) OR EXISTS (SELECT 1 FROM nothing);
SELECT id, (id, region) IN (SELECT customer, region FROM orders WHERE customer > 0) FROM customers;
SELECT credit > ALL (SELECT total FROM orders WHERE total > 0), credit < ANY (SELECT total FROM orders) FROM customers;
-- Scalars
SELECT id FROM orders WHERE total > (SELECT AVG(total) FROM orders) AND customer = (SELECT id FROM customers WHERE id = 7);
SELECT id, (SELECT COUNT(*) + 1 FROM orders WHERE customer = c.id HAVING COUNT(*) <> 2) FROM customers c;
SELECT id, (SELECT name FROM customers WHERE id = customer) FROM orders;
SELECT id, (SELECT COUNT(*) FROM customers WHERE credit > c.credit AND region = c.region) FROM customers c;
SELECT region, (SELECT MAX(credit) FROM customers WHERE region = o.region) FROM orders o GROUP BY region
HAVING COUNT(*) > (SELECT COUNT(*) FROM customers);
-- In ON, and to the right of what they read
SELECT c.id, o.id FROM customers c LEFT JOIN orders o ON c.id = customer AND o.id IN (SELECT order_id FROM items);
SELECT id, n FROM customers c, LATERAL (SELECT COUNT(*) AS n FROM orders WHERE customer = c.id);
-- A limit for each outer row
SELECT c.id, o.id FROM customers c, LATERAL (SELECT id FROM orders WHERE customer = c.id ORDER BY total DESC, id LIMIT 2) o;
SELECT c.id, o.total FROM customers c LEFT JOIN LATERAL (SELECT total FROM orders WHERE region = c.region ORDER BY total LIMIT 3 OFFSET 2) o ON TRUE;
SELECT c.id, o.id FROM customers c, LATERAL (SELECT id FROM orders WHERE total > credit ORDER BY total - credit, id LIMIT 2) o;
