"""What a run shows to be wrong, and the text that a user can paste to mend it.

It may import `shape` and `measurements`.
"""
