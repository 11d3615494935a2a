"""What runs inside a Dask task: one fragment of a plan, from its inputs to its sink.

Start at `tasks`, which calls `pipeline`. It may import `exchange`, `operators` and `memory`.
"""
