"""This package is the door for Dask DataFrame programs: `js.merge`, `js.merge_asof`, `js.accelerate` and `to_dask`.

A merge is a step of ours in Dask's tree of expressions (`merges`). When Dask optimizes the tree, the steps around it
are translated into one plan (`lifting`), and replaced with a task that runs that plan and tasks that read its result
(`running`). `conversion` takes columns from pandas to Arrow and back. It may import any layer but `cli` and `api`.
"""
