"""On the client, this package cuts a plan into stages, submits them, and plans again from their sizes.

Start at `engine`, which calls `run`. It may import the other folders of `execution`.
"""
