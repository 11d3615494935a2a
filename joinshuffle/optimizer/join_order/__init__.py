"""Choosing the order of joins: the graph of relations, the search through it, and the cost of a tree.

It may import the other folders of `optimizer`.
"""
