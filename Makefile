PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# Python compiles the modules that are used, which is minutes quicker than pip compiling all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench test-wheel test-installs test-trankit test-ray-start fuzz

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
