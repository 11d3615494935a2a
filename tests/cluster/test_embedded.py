"""The sessions of a process share one embedded cluster."""

import subprocess
import sys

SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
import joinshuffle as js, pandas as pd
from joinshuffle.execution.driver.engine import shared_engine

PARTITIONS, frame = "exec.shuffle_partitions", pd.DataFrame({"k": [1]})
first, second = ThreadPoolExecutor().map(js.connect, [None, None])
cluster = first.client.cluster
assert second.client.cluster is cluster and first.dashboard_link == second.dashboard_link

first.register("t", frame)
first.set("planner.join_strategy", "gather")
first.sql(f"ALTER SYSTEM SET {PARTITIONS} = 5")
assert (second.settings[PARTITIONS], second.settings["planner.join_strategy"]) == (5, "auto")
first.table("t").to_dask()  # This makes its client the current one.
third = js.connect()
first.close(), first.close(), second.close()
assert third.sql("SELECT 1 AS k").to_pandas().k[0] == 1
third.close()
assert cluster.status.name == "closed"

with js.connect() as session:
    assert session.settings[PARTITIONS] == "auto"
    merged = js.merge(frame, frame)
    assert len(merged.compute()) == 1 and shared_engine().client.cluster is session.client.cluster
assert len(merged.compute()) == 1

js.connect().client.cluster.close()
assert len(js.connect().sql("SELECT 1").to_arrow()) == len(merged.compute()) == 1
"""


def test_the_last_user_stops_the_cluster(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
