PYTHON ?= python3
VENV ?= .venv
# Most tests wait for other processes, so more workers than cores pay off.
WORKERS ?= 3
PORT ?= 4646

EXTRAS := dev,postgres,aws,bench
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# These share one virtual machine and depend on their order, so no worker may steal any of them.
VM_TESTS := tests/hosts/test_real_kernel.py
PYTEST := $(BIN)/pytest -n $(WORKERS) -ra
# Without cached bytecode, every process that a test starts would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run demo test lint soak bench package pins

## A server and three agents on this machine, with an example job.
run: $(VENV)/.run-ready
	@exec $(BIN)/python scripts/run.py --port $(PORT)

## Load rises, a group grows and a node is added, and then all of it shrinks again.
demo: $(VENV)/.run-ready
	@exec $(BIN)/python scripts/demo.py --port $(PORT)

## Every check, and the tests with a seeded sample of the long trials.
test: lint
	$(PYTEST) --dist loadfile --no-loadscope-reorder

lint: $(VENV)/.test-ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy scripts packaging
	$(BIN)/lint-imports

## The long trials in full.
soak: $(VENV)/.soak-ready
	TRIMTAB_SOAK=1 $(PYTEST) --dist worksteal -m soak --timeout 0 --ignore $(VM_TESTS)
	TRIMTAB_SOAK=1 $(BIN)/pytest -ra --timeout 0 $(VM_TESTS)

## The wheel and the Debian package, in dist/.
package: $(BIN)/pip
	$(BIN)/python packaging/build.py

## trimtab beside Nomad, with nothing but loopback in reach. It needs root, and `nomad` on the PATH.
## ARGS="--trace DIR" names the production trace, and ARGS=--help lists the rest.
bench: $(VENV)/.test-ready
	unshare --net sh -c 'ip link set lo up && exec $(BIN)/python -m tests.benchmarks $(ARGS)'

## Pin the newest versions that pyproject.toml allows. Run it with Python 3.11. The last NumPy and
## SciPy for that have no wheels for 3.15, which therefore takes their newest.
pins:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/python -m pip install --quiet --editable '.[$(EXTRAS),fuzz]'
	build/pins/bin/python -m pip freeze --exclude-editable \
		| sed -E 's/^(numpy|scipy)==.*/&; python_version < "3.15"/' > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("trimtab needs Python 3.11 or newer; name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run-ready: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

$(VENV)/.test-ready: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --constraint constraints.txt --editable '.[$(EXTRAS)]'
	@touch $@ $(VENV)/.run-ready

# atheris has wheels for few platforms, so `make test` does without it.
$(VENV)/.soak-ready: $(VENV)/.test-ready
	$(INSTALL) --constraint constraints.txt --editable '.[fuzz]'
	@touch $@
