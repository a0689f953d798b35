PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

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

test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
