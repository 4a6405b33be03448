PYTHON ?= python3
BIN := .venv/bin
INSTALLED := pyproject.toml $(wildcard mil_socp/backends/native/hinge/core/*)

.PHONY: demo test lint bench docs

demo: .venv/.base
	$(BIN)/mil-socp demo

test: .venv/.dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.bench
	$(BIN)/python -m benchmarks

docs: .venv/.dev
	$(BIN)/zensical build --strict

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: $(INSTALLED) | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.dev: $(INSTALLED) | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@ .venv/.base

.venv/.bench: $(INSTALLED) | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[bench]"
# adelie runs on NumPy 2, but its metadata would downgrade that.
	$(BIN)/python -m pip install --quiet --no-deps adelie
	touch $@ .venv/.base
