PYTHON ?= python3
BIN := .venv/bin
TESTS ?= -q -n auto

.PHONY: setup demo test test-lowest test-aio test-vitest test-3.14 lint bench

setup: .venv/.dev

.venv/.product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.dev: .venv/.product
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[dev]'
	touch $@

demo: .venv/.product
	$(BIN)/partiql examples/recipes.sql
	$(BIN)/python examples/recipes.py

test: setup
	$(BIN)/pytest $(TESTS)

# Every dependency at the lower bound that pyproject.toml gives it. The tests take botocore's model
# of DynamoDB as their standard, so the old botocore reads the newest. It has no before-parse event.
test-lowest:
	$(PYTHON) -m venv --clear build/lowest
	sed -En '/setuptools/d; s/.*"([[:alnum:]_.-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml > build/lowest/pins.txt
	build/lowest/bin/pip install --quiet --constraint build/lowest/pins.txt --editable '.[dev]'
	build/lowest/bin/pip install --quiet --no-deps --target build/lowest/newest botocore
	find build/lowest/newest -type f ! -path '*/data/dynamodb*/service-2.*' -delete
	AWS_DATA_PATH=$(abspath build/lowest/newest/botocore/data) \
		build/lowest/bin/pytest -k 'not before-parse' $(TESTS)

# aiobotocore pins an older botocore than the other tests need, and aioboto3 an older aiobotocore.
AIO ?= aioboto3 aiobotocore[boto3]==2.11.2 'aiobotocore[httpx] trio'
test-aio:
	set -ef; for packages in $(AIO); do \
		$(PYTHON) -m venv --clear build/aio; \
		build/aio/bin/pip install --quiet --editable . $$packages boto3 hypothesis pytest; \
		build/aio/bin/pytest -q tests/sdk/test_aiobotocore.py; \
	done

# The recipe for Node, on a copy so that the packages stay out of the source tree.
PARTIQL ?= $(abspath $(BIN)/partiql)
test-vitest: .venv/.product
	rm -rf build/vitest && mkdir -p build && cp -R examples/vitest build/
	cd build/vitest && npm install --silent --no-package-lock && PARTIQL=$(PARTIQL) npm test

test-3.14: build/3.14
	build/3.14/bin/pip install --quiet --editable '.[dev]'
	build/3.14/bin/pytest $(TESTS)

build/3.14:
	micromamba create --yes --quiet --prefix $(abspath $@) --channel conda-forge python=3.14 pip

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: setup
	$(BIN)/python -m benchmarks
