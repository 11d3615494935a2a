"""This folder is the JSON lines format of `text` tables. Start at `json_format`.

It may import `text`, `files` and the loose modules of `sources`, other than `opening`.
"""
