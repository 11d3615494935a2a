"""Files of any format, on any filesystem: finding them, opening them, and noticing when they change.

It may import the loose modules of `sources`, other than `opening`.
"""
