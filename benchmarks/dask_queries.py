"""The joins of workloads.py in Dask DataFrame. Each takes read(table) and gives a lazy result."""

from functools import partial

import pandas as pd
from workloads import SHAPES


def shape(table, ours, theirs, how, read):
    """Takes both sums in one pass. As two expressions, each might get a merge of its own."""

    def sums(part):
        return pd.DataFrame([(len(part), (part.v * part.w).sum())], dtype=float)

    pairs = read("facts")[[*ours, "v"]].merge(read(table)[[*theirs, "w"]], how=how, left_on=ours, right_on=theirs)
    return pairs[["v", "w"]].map_partitions(sums, meta={0: float, 1: float}).sum()


QUERIES = {name: partial(shape, *how) for name, how in SHAPES.items()}
