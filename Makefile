PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt
# Each test process gets one core.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8

.PHONY: demo test test-slow lint

demo: .venv/installed
	$(BIN)/ablatory demo $${DOCS:+"$$DOCS"}

test: .venv/installed-dev
	$(PYTEST) -m "not slow"

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Until it is complete, .venv is made afresh: another Python may have begun it.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("ablatory needs Python 3.11 \
	or later, and $(PYTHON) is " + sys.version.split()[0] + ". Try: make PYTHON=python3.12")'
	test -f $@ || $(PYTHON) -m venv --clear .venv
	$(INSTALL) --editable . || { echo "See Install in docs/troubleshooting.md." >&2; exit 1; }
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[dev]"
	touch $@
