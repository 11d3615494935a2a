"""This package has a worker's memory account, its spill files, and the workspace that gives both to an operator.

It imports no other folder of `execution`.
"""
