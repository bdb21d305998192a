PYTHON ?= python3
BIN := .venv/bin
EXTRAS := bayes,cluster,graphs,gym,maps,neural,tables

.PHONY: demo test lint docs lowest clean

demo: .venv/core
	$(BIN)/ulterior demo

test: .venv/extras
	$(BIN)/pytest

lint: .venv/extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/extras
	$(BIN)/mkdocs build --site-dir build/manual

# The oldest versions that pyproject.toml allows: the core alone, and then every extra.
lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	grep -oE '[a-z0-9-]+(\[[a-z0-9]+\])?>=[0-9.]+' pyproject.toml | sed -E 's/\[.*\]//; s/>=/==/' > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/pins.txt .
	.venv-lowest/bin/python tests/smoke.py
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/pins.txt '.[$(EXTRAS)]' xlsxwriter
	.venv-lowest/bin/python tests/smoke.py extras

# Numba's cache does not notice an edit to a kernel's callee in another file.
clean:
	find src -name '*.nb[ic]' -delete

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/extras: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS),dev]'
	touch $@ .venv/core
