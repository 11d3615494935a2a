"""This package finds files of any format on any filesystem, opens them, and notices when they change.

It may import the loose modules of `sources`, other than `opening`.
"""
