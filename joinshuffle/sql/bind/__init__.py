"""From sqlglot's tree to a logical plan: names are resolved and expressions typed. Start at `binder`.

It may import the other folders of `sql`.
"""
