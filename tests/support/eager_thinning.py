"""Have keys transferred and scans folded wherever that is legal, whatever it costs."""

import math

from joinshuffle.optimizer import repeated_reads
from joinshuffle.optimizer.rules import fold_scans, transfer_keys


def transfer_eagerly(monkeypatch):
    for name, value in {"_FEWEST_ROWS": 0, "_MARGIN": 1e-9, "_MOST_PASSING": 1}.items():
        monkeypatch.setattr(transfer_keys, name, value)


def fold_eagerly(monkeypatch):
    for name, value in {"_ORIGIN_SHARE": 1e9, "MOST_PASSING": math.inf, "_is_clustered": lambda *_: False}.items():
        monkeypatch.setattr(repeated_reads, name, value)
    for name, value in {"_FOLD_COST": 0, "MOST_PASSING": math.inf, "_gain": lambda group, _: len(group)}.items():
        monkeypatch.setattr(fold_scans, name, value)
