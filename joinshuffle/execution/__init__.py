"""Run a physical plan: cut it into fragments, make them a Dask graph, and stream batches through each task."""
