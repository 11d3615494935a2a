"""This folder holds small tools that several layers share, and that know nothing of plans or data.

It imports no other folder.
"""
