"""This package moves rows between tasks: it routes them, sends them, and keeps them until they are read.

It may import `memory`.
"""
