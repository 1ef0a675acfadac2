PYTHON ?= python$(shell cat .python-version)
OUT ?= runs/laptop
BIN := .venv/bin

.PHONY: run test lint test-install

run: .venv/base
	$(BIN)/rfa train laptop --out $(OUT)

test: .venv/dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Builds the wheel, and trains from it in a clean environment of each Python in PYTHONS.
PYTHONS ?= $(PYTHON)
test-install: .venv/dev
	PYTHONS="$(PYTHONS)" $(BIN)/pytest -m install

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/base
