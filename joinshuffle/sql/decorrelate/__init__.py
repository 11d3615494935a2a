"""This folder turns subqueries into joins, so that none runs once for each row. Start at `subqueries`.

It may import `parse`, `scope`, `category_order` and `limits`.
"""
