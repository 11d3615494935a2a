"""Converts between types, as a CAST asks or as an operator needs.

It may import `values` and `rendering`.
"""
