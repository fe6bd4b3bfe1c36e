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
bench: .venv/installed-dev .venv/installed-peers .venv/installed-libmf
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE FASTREC_TEST_DATA=$(DATA) $(BIN)/python -m bench.report

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# LIBMF is a fair peer only when it is built with vector code and threads.
LIBMF_FLAGS := -O3 -march=native -DUSEAVX -DUSEOMP -fopenmp
.venv/installed-libmf: | $(BIN)/python
	CFLAGS="$(LIBMF_FLAGS)" CXXFLAGS="$(LIBMF_FLAGS)" LDFLAGS=-fopenmp \
		$(BIN)/python -m pip install --quiet --no-cache-dir libmf
	touch $@

.venv/installed-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
