"""The Joins page of Dask's dashboard. It runs on the scheduler, and draws the snapshots that clients send.

It may import only `common`.
"""
