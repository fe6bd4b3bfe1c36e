PYTHON ?= python3
BIN := .venv/bin
DATA ?= ../shared/data

.PHONY: demo test oldest bench gpu

demo: .venv/installed
	$(BIN)/python cli.py fit --model i-autorec

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	FASTREC_TEST_DATA=$(DATA) $(BIN)/python -m pytest -q -n 2 --dist loadfile

# The tests again, on the lowest version that setup.cfg allows of each dependency.
oldest:
	$(PYTHON) -m venv .venv-oldest
	sed -nE 's/^    ([a-z_-]+)(\[.*\])?>=/\1==/p' setup.cfg > .venv-oldest/constraints.txt
	.venv-oldest/bin/python -m pip install --quiet -c .venv-oldest/constraints.txt --editable ".[dev]"
	FASTREC_TEST_DATA=$(DATA) .venv-oldest/bin/python -m pytest -q -n 2 --dist loadfile \
		-W ignore::DeprecationWarning -W ignore::PendingDeprecationWarning

# Some machines set these two for old BLAS builds; they would slow the peers down.
bench: .venv/installed-dev .venv/installed-peers .venv/installed-libmf
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE FASTREC_TEST_DATA=$(DATA) $(BIN)/python -m bench.report
	FASTREC_TEST_DATA=$(DATA) $(BIN)/python -m bench.papers

# Needs an NVIDIA GPU. A part that fails does not stop the next; docs/gpu.md has the commands alone.
OUT ?= gpu-results
gpu:
	status=0; for part in tests sanitizer benchmarks; do \
		$(PYTHON) -m bench.gpu $$part --data $(DATA) --out $(OUT) || status=1; done; exit $$status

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

# implicit, a peer, is built from source, and would fetch more to build for a GPU.
.venv/installed-%: setup.cfg | $(BIN)/python
	IMPLICIT_DISABLE_CUDA=1 $(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
