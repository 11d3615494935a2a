"""This folder chooses the order of joins. It has the graph of relations, the search, and the cost of a tree.

It may import the other folders of `optimizer`.
"""
