PYTHON ?= python3
BIN := .venv/bin
# Each process starts clusters of its own, so more of them than cores gain nothing.
PYTEST := pytest -q --numprocesses auto --maxprocesses 8 --dist worksteal
OLDEST_TESTS := tests/cluster tests/columns tests/dataframes tests/keys tests/sources \
	tests/end_to_end/test_faults.py tests/end_to_end/test_merge_properties.py tests/end_to_end/test_program_properties.py
DASK_TESTS := dask_expr.tests.test_merge dask_expr.tests.test_merge_asof tests.test_multi \
	tests.test_merge_column_and_index

.PHONY: demo test test-oldest test-dask lint bench

demo: .venv/installed
	$(BIN)/joinshuffle demo

test: .venv/installed-dev
	$(BIN)/python -m $(PYTEST)

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python -m $(PYTEST) $(OLDEST_TESTS)

# Dask's tests of the shape of its own expressions fail, so this is no part of CI.
test-dask: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m $(PYTEST) -c /dev/null -p no:cacheprovider -p support.accelerated --tb=line \
		-k "merge or join" --pyargs $(addprefix dask.dataframe.,$(DASK_TESTS))

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# QUERIES is a folder with TPC-H's q01.sql to q22.sql. Without it, they come from DuckDB's tpch extension.
# TPCDS is a folder with TPC-DS's queries, one in each .sql file. Without it, they are not timed.
bench: .venv/installed-dev
	$(BIN)/python benchmarks/engines.py $(if $(QUERIES),--queries "$(QUERIES)") $(if $(TPCDS),--tpcds "$(TPCDS)")
	$(BIN)/python benchmarks/overheads.py $(if $(QUERIES),--queries "$(QUERIES)")
	for name in local_join planning skew memory frames pipelines; do $(BIN)/python benchmarks/$$name.py || exit; done
	$(BIN)/python benchmarks/tables.py $(if $(QUERIES),--queries "$(QUERIES)")

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ .venv/installed

.venv-oldest/installed: setup.cfg tests/oldest-versions.txt
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install -q -e '.[test]' --constraint tests/oldest-versions.txt
	touch $@
