# Every target sets up what it needs. Only Python 3.11+ and make must be there.
PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench
# Passed on to the demo, pytest or the benchmarks: make demo ARGS="--seconds 30"
ARGS ?=

BIN := $(VENV)/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
PINNED := pyproject.toml requirements.lock

.PHONY: demo install test lint format test-spark test-package bench lock

demo: install
	$(BIN)/stream-lfm demo $(ARGS)

install: $(VENV)/.installed

test: lint
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/python -m tests.settings.reference

# Adds the Spark extra, which also gives mypy pyspark's types.
test-spark: $(VENV)/.installed-dev,spark
	$(BIN)/mypy
	$(BIN)/pytest tests/spark $(ARGS)

# Installs a wheel and a git URL outside the checkout, on Python 3.11 and 3.13, and runs the demo.
test-package: $(VENV)/.installed-dev
	$(BIN)/pytest -m package $(ARGS)

bench: $(BENCH_VENV)/.installed-peers
	$(BENCH_VENV)/bin/python -m benchmarks $(ARGS)

# Re-pins after a change to pyproject.toml; ARGS=--upgrade moves to the newest versions.
lock: $(VENV)/.installed-dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-annotate \
		--custom-compile-command "make lock" pyproject.toml -o requirements.lock $(ARGS)

$(VENV)/bin/python $(BENCH_VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@:/bin/python=) || { rm -f $@; exit 1; }

$(VENV)/.installed: $(PINNED) | $(VENV)/bin/python
	$(BIN)/python $(INSTALL) -c requirements.lock -e .
	$(@D)/bin/python -m compileall -q stream_lfm
	touch $@

$(VENV)/.installed-%: $(PINNED) | $(VENV)/bin/python
	$(BIN)/python $(INSTALL) -c requirements.lock -e ".[$*]"
	$(@D)/bin/python -m compileall -q stream_lfm
	touch $@ $(VENV)/.installed

$(BENCH_VENV)/.installed-peers: $(PINNED) benchmarks/requirements.txt | $(BENCH_VENV)/bin/python
	$(BENCH_VENV)/bin/python $(INSTALL) -c requirements.lock -e . -r benchmarks/requirements.txt
	$(@D)/bin/python -m compileall -q stream_lfm
	touch $@
