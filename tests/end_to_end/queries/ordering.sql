SELECT id, total FROM orders ORDER BY total DESC, id;
SELECT id, weight FROM orders ORDER BY weight DESC NULLS FIRST, id LIMIT 130;
SELECT region, name, id FROM customers ORDER BY 1 NULLS FIRST, name DESC, id;
SELECT id FROM orders ORDER BY day, id DESC LIMIT 5 OFFSET 3;
SELECT customer, SUM(total) AS s FROM orders GROUP BY 1 ORDER BY s DESC, customer LIMIT 7;
SELECT COUNT(*) FROM (SELECT * FROM items LIMIT 1000 OFFSET 900) t;
SELECT id FROM orders ORDER BY id LIMIT 0;
SELECT c.name, t.id FROM (SELECT * FROM orders ORDER BY total DESC, id LIMIT 40) t JOIN customers c ON c.id = customer WHERE paid;
SELECT id FROM orders ORDER BY id LIMIT 9223372036854775807 OFFSET 690;
