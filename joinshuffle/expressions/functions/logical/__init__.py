"""Implements comparisons, AND, OR and NOT, and the functions that choose among their arguments."""
