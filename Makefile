PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet
DEMO := runs/demo

.PHONY: install demo test test-slow lint gpu-check

# TORCH_INDEX chooses another build of torch: see docs/install.md.
install: .venv/.installed

.venv/.installed: pyproject.toml
	@echo "Installing into .venv. With torch, this takes a few minutes."
	@$(PYTHON) -m venv .venv
	@$(PIP_INSTALL) --upgrade pip
	@$(if $(TORCH_INDEX),$(PIP_INSTALL) --index-url $(TORCH_INDEX) torch torchvision)
	@$(PIP_INSTALL) --editable ".[dev]"
	@touch $@

demo: install
	$(BIN)/inpaintlab study experiments/demo run_dir=$(DEMO)

test: install
	$(BIN)/pytest -q -n 2 --dist worksteal

# Compilation, 30 random kills, two network namespaces and a real SLURM. Needs root: see docs/architecture.md.
test-slow: install
	$(BIN)/pytest -q -m slow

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
