PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo

.PHONY: install demo test test-slow lint gpu-check

# TORCH_INDEX chooses another build of torch: see docs/install.md.
install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(if $(TORCH_INDEX),$(BIN)/pip install --index-url $(TORCH_INDEX) torch torchvision)
	$(BIN)/pip install --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/inpaintlab study experiments/demo run_dir=$(DEMO)
	@echo "Pictures: $(DEMO)/*/samples. Open $(DEMO)/report/report.html"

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
