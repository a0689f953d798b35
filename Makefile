PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LARGEST_TESTS := tests/methods/test_every_method.py

.PHONY: install quickstart test test-slow lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

quickstart: install
	$(BIN)/orchestrate run grids/quickstart.yaml --cluster local
	$(BIN)/orchestrate report grids/quickstart.yaml

test: install
	$(BIN)/pytest --numprocesses 2 -m 'not slow'

# CLIP on two ranks takes 14 GB, so that file runs alone.
test-slow: install
	$(BIN)/pytest -m slow $(LARGEST_TESTS)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'slow and not exhaustive' --ignore $(LARGEST_TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
