"""Random join trees over random tables give DuckDB's rows. `--hypothesis-profile search` looks further."""

import generators
from hypothesis import given
from hypothesis import strategies as st
from support import check, register


@given(tables=generators.tables(), queries=st.lists(generators.queries(), min_size=3, max_size=3))
def test_random_queries(session, partitions, tables, queries):
    register(session, tables, partitions=partitions)
    for sql in queries:
        check(session, tables, sql)
