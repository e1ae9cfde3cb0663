PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint fuzz bench

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

demo: $(VENV)/.base
	$(BIN)/polyopt show examples/matmul.py
	$(BIN)/polyopt bench examples/matmul.py --size 512

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: $(VENV)/.dev
	POLYOPT_FUZZ_EXAMPLES=$(or $(EXAMPLES),10000) $(BIN)/pytest -q -n auto tests/fuzz

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)
