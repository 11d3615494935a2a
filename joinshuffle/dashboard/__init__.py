"""The Joins page of Dask's dashboard. Only `charts`, `page` and `routes` import Bokeh, and only on the scheduler."""
