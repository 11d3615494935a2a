"""This package finds the Dask cluster, checks it, and provides the plugin on its scheduler.

It may import `dashboard`, `plan` and the layers below them, and knows nothing of how a query runs.
"""
