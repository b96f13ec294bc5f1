# Needs only Python and make. uv is installed inside the clone, and finds or fetches Python 3.12.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo test test-slow lint docs benchmarks floors

setup: $(READY)

$(READY): pyproject.toml
	test -x .tools/bin/uv || ($(PYTHON) -m venv .tools && .tools/bin/pip install --quiet uv)
	test -x $(BIN)/python || .tools/bin/uv venv --quiet .venv
	.tools/bin/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable . --group dev
	touch $@

demo: $(READY)
	mkdir -p build
	$(BIN)/chainrisk analyze models/refund-assistant.yaml --ledger models/refund-assistant.counts.csv --seed 1 --report build/report.html

test: $(READY)
	$(BIN)/pytest -q -n 2 -m "not slow" -rfEs

test-slow: $(READY)
	$(BIN)/pytest -q -n 2 -m slow -rfEs

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/mkdocs build --strict

benchmarks: $(READY)
	$(BIN)/python -m benchmarks

# The oldest release of each dependency that pyproject.toml allows, beside the newest of all else.
floors: $(READY)
	.tools/bin/uv venv --quiet --clear build/floors
	.tools/bin/uv pip install --quiet --python build/floors --resolution lowest-direct --editable .
	.tools/bin/uv pip install --quiet --python build/floors duckdb
	build/floors/bin/chainrisk --help > /dev/null
	build/floors/bin/python -m tests.main_job build/floors
