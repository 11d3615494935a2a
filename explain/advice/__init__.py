"""This folder finds what a run shows to be wrong, and writes the text that a user can paste to mend it.

It may import `shape` and `measurements`.
"""
