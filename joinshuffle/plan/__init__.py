"""What a query is: types, expressions, nodes and distributions. Immutable, and free of Dask."""
