PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup
OLDEST := $(shell sed -nE 's/^ *"(torch|torchvision|kornia)>=([0-9.]+)",$$/\1==\2/p' pyproject.toml)
MISSING_PYTHON := Python $(PYTHON_VERSION) is required: install it, or install uv (https://docs.astral.sh/uv/), \
which downloads it; then run make again.

.PHONY: demo test test-slow test-oldest lint benchmark

demo: .venv/.installed
	$(BIN)/kinverify demo --out runs/demo --overwrite

test: lint
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) -m 'not slow'

test-slow: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) -m slow

test-oldest: | .venv-oldest/bin/python$(PYTHON_VERSION)
	.venv-oldest/bin/python -m pip install --quiet --editable '.[dev]' $(OLDEST)
	OMP_NUM_THREADS=1 .venv-oldest/bin/python $(PYTEST) -m 'not slow'

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.installed-dev
	$(BIN)/python benchmarks/everything.py $(if $(DATA),--data $(DATA)) $(if $(QUICK),--quick)

# An environment of another Python version lacks this file, so it is rebuilt.
%/bin/python$(PYTHON_VERSION):
	@if $(PYTHON) --version 2>/dev/null | grep -qF ' $(PYTHON_VERSION).'; then $(PYTHON) -m venv --clear $*; \
	elif uv --version >/dev/null 2>&1; then uv venv --quiet --seed --clear --python $(PYTHON_VERSION) $*; \
	else echo '$(MISSING_PYTHON)' >&2; exit 1; fi

.venv/.installed: pyproject.toml $(BIN)/python$(PYTHON_VERSION)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml $(BIN)/python$(PYTHON_VERSION)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
