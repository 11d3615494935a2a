"""Compiled loops over plain arrays. Nothing here knows of plans, Arrow types or Dask."""
