PYTHON ?= python3
MODEL ?= smollm2-360m
GPU :=
BIN := .venv/bin
ENGINE := PYTHONUTF8=1 $(BIN)/python -m backends.llama_build
INSTALL := $(BIN)/pip install --constraint constraints.txt
KERNELS := backends/llama/kernels/csrc
CXX_FILES := $(shell find $(KERNELS) bench -name '*.cpp' -o -name '*.h')
PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile
# Or each of the processes that the tests start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
# The server reads it too, and does not warn of a GPU that was passed over on purpose.
ifneq ($(GPU),)
export PODIUM_GPU := $(GPU)
endif

.PHONY: run test test-slow test-ray test-agents lint format stubs extras bench constraints
.PHONY: setup engine engine-installed libraries-installed

run: setup  ## install the starter model and serve it; ARGS="--debug" adds flags
	$(BIN)/podium run $(MODEL) $(ARGS)

setup: .venv/.base  ## only install Podium into .venv
	@$(ENGINE)

test: .venv/.dev  ## the everyday tests
	$(PYTEST) -m "not slow"

test-slow: .venv/.dev .venv/.extras  ## the rest: they need the extras, or take long
	$(PYTEST) -m "slow and not ray and not agents"

test-ray: .venv/.dev .venv/.extras  ## a real cluster, where there is no network but loopback
	@if scripts/sealed true; then scripts/sealed $(BIN)/pytest tests/cluster -m ray; \
	else echo "The Ray tests were skipped: this machine gives no network namespace."; fi

test-agents: .venv/.dev  ## Codex, Claude Code and opencode, likewise with no network
	@if scripts/sealed true; then $(MAKE) .cache/agents/package.json && \
	scripts/sealed $(BIN)/pytest tests/agents; \
	else echo "The agents' tests were skipped: this machine gives no network namespace."; fi

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/stubs.py --check
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	echo $(filter %.cpp,$(CXX_FILES)) | xargs -n 1 -P 2 \
		sh -c '$(BIN)/clang-tidy --quiet $$0 -- -std=c++17 -Wall -Wextra -mavx2 -I$(KERNELS)'

format: .venv/.dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CXX_FILES)

stubs: .venv/.dev  ## after a change to proto/
	$(BIN)/python scripts/stubs.py

extras: .venv/.extras  ## the optional engines

engine: | $(BIN)/pip  ## compile llama.cpp again; GPU=cuda, rocm, vulkan or none overrides the choice
	@$(ENGINE) --again

bench: .venv/.base
	$(BIN)/python -m bench $(ARGS)

constraints: .venv/.dev .venv/.extras  ## pin what is installed now
	$(BIN)/python -m scripts.constraints

# Their install scripts only link a binary into place, and get no network either.
.cache/agents/package.json: tests/agents/package.json
	mkdir -p $(@D)
	cp $< $@
	npm install --prefix $(@D) --ignore-scripts --no-package-lock --no-audit --no-fund
	scripts/sealed npm rebuild --prefix $(@D)

.DELETE_ON_ERROR:

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Podium needs Python 3.11 or newer. Name one, as in: make run PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt setup.py $(filter $(KERNELS)/%,$(CXX_FILES)) | $(BIN)/pip
	@$(MAKE) --no-print-directory --jobs 2 libraries-installed engine-installed
	@$(INSTALL) --quiet llama-cpp-python  # it is there by now, but for its own requirements
	@touch $@

libraries-installed:
	@echo "Installing Podium's Python packages, and compiling its CPU kernels."
	@$(BIN)/python -m scripts.libraries > .venv/libraries.txt
	@$(INSTALL) --quiet --requirement .venv/libraries.txt
	@$(INSTALL) --quiet --no-deps --editable .

# Not by pip, which would compile all of it, in silence and for the CPU.
engine-installed:
	@$(ENGINE) --no-summary

.venv/.dev: .venv/.base
	$(INSTALL) --editable '.[dev]'
	@touch $@

.venv/.extras: .venv/.base
	$(INSTALL) --editable ".[$$($(BIN)/python -m backends.extras)]"
	@touch $@
