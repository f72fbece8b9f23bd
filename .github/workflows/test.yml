name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: requirements-dev.txt
      - run: python -m pip install -r requirements-dev.txt -e .
      - name: Install the proxy
        if: runner.os == 'Linux'
        run: sudo apt-get update -qq && sudo apt-get install -qq -y tinyproxy-bin
      - name: Use the command as a newcomer does
        working-directory: ${{ runner.temp }}
        run: |
          otel-bridge demo
          otel-bridge setup --yes --no-service
          otel-bridge doctor
          otel-bridge report "$GITHUB_WORKSPACE/otel_bridge/demo/sample/transcripts/*.jsonl"
      # With CI empty, the tests that need a real backend or the corpus skip. .ci/run has those.
      - name: Run the tests
        if: runner.os != 'Windows'
        run: CI='' python -m pytest -q -n 2
      # The other tests rely on POSIX signals, file modes or a shell.
      - name: Run the tests that suit Windows
        if: runner.os == 'Windows'
        run: >-
          CI='' python -m pytest -q -n 2
          tests/cli/test_found_config.py tests/cli/test_credentials.py tests/cli/test_settings.py
          tests/cli/test_systems.py tests/export/test_tls.py tests/test_release.py
