name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    name: Lint, types and tests
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
      - run: bash .ci/run

  slow:
    name: Two nodes under torchrun, and compiled gradients
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
      - run: make install
      # Network namespaces need root.
      - run: sudo .venv/bin/pytest -q -m slow -k "torchrun or compil"

  wheel:
    name: Smoke-train from the wheel
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
      - run: pip wheel --no-deps --wheel-dir dist . && pip install dist/*.whl
      - run: inpaintlab train -m experiment=smoke model=mswtn,ndmal && inpaintlab study demo --dry-run
        working-directory: ${{ runner.temp }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
