PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench
GPU_VENV ?= .venv-gpu
# To use an environment that already has CUDA builds of the libraries: make test-gpu GPU_PYTHON=python3
GPU_PYTHON ?= $(GPU_VENV)/bin/python
GPU_SETUP = $(if $(filter $(GPU_VENV)/%,$(GPU_PYTHON)),$(GPU_VENV)/.has-gpu)
RUN_ON_GPU = PYTHONPATH=src:$$PYTHONPATH XLA_PYTHON_CLIENT_PREALLOCATE=false $(GPU_PYTHON)

.PHONY: demo test test-gpu lint bench bench-gpu

demo: $(VENV)/.has-base
	$(VENV)/bin/howfar compare examples/data/penguins_2007.csv examples/data/penguins_2009.csv

test: $(VENV)/.has-test
	$(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test-gpu: $(GPU_SETUP)
	$(RUN_ON_GPU) -c 'import torch; print(torch.cuda.get_device_name())'
	$(RUN_ON_GPU) -m pytest -q -n auto --maxprocesses 8 tests/gpu

bench-gpu: $(GPU_SETUP)
	$(RUN_ON_GPU) -m benchmarks $(or $(ONLY),gpu_logits gpu_clouds gpu_sinkhorn gpu_all_pairs)

lint: $(VENV)/.has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: $(BENCH_VENV)/.has-bench
	$(BENCH_VENV)/bin/python -m benchmarks $(ONLY)

$(VENV)/bin/pip $(BENCH_VENV)/bin/pip $(GPU_VENV)/bin/pip:
	$(PYTHON) -m venv $(@:/bin/pip=)

$(VENV)/.has-base: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q -e .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q -e '.[$*]'
	touch $@

$(BENCH_VENV)/.has-bench: pyproject.toml | $(BENCH_VENV)/bin/pip
	$(BENCH_VENV)/bin/pip install -q -e '.[bench]'
	touch $@

$(GPU_VENV)/.has-gpu: pyproject.toml | $(GPU_VENV)/bin/pip
	$(GPU_VENV)/bin/pip install -q -e '.[test-gpu]'
	touch $@
