"""This package describes a merge without planning it: its columns, its dtypes and its partitions.

Of `dataframes`, it may import `conversion`.
"""
