import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.logical_plans import Planner

ROWS = 600_000


@pytest.fixture(scope="module", params=["memory", "small groups", "one group"])
def planner(request, tmp_path_factory):
    rng = np.random.default_rng(1)
    start = rng.integers(0, 1000, ROWS)
    words = pa.array(["red", "green tea", "blue", "7"]).take(rng.choice(4, ROWS, p=[0.6, 0.02, 0.28, 0.1]))
    facts = pa.table({"sorted": np.arange(ROWS) // 4, "start": start, "stop": start + 5, "word": words})
    if request.param != "memory":
        path = tmp_path_factory.mktemp("estimates") / "facts.parquet"
        pq.write_table(facts, path, row_group_size=ROWS if request.param == "one group" else 5000)
        facts = path
    return Planner({"facts": facts, "keys": pa.table({"id": np.arange(1000), "kind": np.arange(1000) % 10})})


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT 1 FROM facts WHERE word LIKE '%tea'", 0.02 * ROWS),
        ("SELECT 1 FROM facts WHERE start < 100 AND stop < 105", 0.1 * ROWS),
        ("SELECT 1 FROM facts WHERE start % 10 = 3 AND word = 'red'", 0.06 * ROWS),
        ("SELECT 1 FROM facts WHERE sorted BETWEEN 140000 AND 143000", 12_000),
        ("SELECT 1 FROM facts WHERE sorted < 1000 AND word = 'red'", 2400),
        ("SELECT DISTINCT sorted FROM facts", ROWS / 4),
        ("SELECT DISTINCT word FROM facts", 4),
        ("SELECT 1 FROM facts JOIN keys ON start + 0 = COALESCE(id, -1) WHERE kind = 1", 0.1 * ROWS),
        ("SELECT 1 FROM facts JOIN keys ON start = id WHERE id < 100", 0.1 * ROWS),
        ("SELECT 1 FROM facts WHERE start IN (SELECT id FROM keys WHERE kind < 3)", 0.3 * ROWS),
        ("SELECT 1 FROM facts WHERE start NOT IN (SELECT id FROM keys WHERE kind < 3)", 0.7 * ROWS),
        ("SELECT start FROM facts UNION ALL SELECT id FROM keys", ROWS + 1000),
    ],
)
def test_estimated_rows(planner, sql, rows):
    assert planner.rows(sql) == pytest.approx(rows, rel=0.2)


def test_a_filter_that_no_sampled_row_passes_is_rare(planner):
    assert 1 <= planner.rows("SELECT 1 FROM facts WHERE word LIKE '%x%'") < 20


def test_a_filter_that_fails_on_the_sample_is_still_estimated(planner):
    assert 1 <= planner.rows("SELECT 1 FROM facts WHERE CAST(word AS INTEGER) > 3") < ROWS
