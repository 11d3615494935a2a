"""The immutable data that all layers share: nodes, expressions, types, distributions and metrics.

It may import only `common`.
"""
