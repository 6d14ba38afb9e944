PYTHON ?= python3
BIN = .venv/bin
# The tests start many processes, which are slow without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

# Installs phyloem, and analyses the primate alignment.
demo: .venv/.installed
	$(BIN)/phyloem fit data/primates.fasta --support --figure primates_phyloem/tree.png --force

test: .venv/.development
	$(BIN)/pytest -n auto

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.development: .venv/.installed
	$(BIN)/pip install --quiet --no-compile --editable ".[test,lint]"
	touch $@
