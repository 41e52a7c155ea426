PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# Python compiles the modules that are used, which is minutes quicker than pip compiling all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench test-wheel test-installs test-trankit test-ray-start fuzz test-gpu bench-gpu test-oldest test-newest

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py $${CORPUS:+"$$CORPUS"}

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Run it on an idle machine. `make bench ONLY=benchmarks/datagen` takes a part.
bench: $(INSTALLED)
	$(BIN)/pytest $(or $(ONLY),benchmarks) --capture=no

# These two install nothing. Without .venv they take $(PYTHON) and the packages that it has.
DEVICE ?= cuda
GPU_PYTHON ?= $(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON))
SOURCES := packages/treeops/src:packages/datagen/src:packages/trainer/src:packages/eval/src
ON_DEVICE = STEP_TEST_DEVICE=$(DEVICE) HF_HUB_OFFLINE=1 PYTHONPATH=$(SOURCES):$$PYTHONPATH \
	$(if $(filter cpu,$(DEVICE)),CUDA_VISIBLE_DEVICES=) $(GPU_PYTHON) -m pytest

test-gpu:
	$(ON_DEVICE) --confcutdir tests/gpu tests/gpu

bench-gpu:
	$(ON_DEVICE) --confcutdir benchmarks/gpu benchmarks/gpu --capture=no

# The oldest torch and transformers that we support, with only what the trainer and eval import.
test-oldest:
	python3.12 -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --no-compile torch==2.11.0 transformers==5.17.0 pytest \
		$(addprefix --editable packages/,treeops datagen trainer eval)
	$(MAKE) test-gpu bench-gpu DEVICE=cpu GPU_PYTHON=.venv-oldest/bin/python

# What the README's `pip install .` takes today, which constraints.txt does not hold back.
test-newest:
	$(PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/pip install --quiet --no-compile --editable '.[dev]'
	.venv-newest/bin/python -m pip list | grep -E '^(torch|transformers) '
	.venv-newest/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-wheel: $(INSTALLED)
	$(BIN)/pytest -m installs tests/installs/test_installed.py::test_the_whole_from_a_wheel

test-installs: $(INSTALLED)
	$(BIN)/pytest -m installs tests/installs

test-trankit: $(INSTALLED)
	$(BIN)/pytest -m trankit tests/datagen/parsers

test-ray-start: $(INSTALLED)
	$(BIN)/pytest -m namespaces tests/datagen/jobs

fuzz: $(INSTALLED)
	$(BIN)/pip install --quiet atheris
	for reader in conllu pairs codec; do $(BIN)/python -m tests.fuzz $$reader -max_total_time=300 || exit; done

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@
