"""This folder turns sqlglot's tree into a logical plan: it resolves names and types expressions. Start at `binder`.

It may import the other folders of `sql`.
"""
