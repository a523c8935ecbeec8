# CI installs the versions in constraints.txt. This tries both ends of the ranges in pyproject.toml.
name: Versions

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  versions:
    name: The ${{ matrix.name }} versions
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: newest, resolution: highest}
          - {name: lowest, resolution: lowest-direct}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Install
        # The test tools have no lower bounds, so they are left out when the versions are chosen.
        run: |
          pip install uv
          uv venv --python python
          uv pip compile pyproject.toml --extra app --extra mlflow --extra openvino --extra optuna --extra tensorboard \
            --resolution ${{ matrix.resolution }} --no-annotate --output-file "$RUNNER_TEMP/versions.txt"
          uv pip install --no-cache --constraint "$RUNNER_TEMP/versions.txt" --editable ".[dev]"
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
      - name: Train, export and predict
        working-directory: ${{ runner.temp }}
        run: |
          python -c "from PIL import Image; Image.radial_gradient('L').convert('RGB').save('photo.png')"
          python -c "from PIL import Image; m = Image.new('L', (256, 256)); m.paste(255, (64, 64, 128, 128)); m.save('mask.png')"
          for model in mswtn ndmal lama; do
            inpaintlab train experiment=smoke "model=$model" "run_dir=$model"
            inpaintlab export "$model" -o "$model.onnx"
            inpaintlab predict "$model" photo.png mask.png -o "$model.png"
          done
      - name: Test what differs in an older torch
        if: matrix.name == 'lowest'
        run: pytest -q -m "" -k "torchscript or compiled_discriminator"
      - name: Test
        if: matrix.name == 'newest'
        run: pytest -q -n 2 --dist worksteal
