"""Compare a profile's counts of unmatched and multiply matched probe rows with DuckDB's."""

from support.harness import duck


def assert_matches_counted(join, tables, on, may_stop_early=False):
    """`join` is the profile's entry for a join of the tables `l` and `r`, whichever of them built."""
    (build,) = join["build_tables"]
    probe = "l" if build == "r" else "r"
    pairs = f"SELECT COUNT(*) AS n FROM l JOIN r ON {on} GROUP BY {probe}.rowid"
    ((matched, multiple),) = duck(tables).sql(f"SELECT COUNT(*), COUNT(*) FILTER (n > 1) FROM ({pairs})").fetchall()
    unmatched = join["unmatched_probe_rows"]
    if unmatched is not None or not (may_stop_early and join["type"].startswith("RIGHT")):
        assert unmatched + join["filtered_rows"] + join["unread_rows"] == len(tables[probe]) - matched, join
    assert join["multiply_matched_probe_rows"] in ((multiple, None) if may_stop_early else (multiple,)), join
