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
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: bash .ci/run

  wheel:
    name: Smoke-train from the wheel
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip wheel --no-deps --wheel-dir dist . && pip install dist/*.whl
      - run: inpaintlab train -m model=mswtn,ndmal size=tiny recipe=basic image_size=64 batch_size=4 steps=20
        working-directory: ${{ runner.temp }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
