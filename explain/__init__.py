"""This folder holds read-only views of a plan or a run: the shape plan, the hint log, the profile and their HTML.

It may import `optimizer`, `sql` and the layers below them, and never runs a query.
"""
