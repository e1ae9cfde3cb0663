PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The oldest and the newest that are supported, and the tests that depend on syntax trees and bytecode.
PYTHONS ?= 3.10 3.14
SYNTAX = source held_code refusals loops scalars unassigned arguments habits numba_habits
TESTS ?= $(SYNTAX:%=tests/frontends/python/test_%.py) tests/frontends/python/library/test_inlining.py \
	tests/frontends/compute/test_mistakes.py tests/test_kernel*.py tests/runtime/test_pickling.py

.PHONY: demo test test-all pythons test-pythons lint fuzz bench

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

$(VENV)-%/.test: pyproject.toml
	test -x $(@D)/bin/python || micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge python=$* pip
	$(@D)/bin/python -m pip install --quiet --no-compile --editable '.[test]'
	touch $@

demo: $(VENV)/.base
	$(BIN)/polyopt show examples/matmul.py
	$(BIN)/polyopt bench examples/matmul.py --size 512

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto

test-all: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --all

pythons: $(PYTHONS:%=$(VENV)-%/.test)

test-pythons: pythons
	$(MAKE) --jobs --output-sync $(PYTHONS:%=test-python-%)

test-python-%: $(VENV)-%/.test
	$(VENV)-$*/bin/python -m pytest -q $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: $(VENV)/.dev
	POLYOPT_FUZZ_EXAMPLES=$(or $(EXAMPLES),10000) $(BIN)/pytest -q -n auto --all tests/fuzz
	$(BIN)/python -m tests.fuzz.campaign --seeds $(or $(SEEDS),0:20000) --jobs 2
	$(BIN)/python -m tests.fuzz.c_campaign --seeds $(or $(C_SEEDS),0:10000) --jobs 2

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)
