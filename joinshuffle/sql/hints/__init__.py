"""This folder applies the hints that `parse` has read to the joins of a plan, and to the text of a suggested query.

It may import `parse`.
"""
