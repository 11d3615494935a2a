"""These are adapters for the private and undocumented parts of Dask, with a file for each subject.

No other folder uses such a name, or asks which version of Dask is installed. The tests in tests/cluster/dask_internals
fail when Dask changes something that an adapter relies on.
"""
