"""This folder holds what users call: sessions, Frames, `diagnose` and the cell magic.

It may import any folder but `cli`.
"""
