"""This folder reads CSV files as a table. Start at `csv_table`.

It may import `files` and the loose modules of `sources`, other than `opening`.
"""
