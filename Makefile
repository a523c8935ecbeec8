PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet
DEMO := runs/demo

.PHONY: install constraints demo test-quick test test-slow stored-outputs docs lint gpu-check

# TORCH_INDEX chooses another build of torch: see docs/install.md.
install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@echo "Installing into .venv. With torch, this takes a few minutes."
	@$(PYTHON) -m venv .venv
	@$(PIP_INSTALL) --upgrade pip
	@$(if $(TORCH_INDEX),$(PIP_INSTALL) --index-url $(TORCH_INDEX) $$(grep -E '^torch(vision)?<' constraints.txt))
	@$(PIP_INSTALL) --constraint constraints.txt --editable ".[dev]"
	@touch $@

# Records the versions in .venv as the tested ones. What belongs to one build of torch is left to torch.
constraints:
	@$(BIN)/pip list --format freeze --exclude-editable > .venv/versions.txt
	@echo '# The tested versions, written by `make constraints`. See docs/install.md.' > constraints.txt
	@sed -E -e '/^(nvidia-|cuda-|triton|pip=|uv=|setuptools=|inpaintlab=)/d' -e 's/^(torch|torchvision)==([^+]*).*/\1<=\2/' \
		.venv/versions.txt >> constraints.txt

demo: install
	$(BIN)/inpaintlab study experiments/demo run_dir=$(DEMO)

QUICK := config layers losses masks generators/test_mswtn.py generators/test_ndmal.py runs/test_lookup.py runs/test_syntax.py
test-quick: install
	$(BIN)/pytest -q -n 2 --dist worksteal $(addprefix tests/,$(QUICK))

test: install
	$(BIN)/pytest -q -n 2 --dist worksteal

# Compilation, 30 random kills, two network namespaces and a real SLURM. Needs root: see docs/development.md.
test-slow: install
	$(BIN)/pytest -q -m slow

# After a change that is meant to alter what a component computes: see docs/development.md.
stored-outputs: install
	PYTHONPATH=tests:tests/plugins $(BIN)/python tests/runs/test_versions.py
	PYTHONPATH=tests:tests/plugins $(BIN)/python tests/runs/test_regression.py

docs: install
	$(BIN)/python -c "from inpaintlab.config.reference import as_page; print(as_page(), end='')" > docs/settings.md

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

# NDMAL_PEER and MSWTN_PEER take arguments such as "--config-dir DIR against=[NAME]".
GPU_BENCHMARK := $(BIN)/inpaintlab benchmark accelerator=cuda repeats=5 parts=[step] vgg=vgg16
gpu-check: install
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'No GPU'"
	$(BIN)/pytest -q -n 8 --dist worksteal -m cuda
	$(GPU_BENCHMARK) model=ndmal batch_size=1 output=runs/gpu-check/ndmal.json $(NDMAL_PEER)
	$(GPU_BENCHMARK) model=mswtn batch_size=16 output=runs/gpu-check/mswtn.json $(MSWTN_PEER)

# All that is to be tested, trained and timed on a GPU, in steps. ARGS picks steps and names peers: see docs/performance.md.
.PHONY: gpu-session
gpu-session: install
	$(BIN)/python benchmarks/gpu_session.py $(or $(PHOTOS),$(error Name a folder: PHOTOS=DIR)) runs/gpu-session $(ARGS)
