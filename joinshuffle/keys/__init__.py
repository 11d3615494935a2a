"""Encodes, numbers, orders and hashes the keys of joins, groups and sorts.

It may import `columns` and the layers below it.
"""
