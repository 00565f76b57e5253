PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest bench

demo: .venv/.installed
	$(BIN)/envpg relay examples/users271.csv --base 4,7 --relays 5 --method learn --out runs/demo --force

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist worksteal

# The lower bounds in pyproject.toml must work.
TESTS ?= tests/test_docs.py tests/cli tests/gym/test_mujoco.py tests/relay/test_misreadings.py \
	tests/exact/test_closed_forms.py
test-oldest: .venv/.installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution lowest-direct \
		--editable '.[dask,mujoco]' 'pytest>=9.2' 'pytest-xdist>=3.9'
	.venv/oldest/bin/pytest -n 2 --dist worksteal $(TESTS)

bench: .venv/.installed-bench
	cd benchmarks && $(CURDIR)/$(BIN)/python -m survey --only '$(ONLY)' $(if $(LONG),--long)

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-%: .venv/.installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
