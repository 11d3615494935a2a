"""Holds loops over NumPy arrays, compiled by numba. They release the GIL, and know nothing of Arrow or of plans.

It imports no other folder.
"""
