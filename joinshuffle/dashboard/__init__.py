"""This folder holds the Joins page of Dask's dashboard.

The page runs on the scheduler, and draws the snapshots that clients send.

It may import only `common`.
"""
