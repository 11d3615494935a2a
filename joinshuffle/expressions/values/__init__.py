"""Defines how values of each type are held, bounded and written as constants.

It imports no other folder of `expressions`.
"""
