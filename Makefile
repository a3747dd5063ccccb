PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

OPENMMLAB ?= .venv-openmmlab
CONDA ?= micromamba

.PHONY: install demo test test-slow lint test-faults test-wheel test-openmmlab benchmark-gpu

install: $(INSTALLED)

# mmcv asks for opencv-python, which needs libGL; the headless build is the same without it.
$(INSTALLED): pyproject.toml $(wildcard requirements/*.txt)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e ".[dev]"
	$(BIN)/pip uninstall -y opencv-python opencv-python-headless
	$(BIN)/pip install --no-deps opencv-python-headless
	touch $@

demo: install
	$(BIN)/mmseg-mining demo

test: install
	$(BIN)/pytest -n auto --dist worksteal -m "not slow"

test-slow: install
	$(BIN)/pytest -n auto --dist worksteal -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-faults: install
	FAULT_TRIALS=20 $(BIN)/pytest tests/test_faults.py

test-wheel:
	PYTHON=$(PYTHON) tools/check_wheel.sh

$(OPENMMLAB)/.installed: $(wildcard requirements/*.txt)
	$(CONDA) create -y -q -p $(abspath $(OPENMMLAB)) -c conda-forge \
		python=3.10 "mmcv=2.1.0=cpu*" torchvision "numpy<2" "setuptools<81" pip
	$(OPENMMLAB)/bin/python -m pip install -q -r requirements/openmmlab.txt pytest pytest-xdist scikit-learn
	$(OPENMMLAB)/bin/python -m pip uninstall -y opencv-python
	$(OPENMMLAB)/bin/python -m pip install --no-deps "opencv-python-headless<4.12"
	$(OPENMMLAB)/bin/python -m pip install --no-deps -e .
	touch $@

test-openmmlab: $(OPENMMLAB)/.installed
	$(OPENMMLAB)/bin/python -m pytest -n auto --dist worksteal tests/apis tests/cli tests/datasets \
		tests/engine tests/evaluation tests/models tests/ops tests/test_configs.py \
		tests/test_devices.py tests/test_tools.py tests/test_version_1.py

# The kernels' and commands' checks, each method's training under AMP, and the timings.
benchmark-gpu: install
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'no GPU'"
	$(BIN)/pytest tests/ops/test_gpu_backends.py tests/test_gpu.py
	$(BIN)/pytest tests/apis -k under_amp
	$(BIN)/python benchmarks/scan.py --device cuda
	$(BIN)/python benchmarks/training_steps.py
	$(BIN)/python benchmarks/model_cost.py upernet_convnextv2_fjmine swdf_convnextv2_fjmine \
		--device cuda --batch 4 --train
