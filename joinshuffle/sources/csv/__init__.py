"""This folder is the CSV format of `text` tables. Start at `csv_format`.

It may import `text`, `files` and the loose modules of `sources`, other than `opening`.
"""
