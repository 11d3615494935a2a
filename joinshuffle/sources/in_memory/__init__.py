"""These sources have their rows in the client's memory. Each opens as a `MemoryTable`.

It may import the loose modules of `sources`, other than `opening`.
"""
