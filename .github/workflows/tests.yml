name: Tests

on:
  push:
    branches: [main]
    tags: ["*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    env:
      SESSIONKIT_NO_SKIPS: "1"
      PYTHON: python
    defaults:
      run:
        shell: bash
    steps:
      - name: Keep line endings as they are committed
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The tests of the migration run earlier releases from the history.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}

      - name: Install the servers and shells
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y pgbouncer postgresql redis-server tmux zsh
      - name: Install the servers and shells
        if: runner.os == 'macOS'
        run: |
          brew install pgbouncer postgresql@17 redis tmux
          echo "$(brew --prefix postgresql@17)/bin" >> "$GITHUB_PATH"

      - run: make test demo
        if: runner.os != 'Windows'
      - run: make lint test-older chaos
        if: runner.os == 'Linux' && matrix.python == '3.11'
      - name: Check a release
        run: make test-long test-lowest
        if: runner.os == 'Linux' && matrix.python == '3.11' && (github.ref_type == 'tag' || github.event_name == 'workflow_dispatch')

      - name: Test the store, SQLite, files and status
        if: runner.os == 'Windows'
        run: |
          python -m pip install 'pip>=25.1'
          python -m pip install -e '.[redis,postgres,encryption,mcp]' --group test --group neighbours
          python -m pytest -q -n auto -m 'not long' @.ci/windows-tests.txt
