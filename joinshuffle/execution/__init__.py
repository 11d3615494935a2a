"""This package runs a physical plan on Dask. Each folder may import those below it:

    driver     on the client: plans stage by stage, and submits Dask tasks
    worker     in a task: runs one fragment of the plan on one partition
    exchange   moves rows between tasks
    operators  join, aggregate and sort streams of batches
    memory     accounts for a worker's memory, and spills to its disk

It may import any layer but `cli`, `api` and `dataframes`.
"""
