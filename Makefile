PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
# Two processes. The tests of a file stay together, since they share fixtures.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 10

.PHONY: setup demo test test-all lint bench gpu-check

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/framecast run demo --out runs/demo

test: setup
	$(PYTEST) -m 'not slow'

test-all: test
	$(PYTEST) -m slow

bench: setup
	$(BIN)/python benchmarks/bench.py
	$(BIN)/python benchmarks/shards.py
	$(BIN)/python benchmarks/learning.py

gpu-check: setup
	DS_ACCELERATOR=cuda $(BIN)/pytest tests/train/test_cuda_graphs.py tests/predict/test_batching.py tests/predict/test_hardware_codecs.py
	$(BIN)/python benchmarks/gpu_check.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
