"""Implements the aggregate functions, one file for each family. `aggregate_table` lists the families.

An *aggregate* is what SQL calls, such as AVG. It is written in terms of *measures*, such as a sum and a count, which
the Aggregate node computes. `definitions` says what each must declare.
"""
