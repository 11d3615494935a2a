SELECT id, region FROM customers UNION ALL SELECT customer, region FROM orders UNION ALL SELECT NULL, 'none';
SELECT region FROM customers UNION SELECT region FROM orders ORDER BY 1 DESC LIMIT 3;
SELECT id, region FROM customers INTERSECT SELECT customer, region FROM orders;
SELECT customer FROM orders EXCEPT SELECT id FROM customers EXCEPT SELECT customer FROM nothing;
SELECT id, label FROM customers NATURAL JOIN (VALUES ('north', 1.5), ('', NULL), (NULL, 2)) v(region, label);
WITH sums AS (SELECT region, SUM(total) AS s FROM orders GROUP BY 1) SELECT a.region, b.s FROM sums a, sums b WHERE a.s < b.s;
SELECT region, COUNT(DISTINCT customer), COUNT(*), SUM(total) FILTER (WHERE paid) FROM orders GROUP BY region;
SELECT COUNT(DISTINCT sku), AVG(DISTINCT quantity), STDDEV(price), VAR_POP(quantity), BOOL_OR(price < 0) FROM items;
