"""This folder holds the `joinshuffle` command, and the formats that it prints and writes.

It is the top layer, and nothing imports it.
"""
