"""These operators run GROUP BY and DISTINCT in one partition, by hashing or by sorting.

They may import the other operators.
"""
