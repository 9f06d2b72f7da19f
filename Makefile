PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of processes, each of which would compile ukemi again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint bench lock

demo: .venv/.plain
	$(BIN)/ukemi demo

test: .venv/.dev
	$(BIN)/pytest -n auto --dist worksteal -m "not slow"

test-slow: .venv/.dev
	$(BIN)/pytest -n auto --dist worksteal -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make bench ONLY=recover` runs benchmarks/bench_recover.py alone.
bench: .venv/.dev
	@status=0; for file in benchmarks/bench_$(or $(ONLY),*).py; do \
		echo "== $$file"; $(BIN)/python -m benchmarks.$$(basename $$file .py) || status=1; \
	done; exit $$status

lock: .venv/.dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml --output-file requirements.lock

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("ukemi needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv

.venv/.plain: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/pip install --quiet --constraint requirements.lock --editable .
	@touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --requirement requirements.lock --editable .
	@touch $@ .venv/.plain
