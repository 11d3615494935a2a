"""Random join trees over random tables give DuckDB's rows. `--hypothesis-profile search` looks further."""

from hypothesis import given, settings
from hypothesis import strategies as st
from support import generators
from support.harness import check, register


@settings(max_examples=settings().max_examples * 3 // 5)  # Each configuration runs the same examples.
@given(tables=generators.tables(), queries=st.lists(generators.queries(), min_size=3, max_size=3))
def test_random_queries(session, partitions, tables, queries):
    register(session, tables, partitions=partitions)
    for sql in queries:
        check(session, tables, sql)


@settings(max_examples=settings().max_examples // 8)
@given(tables=generators.tables(), queries=st.lists(generators.hinted_queries(), min_size=3, max_size=3))
def test_hints_never_change_the_rows_and_are_all_logged(session, partitions, tables, queries):
    register(session, tables, partitions=partitions)
    for sql, plain, count in queries:
        check(session, tables, sql, plain)
        log = session.sql(sql).explain().hint_log
        assert len(log.used) + len(log.unused) + len(log.syntax_error) == count
