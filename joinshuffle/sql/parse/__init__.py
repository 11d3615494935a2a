"""From text to sqlglot's tree. Start at `parser`, which lifts out the hints and refuses what sqlglot would let pass.

It imports no other folder of `sql`.
"""
