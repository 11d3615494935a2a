"""Moving rows between tasks: where each row goes, how it is sent, and how it is kept and read.

It may import `memory`.
"""
