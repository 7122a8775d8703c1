# Every target makes .venv first if need be. Only Python 3.11 or later is required.

PYTHON ?= $(shell for name in python3 python3.11 python3.12 python3.13 python3.14 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/python -m pytest -n 3 --dist worksteal
ALSO_ON_POSTGRES := tests/store tests/signals tests/access tests/harness tests/consumers

# Modules are compiled as they are first imported, which is far fewer than are installed.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help install run test simulate storm bench check format constraints

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

install: $(INSTALLED) ## Install everything into .venv, at the versions in constraints.txt

run: $(INSTALLED) ## Serve ./substrate.db; ARGS="--port 8000" passes options
	@echo 'To use the substrate command in another terminal: . "$(CURDIR)/$(BIN)/activate"'
	@PATH="$(CURDIR)/$(BIN):$$PATH" exec $(BIN)/substrate serve $(ARGS)

test: $(INSTALLED) ## Run the tests; ARGS="tests/cli -x" passes options
	$(PYTEST) $(ARGS)
	$(if $(ARGS),,$(PYTEST) --database postgres $(ALSO_ON_POSTGRES))

simulate: $(INSTALLED) ## Simulate syncing peers with 10,000 seeds; ARGS="1 42" runs one, from seed 42
	$(BIN)/python -m tests.peers.simulation $(ARGS)

bench: .venv/.installed-bench ## Measure beside the peers and write docs/benchmarks.md; ARGS=--quick only prints
	$(BIN)/python -m benchmarks $(ARGS)

storm: $(INSTALLED) ## Run a storm of faults and check it; ARGS="--mutant all" shows that the checks can fail
	$(BIN)/python -m tests.storm $(ARGS)

check: $(INSTALLED) ## Check style, formatting, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: $(INSTALLED) ## Fix what can be fixed of style and formatting
	$(BIN)/ruff check --fix --exit-zero .
	$(BIN)/ruff format .

# Needs only uv, so that it works while constraints.txt and pyproject.toml disagree.
constraints: | $(BIN)/pip ## Pin what pyproject.toml needs in constraints.txt; ARGS=--upgrade moves the pins
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --group bench --python $(BIN)/python --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt $(ARGS)

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later was not found. Name it: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.installed-bench: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check 'pip>=25.1'  # the first with --group
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --group bench
	@touch $@

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv. The first time takes up to a minute."
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt --editable '.[dev,postgres,semantic,langgraph,claude-agent,openai-agents]'
	@touch $@
