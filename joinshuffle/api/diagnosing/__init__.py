"""This package implements `js.diagnose`, which counts keys to say what a join would do.

`join_sides` makes a query of each side's keys, `repairs` knows the causes of near misses, and `census` counts both in
one query. `explain/diagnosis.py` shows the result.
"""
