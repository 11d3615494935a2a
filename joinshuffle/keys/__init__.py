"""Keys of joins, groups and sorts: their encoding, numbering, order and placement hash.

It may import `columns` and the layers below it.
"""
