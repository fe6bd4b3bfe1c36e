PYTHON ?= python3
BIN := .venv/bin
DATA ?= ../shared/data

.PHONY: demo test bench

demo: .venv/installed
	$(BIN)/python cli.py fit --model i-autorec

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	FASTREC_TEST_DATA=$(DATA) $(BIN)/python -m pytest -q

# Some machines set these two for old BLAS builds; they would slow the peers down.
bench: .venv/installed-dev .venv/installed-peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE FASTREC_TEST_DATA=$(DATA) $(BIN)/python -m bench.report

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
