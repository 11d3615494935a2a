"""This folder has what all tables of text files share: a survey on the workers, and splits of the blocks that it finds.

`text_format` says what a format, such as CSV, must provide. Start at `text_table`. It may import `files` and the loose
modules of `sources`, other than `opening`.
"""
