"""This package runs inside a Dask task. It takes one fragment of a plan from its inputs to its sink.

Start at `tasks`, which calls `pipeline`. It may import `exchange`, `operators` and `memory`.
"""
