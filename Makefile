PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint

run: $(VENV)/.has-planner
	$(BIN)/pomcp run launch/doors.yaml

test: $(VENV)/.has-tests
	$(BIN)/pytest -q tests/test_numba_internals.py
	$(BIN)/pytest -n auto -q

lint: $(VENV)/.has-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-planner: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.has-tests: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q uv  # torch is large, and pip unpacks on one core
	$(BIN)/uv pip install -q --python $(BIN)/python -e '.[dev]'
	touch $@ $(VENV)/.has-planner
