# Each target builds the virtual environment that it needs. ARGS goes to the program that it runs.
PYTHON ?= python3
VENV ?= .venv
PYTEST = -m pytest -q -n $(WORKERS) --maxprocesses 4 --dist worksteal $(ARGS)
# One more than there are cores, because some tests wait for a lease to run out.
WORKERS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)
# The quick targets keep their files in memory if 2 GiB are free there. The others use the disk.
IN_MEMORY = $(shell df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 && $$4 > 2097152 {print "TMPDIR=/dev/shm"}')
# The tests start hundreds of processes, and each would compile the library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-older test-lowest test-windows lint bench chaos release-check

demo: $(VENV)-demo/ready
	@$(VENV)-demo/bin/python examples/demo.py

test: $(VENV)/ready
	$(IN_MEMORY) $(VENV)/bin/python $(PYTEST) -m 'not long'

# What `make test` leaves out: growth, load, and the rules on every backend in both modes.
test-long: $(VENV)/ready
	SESSIONKIT_TEST_EVERYWHERE=1 $(VENV)/bin/python $(PYTEST) -m long

# The adapters on SDK 1 and FastMCP 3, which cannot share an environment with their successors.
# The agent libraries of test_other_clients.py are here too.
test-older: $(VENV)-older/ready
	$(IN_MEMORY) $(VENV)-older/bin/python $(PYTEST) -m 'not sdk2' \
		tests/frameworks --ignore tests/frameworks/test_modern.py

# The lowest versions that pyproject.toml declares. Of the framework tests, the links use anyio most.
test-lowest: $(VENV)-lowest/ready
	$(IN_MEMORY) $(VENV)-lowest/bin/python $(PYTEST) -m 'not long and not sdk2' -k 'not fastmcp' \
		--ignore-glob 'tests/frameworks/test_[!l]*' --ignore tests/examples \
		--ignore tests/project/test_docs.py --ignore tests/project/test_structure.py \
		--ignore tests/project/test_reference.py

# Python for Windows, under Wine. It needs x86-64 Linux, `wine` and `micromamba`.
# Its tests run in workers even on one core: Wine's first process has no parent, and some need one.
test-windows: WORKERS = auto
test-windows: $(VENV)-windows/ready
	.ci/under-wine $(VENV)-windows $(PYTEST) -m 'not no_wine and not long' @.ci/windows-tests.txt

lint: $(VENV)/ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

bench: $(VENV)-bench/ready
	PYTHONPATH=tests $(VENV)-bench/bin/python -m benchmarks $(ARGS)

# A seeded fault run on each durable backend. For instance: ARGS='--backend redis --faults 500 --seed 7'
chaos: $(VENV)/ready
	PYTHONPATH=tests $(VENV)/bin/python -m chaos $(ARGS)

# What .ci/run leaves out. It too installs what it needs, on Debian as root.
release-check:
	.ci/release-check

EXTRAS = redis,postgres,encryption
# FastMCP needs later versions of the others, so `test-older` has its lowest.
LOWEST = $(filter-out fastmcp==%,$(shell $(PYTHON) .ci/lowest.py))

$(VENV)-demo/ready: PACKAGES = -e '.[mcp]' 'mcp>=2' psutil
$(VENV)/ready: PACKAGES = -e '.[$(EXTRAS),mcp,fastmcp]' --group test --group newer --group neighbours --group lint
$(VENV)-older/ready: PACKAGES = -e '.[$(EXTRAS),mcp,fastmcp]' --group test --group older
$(VENV)-lowest/ready: PACKAGES = -e '.[$(EXTRAS),mcp]' --group test --group neighbours $(LOWEST)
$(VENV)-bench/ready: PACKAGES = -e '.[$(EXTRAS),mcp]' --group bench

%/ready: pyproject.toml
	@echo "Setting up $* ..."
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Needs Python 3.11 or later: make PYTHON=...")'
	@$(PYTHON) -m venv $*
	@$*/bin/python -m pip install -q --disable-pip-version-check 'pip>=25.1'
	@$*/bin/python -m pip install -q --disable-pip-version-check $(PACKAGES)
	@touch $@

$(VENV)-windows/ready: pyproject.toml .ci/set-up-wine
	@echo "Setting up $(@D) ..."
	@.ci/set-up-wine $(@D) $(PYTHON)
	@touch $@
