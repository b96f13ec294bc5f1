# Needs only Python and make. uv is installed inside the clone, and finds or fetches Python 3.12.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo test test-slow lint docs benchmarks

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
	$(BIN)/pytest -q -n 2 -m "not slow"

test-slow: $(READY)
	$(BIN)/pytest -q -n 2 -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/mkdocs build --strict

benchmarks: $(READY)
	$(BIN)/python -m benchmarks
