"""This package moves rows between tasks: it routes them, keeps them on the sender's worker, and fetches them.

It may import `memory`.
"""
