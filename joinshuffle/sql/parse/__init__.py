"""This folder turns SQL text into sqlglot's tree.

Start at `parser`, which extracts the hints and refuses what sqlglot would let pass.

It imports no other folder of `sql`.
"""
