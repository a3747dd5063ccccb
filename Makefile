PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test lint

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
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
