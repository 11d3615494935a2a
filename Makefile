PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/joinshuffle demo

test: .venv/installed-dev
	$(BIN)/python -m pytest -q

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# QUERIES is a folder with TPC-H's q01.sql to q22.sql. Without it, they come from DuckDB's tpch extension.
bench: .venv/installed-dev
	$(BIN)/python benchmarks/engines.py $(if $(QUERIES),--queries "$(QUERIES)")
	$(BIN)/python benchmarks/overheads.py $(if $(QUERIES),--queries "$(QUERIES)")
	for name in local_join planning skew memory; do $(BIN)/python benchmarks/$$name.py || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ .venv/installed
