PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint clean

demo: .venv/core
	$(BIN)/ulterior demo

test: .venv/extras
	$(BIN)/pytest

lint: .venv/extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Numba's cache does not notice an edit to a kernel's callee in another file.
clean:
	find src -name '*.nb[ic]' -delete

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/extras: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[cluster,graphs,gym,neural,tables,dev]'
	touch $@ .venv/core
