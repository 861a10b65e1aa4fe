PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -p tests.verify.sweep
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
SPARK_3.5 := 3.5.10
SPARK_4.0 := 4.0.5
CHOSEN := not heavy
TOGETHER := --no-print-directory --keep-going --jobs=2 --output-sync=target
SCALE ?= 1
FAULTS ?= 300
FENCE ?= on
OFF ?=
SEED ?= 1
OPERATIONS ?= 1200

.DEFAULT_GOAL := help
.PHONY: help setup demo test test-all test-fast test-stack test-local generate lint docs bench soak
.PRECIOUS: .venv/has-% .venv/spark-%

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 14

setup: .venv/has-dev ## Install the package and its development tools into .venv

demo: .venv/has-demo ## Run the main job on 336,776 real flights
	@$(BIN)/spark-ice demo

test: .venv/has-dev ## Run the tests but the heavy ones; installs and starts the services that they need
	@$(MAKE) $(TOGETHER) test-stack test-local

test-all: .venv/has-dev ## Run every test: also Debezium, a cluster, the notebooks, a short soak, and Spark 3.5 and 4.0
	@$(MAKE) $(TOGETHER) test-stack test-local CHOSEN=
	@$(MAKE) $(TOGETHER) test-spark-3.5 test-spark-4.0

test-fast: .venv/has-dev ## Run the tests that need no JVM
	$(PYTEST) -m "not spark and not process and not stack" --ignore tests/stack

test-stack: .venv/has-dev ## Run the tests on real catalogs, MinIO and Kafka
	$(PYTEST) -m "$(CHOSEN)" tests/stack

test-local: .venv/has-dev
	$(PYTEST) -m "$(CHOSEN)" --numprocesses 2 --dist loadfile --no-loadscope-reorder --ignore tests/stack

test-spark-%: .venv/has-dev .venv/spark-%
	PYTHONPATH=$(CURDIR)/.venv/spark-$* $(PYTEST) -m "core and not process" --ignore tests/stack

generate: .venv/has-dev ## Run each generator of random calls at length (SEED=1 OPERATIONS=1200)
	SPARK_ICE_SEED=$(SEED) SPARK_ICE_OPERATIONS=$(OPERATIONS) $(BIN)/python -m pytest -q -s --timeout=0 tests/generators

lint: .venv/has-dev ## Run ruff, mypy and import-linter
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-dev ## Write the reference pages from the code
	$(BIN)/python -m tests.api.reference

bench: .venv/has-bench ## Measure the speed targets (SCALE=10 for the large run); writes benchmarks/out/report.md
	$(BIN)/python -m benchmarks --scale $(SCALE)

soak: .venv/has-dev ## Run all kinds of job at once under kills and outages (FAULTS=300 SEED=1; OFF=views shows a failure)
	$(BIN)/python -m tests.soak --faults $(FAULTS) --seed $(SEED) --fence $(FENCE) $(OFF:%=--off %)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "spark-ice needs Python 3.10 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable '.[$*]'
	@touch $@

.venv/spark-%: | $(BIN)/python
	$(INSTALL) --no-deps --upgrade --target $@.partial 'pyspark==$(SPARK_$*)'
	mv $@.partial $@
