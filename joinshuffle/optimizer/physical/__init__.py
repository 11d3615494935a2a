"""This folder gives a plan its strategies, algorithms, exchanges and runtime filters. Start at `distribute`.

It may import `estimates`.
"""
