"""Carriers, which a worker's threads share."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa

from joinshuffle.dataframes.conversion.carriers import Carrier


def test_threads_restore_the_same_categories_at_once():
    categories = np.random.default_rng(0).permutation(200_000)
    sent = pickle.dumps(Carrier.of(pd.CategoricalDtype(categories)))
    codes = pa.chunked_array([pa.array([1, 2], pa.int32())])
    with ThreadPoolExecutor(4) as threads:
        for _ in range(10):
            for restored in threads.map(pickle.loads(sent).restore, [codes] * 4):
                assert list(restored) == list(categories[1:3])
