# Every target needs only Python 3.11+ and make. CONTRIBUTING.md says what each one uses.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

# Without it, each of the tests' processes would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo tutorial test lint test-real chaos bench constraints
.NOTPARALLEL:

demo: .venv/has-runtime
	@$(BIN)/python -m scripts.demo

tutorial: .venv/has-runtime
	@$(BIN)/python -m scripts.demo tutorial

# Two processes to a core, since the tests spend a third of their time waiting.
test: lint
	$(BIN)/pytest --numprocesses $$((2 * $$(getconf _NPROCESSORS_ONLN))) --maxprocesses 8 --dist worksteal $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

test-real: .venv/has-dev
	$(BIN)/python -m scripts.llama
	$(BIN)/python -m scripts.batch_server
	$(BIN)/pytest tests/real $(ARGS)

chaos: .venv/has-dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/has-dev
	$(BIN)/python -m benchmarks $(ARGS)

# The newest versions that pyproject.toml allows, from an environment made for the purpose.
constraints:
	$(PYTHON) -m venv --clear .venv/newest
	.venv/newest/bin/pip install --quiet --editable '.[dev]'
	.venv/newest/bin/pip list --format freeze --exclude-editable --exclude pip --exclude setuptools >constraints.txt
	rm -r .venv/newest

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: name one with make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/has-runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/has-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/has-runtime
