PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv-lowest
# The tests' own plugins are written for the CPU. test-gpu has those that need a card.
ON_CPU := CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1
PYTEST := pytest --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-quick test-gpu test-lowest lint

demo: .venv/.installed
	$(BIN)/privplat run --defense colorspace:rgb-hsv,code=8 --hide pixels --keep grade --dataset phantom:subjects=1500,photos=1 --size 32 --folds 1

test: .venv/.installed-dev
	$(ON_CPU) $(BIN)/$(PYTEST)

test-quick: .venv/.installed-dev
	$(ON_CPU) $(BIN)/$(PYTEST) -m quick tests/core tests/scoring

test-gpu: .venv/.installed-dev
	$(BIN)/pytest tests/core/engine/test_devices.py

test-lowest: $(LOWEST)/.installed
	$(ON_CPU) $(LOWEST)/bin/$(PYTEST)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	$(BIN)/python scripts/cpu_torch.py

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[dev]"
	touch $@ .venv/.installed

$(LOWEST)/bin/uv:
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install uv

# Each bound is resolved alone, so two that conflict fail the install, and neither is quietly raised.
$(LOWEST)/.installed: pyproject.toml | $(LOWEST)/bin/uv
	$(LOWEST)/bin/uv pip compile pyproject.toml --python $(LOWEST) --extra cluster --extra dicom --extra onnx-export \
		--resolution lowest-direct --no-deps > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/uv pip install --python $(LOWEST) --constraint $(LOWEST)/lowest.txt -e ".[test]"
	touch $@
