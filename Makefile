# Each target builds the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
PYTEST = -m pytest -q -rs -n auto --maxprocesses 4

.PHONY: demo test test-older test-lowest lint bench chaos

demo: $(VENV)-demo/ready
	@$(VENV)-demo/bin/python examples/demo.py

test: $(VENV)/ready
	$(VENV)/bin/python $(PYTEST)

# The adapters on SDK 1 and FastMCP 3, which cannot share an environment with their successors.
test-older: $(VENV)-older/ready
	$(VENV)-older/bin/python $(PYTEST) tests/frameworks --ignore tests/frameworks/test_modern.py

# The lowest versions that pyproject.toml declares, and no MCP package.
test-lowest: $(VENV)-lowest/ready
	$(VENV)-lowest/bin/python $(PYTEST) tests/store tests/storage tests/adapters tests/status tests/project/test_formats.py

lint: $(VENV)/ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

bench: $(VENV)-bench/ready
	PYTHONPATH=tests $(VENV)-bench/bin/python -m benchmarks $(ARGS)

# A seeded fault run on each durable backend. For instance: ARGS='--backend redis --faults 500 --seed 7'
chaos: $(VENV)/ready
	PYTHONPATH=tests $(VENV)/bin/python -m chaos $(ARGS)

$(VENV)-demo/ready: PACKAGES = -e '.[mcp]' 'mcp>=2' psutil
$(VENV)/ready: PACKAGES = -e '.[redis,postgres,encryption,mcp,fastmcp]' --group test --group newer --group neighbours --group lint
$(VENV)-older/ready: PACKAGES = -e '.[redis,postgres,mcp,fastmcp]' --group test --group older
$(VENV)-lowest/ready: PACKAGES = -e '.[redis,postgres]' --group test $(shell sed -nE 's/.*"(attrs|cattrs|filelock|platformdirs|psycopg|redis)(\[binary\])?>=([0-9.]+)".*/\1==\3/p' pyproject.toml)
$(VENV)-bench/ready: PACKAGES = -e '.[redis,postgres,encryption,mcp]' --group bench

%/ready: pyproject.toml
	@echo "Setting up $* ..."
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Needs Python 3.11 or later: make PYTHON=...")'
	@$(PYTHON) -m venv $*
	@$*/bin/python -m pip install -q --disable-pip-version-check 'pip>=25.1'
	@$*/bin/python -m pip install -q --disable-pip-version-check $(PACKAGES)
	@touch $@
